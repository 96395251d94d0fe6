"""SIFT descriptors of an image, on a grid or at detected keypoints."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dpmk.ingest.findings import RELEASED, Finding, FoundSet, Note
from dpmk.ingest.options import Options
from dpmk.ingest.pictures import cv2, load_picture
from dpmk.ingest.source_file import SourceFile

SIFT_DIMENSION = 128


def read(file: SourceFile, options: Options) -> Iterator[Finding]:
    if options.encoder:
        yield FoundSet(file.id, RELEASED, raw=file.path)
        return
    settings, (image, notes) = options.sift(), load_picture(file.path, in_colour=False)
    yield from notes
    original_size = np.array(image.shape[::-1])
    if 0 < (max_side := settings["max_side"]) < max(image.shape):
        size = [max(round(side * max_side / max(image.shape)), 1) for side in image.shape[::-1]]
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        yield Note(f"Shrank large images to {max_side} pixels. Change that with `max_side`.")
    features, points = _describe(image, settings)
    extras = {"positions": points * (original_size / image.shape[::-1])}
    yield FoundSet(file.id, features, extras=extras)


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
