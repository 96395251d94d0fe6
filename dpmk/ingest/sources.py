"""Finding the files below each source, in an order that is the same everywhere."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeAlias

from dpmk.errors import InputError
from dpmk.ingest.options import SIFT, Options
from dpmk.storage.features.extraction import Extraction
from dpmk.storage.features.layouts import natural_order
from dpmk.storage.files.location import ZARR_MARKS

Sources: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_SUFFIXES = {
    "images": ".jpg .jpeg .jpe .jfif .png .bmp .tif .tiff .webp .pgm .ppm .pnm .pbm .jp2 .gif",
    "numpy": ".npy .npz",
    "matlab": ".mat",
    "hdf5": ".h5 .hdf5 .hdf",
    "colmap": ".db .sqlite .sqlite3",
    "libpmk": ".psl",
    "text": ".csv .tsv .tab .txt .dat .xyz .csv.gz .tsv.gz .txt.gz",
    "parquet": ".parquet .pq",
}
KINDS = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}

_FROM_TORCH = (
    "is a PyTorch pickle, which can run code when it is loaded. Convert it with numpy.save(name, "
    "torch.load(path, map_location='cpu', weights_only=True).detach().float().numpy())."
)
_CURES = {
    ".pt": _FROM_TORCH,
    ".pth": _FROM_TORCH,
    ".pkl": "is a pickle, which can run code. Load it yourself and call dpmk.write_store.",
    ".xlsx": "is a workbook. Save its sheet as CSV.",
}
_LITTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|~\$.*", re.IGNORECASE | re.DOTALL)
_PROSE = re.compile(r"(readme|licen[cs]e)(\.|$)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: str
    root: str
    """The source folder, or the folder of a file that was named as a source."""
    id: str
    """The path below the root."""
    suffix: str
    size: int
    times: tuple[int, ...] = ()
    """When it was last written, and when anything about it last changed, in nanoseconds."""

    @property
    def kind(self) -> str | None:
        return KINDS.get(self.suffix)


def source_paths(sources: Sources) -> list[Path]:
    listed = [sources] if isinstance(sources, str | os.PathLike) else sources
    return [Path(os.path.abspath(os.path.expanduser(source))) for source in listed]


def lies_below(path: str, folder: str) -> bool:
    return f"{path}{os.sep}".startswith(os.path.join(folder, ""))


def known_root(path: Path, roots: Iterable[str]) -> str:
    """A part of a folder that was ingested before gives the ids and labels that the whole would."""
    own = str(path if path.is_dir() else path.parent)
    return max((root for root in roots if root and lies_below(own, root)), key=len, default=own)


def find_files(
    sources: Sources, options: Options, like: Extraction | None, roots: Collection[str] = ()
) -> tuple[list[SourceFile], list[SourceFile]]:
    """The files to read, and the other files of the source folders."""
    chosen: list[SourceFile] = []
    others: list[SourceFile] = []
    for path in source_paths(sources):
        if path.is_dir():
            wanted, rest = _choose(path, known_root(path, roots), options, like)
            chosen += wanted
            others += rest
        elif path.is_file():
            chosen.append(_readable(describe_file(str(path), known_root(path, roots))))
        else:
            raise InputError(f"There is no file or folder {path}. Sources must be on a disk.")
    if not chosen:
        raise InputError("Give at least one file or folder to read.")
    if len({file.kind == "images" for file in chosen}) > 1:
        raise InputError("The sources mix images with ready features. Make a store for each.")
    return list({file.path: file for file in reversed(chosen)}.values())[::-1], others


def _choose(
    folder: Path, root: str, options: Options, like: Extraction | None
) -> tuple[list[SourceFile], list[SourceFile]]:
    """A folder gives either its images or its feature files: whichever are more."""
    if _is_zarr(folder):
        raise InputError(f"{folder} is a Zarr store already. Give it to `compute_gram` as it is.")
    files = [describe_file(path, root) for path in _walk(str(folder), frozenset())]
    files = sorted(files, key=lambda file: [natural_order(part) for part in file.id.split("/")])
    inputs = {options.labels, options.lengths, options.mask}
    glob = (options.include or "*").lower()
    files = [file for file in files if file.path not in inputs and fnmatch(file.id.lower(), glob)]
    known = [file for file in files if file.kind and not _PROSE.match(os.path.basename(file.id))]
    if not known:
        for file in (file for file in files if file.suffix in _CURES):
            _readable(file)
        found = count_suffixes(files) if files else "no files"
        raise InputError(f"{folder} has nothing that dpmk reads: it found {found}.")
    n_images = sum(file.kind == "images" for file in known)
    take_images = 2 * n_images >= len(known)
    if like and 0 < n_images < len(known):
        take_images = like.get("method") == SIFT
    wanted = {file: None for file in known if (file.kind == "images") == take_images}
    return list(wanted), [file for file in files if file not in wanted]


def _walk(folder: str, ancestors: frozenset[str]) -> Iterator[str]:
    """Links are followed, since data sets are often put together from them, but not in circles."""
    if (real := os.path.realpath(folder)) in ancestors:
        return
    try:
        entries = list(os.scandir(folder))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error
    for entry in entries:
        if _LITTER.fullmatch(entry.name):
            continue
        if not entry.is_dir():
            yield entry.path
        elif not _is_zarr(Path(entry.path)):
            yield from _walk(entry.path, ancestors | {real})


def _is_zarr(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ZARR_MARKS)


def describe_file(path: str, root: str) -> SourceFile:
    below = os.fsencode(path[len(root) :].lstrip(os.sep)).decode(errors="backslashreplace")
    name = unicodedata.normalize("NFC", below.replace(os.sep, "/"))
    stem, suffix = os.path.splitext(name.lower())
    suffix = os.path.splitext(stem)[1] + suffix if suffix == ".gz" else suffix
    try:
        status = os.stat(path)
    except OSError:  # a broken link is kept, so that its reader reports it
        return SourceFile(path, root, name, suffix, 0)
    times = status.st_mtime_ns, status.st_ctime_ns
    return SourceFile(path, root, name, suffix, status.st_size, times)


def _readable(file: SourceFile) -> SourceFile:
    if file.kind is None:
        unknown = f"has none of the endings that dpmk reads: {' '.join(KINDS)}."
        raise InputError(f"{file.path} {_CURES.get(file.suffix, unknown)}")
    return file


def count_suffixes(files: Iterable[SourceFile]) -> str:
    counts = Counter(file.suffix or "with no ending" for file in files)
    return ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common(5))


def find_image(folders: Iterable[str | os.PathLike[str]], set_id: object) -> Path | None:
    """The image whose path below one of the folders is a set's id."""
    for root in () if ".." in str(set_id).split("/") else folders:
        for form in ("NFC", "NFD"):
            path = Path(root, unicodedata.normalize(form, str(set_id)).lstrip("/"))  # type: ignore[arg-type]
            if KINDS.get(path.suffix.lower()) == "images" and os.path.isfile(path):
                return path
    return None
