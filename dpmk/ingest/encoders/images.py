"""An image's patch vectors. The whole image is resized to the model's size, so none is cropped."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from dpmk.errors import DpmkError, InputError
from dpmk.ingest.encoders.models import Encoder, load_model, run, transformers, unit_vectors
from dpmk.ingest.findings import Bad, Finding, FoundSet
from dpmk.ingest.pictures import cv2, load_picture


def encode(encoder: Encoder, sets: list[FoundSet]) -> list[list[Finding]]:
    model = load_model(encoder, "pixel_values")
    (height, width), scale, shift = _preparation(encoder)
    results, pictures, filled = list[list[Finding]](), [], []
    for found in sets:
        try:
            picture, notes = load_picture(found.raw, in_colour=True)
        except (InputError, OSError) as error:
            results.append([Bad(getattr(error, "strerror", None) or str(error))])
            continue
        how = (
            cv2.INTER_AREA
            if picture.shape[0] > height and picture.shape[1] > width
            else cv2.INTER_CUBIC
        )
        pictures.append(cv2.resize(picture, (width, height), interpolation=how)[..., ::-1])
        filled.append((found, picture.shape[1::-1]))
        results.append([*notes, found])
    if pictures:
        pixels = np.ascontiguousarray((np.stack(pictures) * scale + shift).transpose(0, 3, 1, 2))
        patches = _patches(run(model, pixel_values=pixels), model.config, height, width)
        n_rows, n_columns = patches.shape[1:3]
        centres = (np.indices((n_rows, n_columns))[::-1].reshape(2, -1).T + 0.5) / (
            n_columns,
            n_rows,
        )
        for (found, size), own in zip(filled, unit_vectors(patches), strict=True):
            found.features, found.extras = (
                own.reshape(len(centres), -1),
                {"positions": centres * size},
            )
    return results


@lru_cache(maxsize=1)
def _preparation(encoder: Encoder) -> tuple[tuple[int, int], np.ndarray, np.ndarray]:
    """The height and width that the model expects, and what to multiply and add to a pixel."""
    with encoder.loading():
        own = transformers.ImageProcessingMixin.get_image_processor_dict(**encoder.source)[0]
        size = (own.get("do_center_crop") is not False and own.get("crop_size")) or own["size"]
        sides = size if isinstance(size, dict) else {"shortest_edge": size}
        height, width = (sides.get(side) or sides["shortest_edge"] for side in ("height", "width"))
        is_normalised = own.get("do_normalize", True)
        mean, spread = (own["image_mean"], own["image_std"]) if is_normalised else (0, 1)
    factor = own.get("rescale_factor", 1 / 255) if own.get("do_rescale", True) else 1
    spread = np.asarray(spread, np.float32)
    return (height, width), factor / spread, -np.asarray(mean, np.float32) / spread


def _patches(hidden: Any, config: Any, height: int, width: int) -> Any:
    """As (images, rows, columns, dimension), without the tokens that stand for a whole image."""
    if hidden.ndim == 4:  # a convolutional network's map
        return hidden.permute(0, 2, 3, 1)
    patch = getattr(config, "patch_size", 1)
    rows, columns = height // patch, width // patch
    if hidden.shape[1] < rows * columns:  # patches were merged on the way
        rows = columns = math.isqrt(hidden.shape[1])
        if rows * columns != hidden.shape[1] or getattr(config, "mask_ratio", 0):
            raise DpmkError("The encoder's output is no grid of patches. Choose another.")
    return hidden[:, -rows * columns :].unflatten(1, (rows, columns))
