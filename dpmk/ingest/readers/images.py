"""SIFT descriptors of an image, on a grid or at detected keypoints."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpmk.errors import InputError, import_extra
from dpmk.ingest.findings import Finding, FoundSet, Note, folder_of
from dpmk.ingest.options import Options
from dpmk.ingest.sources import SourceFile

cv2 = import_extra("cv2", "images")

SIFT_DIMENSION = 128


def read(file: SourceFile, options: Options) -> Iterator[Finding]:
    settings = options.sift()
    image = _load(file)
    original_size = np.array(image.shape[::-1])
    if 0 < (max_side := settings["max_side"]) < max(image.shape):
        size = [max(round(side * max_side / max(image.shape)), 1) for side in image.shape[::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        yield Note(f"Shrank large images to {max_side} pixels. Change that with `max_side`.")
    features, points = _describe(image, settings)
    extras = {"positions": points * (original_size / image.shape[::-1])}
    yield FoundSet(file.id, features, folder_of(file.id), extras=extras)


def _load(file: SourceFile) -> np.ndarray:
    # Unlike imread, imdecode takes any path and does not paint the rest of a cut-off JPEG grey.
    content = np.fromfile(file.path, np.uint8)
    image = cv2.imdecode(content, cv2.IMREAD_ANYDEPTH) if len(content) else None
    if image is None:
        raise InputError("it is no image, or is cut short.")
    if image.dtype != np.uint8:  # a 12-bit camera's picture would be black in its top 8 of 16 bits
        image = cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    return image


def _describe(image: np.ndarray, settings: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The features, and the x and y of each."""
    sift = cv2.SIFT_create()
    if settings["keypoints"]:
        keypoints, descriptors = sift.detectAndCompute(image, None)
    elif keypoints := _grid(image.shape, settings):
        keypoints, descriptors = sift.compute(image, keypoints)
    if not keypoints:
        descriptors = np.empty((0, SIFT_DIMENSION))
    points = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2))
    if not settings["position_weight"]:
        return descriptors.astype(np.uint8), points  # OpenCV's floats are whole numbers up to 255
    places = points / image.shape[::-1] * settings["position_weight"]
    return np.hstack([descriptors, places], dtype=np.float32), points


def _grid(shape: tuple[int, ...], settings: dict[str, Any]) -> list[Any]:
    """Upright keypoints, whose size is half their spacing."""
    if spacing := settings["grid_step"]:
        ys, xs = (np.arange(spacing, side - spacing + 1, spacing, dtype=float) for side in shape)
    else:
        count = math.isqrt(settings["grid_points"])
        ys, xs = ((np.arange(count) + 0.5) / count * side for side in shape)
        spacing = math.sqrt(shape[0] * shape[1]) / count
    size = max(spacing / 2, 1)
    return [cv2.KeyPoint(x, y, size, 0) for y in ys.tolist() for x in xs.tolist()]
