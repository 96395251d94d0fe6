"""Small example data that needs no download."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits

_PATCH_SIDE = 5
_POSITION_WEIGHT = 8.0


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
