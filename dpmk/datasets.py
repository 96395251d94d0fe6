"""Small example data that needs no download."""

import os
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from dpmk.errors import import_extra
from dpmk.pyramid.feature_set import FeatureSet

_PATCH_SIDE = 5
_POSITION_WEIGHT = 8.0
_SLIDE_SIDE, _PATCH_PIXELS, _N_TISSUES, _SLIDE_DIMENSION = 32, 256, 4, 16
_PICTURE_SIDE = 128
_OUTLINES = {  # the distance of each corner from the centre
    "disc": [1.0] * 40,
    "square": [1.1] * 4,
    "star": [1.15, 0.45] * 5,
    "sun": [1.15, 0.7] * 14,
}


def load_digit_sets() -> tuple[list[np.ndarray], np.ndarray]:
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI) as sets, with labels.

    A digit has one feature for each inked pixel: the 5 x 5 patch around it, and its position.
    """
    digits = load_digits()
    return [_patches(image) for image in digits.images], digits.target


def _patches(image: np.ndarray) -> np.ndarray:
    windows = sliding_window_view(np.pad(image, _PATCH_SIDE // 2), (_PATCH_SIDE, _PATCH_SIDE))
    patches = windows[image > 0].reshape(-1, _PATCH_SIDE**2)
    return np.hstack([patches, np.argwhere(image > 0) * _POSITION_WEIGHT]).astype(np.uint8)


def make_slides(n_slides: int = 60, seed: int = 0) -> tuple[list[FeatureSet], np.ndarray]:
    """Made-up slides, with labels. Every other one is "ill": it has a lesion of a few patches.

    A slide has a few hundred patches, each with 16 values and a position in pixels.
    """
    rng = np.random.default_rng(seed)
    looks = np.random.default_rng(0).normal(size=(_N_TISSUES + 1, _SLIDE_DIMENSION))
    labels = np.resize(["well", "ill"], n_slides)
    return [_slide(looks, label == "ill", rng) for label in labels], labels


def _slide(looks: np.ndarray, is_ill: bool, rng: np.random.Generator) -> FeatureSet:
    fields = gaussian_filter(rng.normal(size=(_N_TISSUES + 1, *[_SLIDE_SIDE] * 2)), (0, 3, 3))
    radii = np.hypot(*(np.indices(fields.shape[1:]) - _SLIDE_SIDE / 2))
    places = np.argwhere(radii + 20 * fields[-1] < rng.uniform(9, 14))
    tissues = fields[:-1].argmax(axis=0)[tuple(places.T)]
    if is_ill:
        tissues[np.hypot(*(places - rng.choice(places)).T) < rng.uniform(1.5, 2.5)] = _N_TISSUES
    features = looks[tissues] + rng.normal(0, 0.6, (len(places), _SLIDE_DIMENSION))
    return FeatureSet(features.astype(np.float32), positions=places * _PATCH_PIXELS)


def draw_shapes(folder: str | os.PathLike[str], per_class: int = 15, seed: int = 0) -> None:
    """Write made-up pictures of four shapes, as `folder/star/0.png` and so on."""
    cv2, rng = import_extra("cv2", "images"), np.random.default_rng(seed)
    for name, outline in _OUTLINES.items():
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            grain = gaussian_filter(rng.normal(size=(_PICTURE_SIDE, _PICTURE_SIDE, 1)), 2)
            picture = (rng.uniform(170, 230, 3) + 40 * grain).clip(0, 255).astype(np.uint8)
            angles = np.arange(len(outline)) / len(outline) + rng.uniform(0.1, 0.15)
            corners = np.multiply(outline, np.exp(2j * np.pi * angles)) * rng.uniform(0.25, 0.33)
            points = np.column_stack([corners.real, corners.imag]) + rng.uniform(0.4, 0.6, 2)
            colour = rng.uniform(0, 130, 3).tolist()
            cv2.fillPoly(picture, [np.int32(points * _PICTURE_SIDE)], colour, cv2.LINE_AA)
            Path(folder, name, f"{number}.png").write_bytes(cv2.imencode(".png", picture)[1])
