"""An image file as 8-bit pixels, showing what a viewer would."""

import io

import numpy as np

from dpmk.errors import InputError, import_extra
from dpmk.ingest.findings import Note

cv2 = import_extra("cv2", "images")

_NO_DATA_GAP = 10  # a value this many ranges away from all others marks a gap in the data
_JPEG, _TIFFS = b"\xff\xd8", (b"II", b"MM")
_ALPHAS = {1, 2}  # among a TIFF's extra samples


def load_picture(path: str, in_colour: bool) -> tuple[np.ndarray, list[Note]]:
    """Grey, or blue, green and red."""
    # Unlike imread, imdecode takes any path and does not paint the rest of a cut-off JPEG grey.
    content, notes = np.fromfile(path, np.uint8), list[Note]()
    usual = cv2.IMREAD_ANYDEPTH | (cv2.IMREAD_COLOR if in_colour else 0)
    if (mark := content[:2].tobytes()) == _JPEG:  # which has no alpha, and may have to be turned
        return _decode(content, usual), notes
    unusual = _unusual_tiff(content, notes) if mark in _TIFFS else None
    image = _decode(content, cv2.IMREAD_UNCHANGED) if unusual is None else unusual
    has_alpha = image.ndim == 3 and image.shape[2] == 4 and np.ptp(image[..., 3]) > 0
    if image.dtype.kind == "u" and not has_alpha and unusual is None:
        return _in_bytes(_decode(content, usual), notes), notes
    pixels = _in_bytes(image[..., :3] if image.ndim == 3 else image, notes)
    if has_alpha:
        pixels = _on_a_background(pixels, image[..., 3])
        notes.append(Note("Put transparent images on white or, if they are light, on black."))
    if (pixels.ndim == 3) != in_colour:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR if in_colour else cv2.COLOR_BGR2GRAY)
    return pixels, notes


def _unusual_tiff(content: np.ndarray, notes: list[Note]) -> np.ndarray | None:
    """In OpenCV's order of channels, if it is of a kind that OpenCV would scramble or refuse."""
    with import_extra("tifffile", "images").TiffFile(io.BytesIO(content.data)) as tiff:
        page = tiff.pages.first
        if len(tiff.series[0].pages) > 1:
            notes.append(Note("Read only the first page of images that have several."))
        n_bands, is_deep = page.samplesperpixel, page.bitspersample > 8
        has_alpha = bool(_ALPHAS.intersection(page.extrasamples))
        is_rgba = n_bands == 4 and has_alpha
        is_planar = n_bands > 1 and page.planarconfig == 2 and is_deep
        if not (is_planar or page.dtype == np.float16 or (page.extrasamples and not is_rgba)):
            return None
        bands = (
            page.asarray(squeeze=False)[:, 0]
            .transpose(1, 2, 0, 3)
            .reshape(page.imagelength, page.imagewidth, n_bands)
        )
    order = ([2, 1, 0] if n_bands > 2 else [0, 0, 0]) + [n_bands - 1] * has_alpha
    if n_bands > len(set(order)):
        notes.append(Note("Left out images' further bands."))
    return bands.take(order, axis=2).astype(np.float32 if is_deep else bands.dtype)


def _decode(content: np.ndarray, flags: int) -> np.ndarray:
    if not len(content) or (image := cv2.imdecode(content, flags)) is None:
        raise InputError("it is no image, or is cut short.")
    return image


def _in_bytes(image: np.ndarray, notes: list[Note]) -> np.ndarray:
    """Stretched, since a 12-bit camera's picture would be black in its top 8 of 16 bits."""
    if image.dtype == np.uint8:
        return image
    if not (is_data := np.isfinite(image)).any():
        raise InputError("all its pixels are NaN or infinite.")
    for pick in (np.min, np.max):
        values = image[is_data]
        extreme = pick(values)
        if len(rest := values[values != extreme]):
            spread = float(rest.max()) - float(rest.min())
            if 0 < _NO_DATA_GAP * spread < abs(float(extreme) - float(pick(rest))):
                is_data &= image != extreme
    if not is_data.all():
        image = np.where(is_data, image, np.median(image[is_data]))
        notes.append(Note("Gave pixels with NaN or a no-data value their image's median."))
    return cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


def _on_a_background(pixels: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    cover = (alpha / alpha.max())[..., np.newaxis]
    is_light = np.average(pixels.mean(axis=2), weights=cover[..., 0]) > 170
    return (pixels * cover + (0 if is_light else 255) * (1 - cover)).round().astype(np.uint8)
