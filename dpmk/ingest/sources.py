"""Finding the files below each source, in an order that is the same everywhere."""

import glob
import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatch
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import TypeAlias

from dpmk.errors import InputError
from dpmk.formats import FORMATS, KINDS, TABLES, without_endings
from dpmk.ingest.findings import folder_of, unclear
from dpmk.ingest.folders import meaning_of
from dpmk.ingest.options import SIFT, Options
from dpmk.ingest.source_file import SourceFile, as_one, count_suffixes, describe_file
from dpmk.storage.features.extraction import Extraction
from dpmk.storage.features.layouts import natural_order
from dpmk.storage.files.location import ZARR_MARKS, Location
from dpmk.storage.publishing.header import read_header

Sources: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_CURES = {
    ".siftgeo": "is a .siftgeo file. Save its descriptors as .bvecs or .npy.",
    ".md": "is a text. Give an `encoder` for texts.",
    ".pkl": "is a pickle, which can run code. Load it yourself and call dpmk.write_store.",
    ".xlsx": "is a workbook. Save its sheet as CSV.",
}
_LITTER = re.compile(
    r"\..*|__MACOSX|Thumbs\.db|desktop\.ini|~\$.*|_SUCCESS|cache-\w+\.arrow",
    re.IGNORECASE | re.DOTALL,
)
_PART = re.compile(r"(part|data|train|test|validation)[-.]\d+\b.*\.(parquet|arrow)")
_PROSE = re.compile(r"(readme|licen[cs]e)(\.|$)", re.IGNORECASE)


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
        if path.is_dir() and _is_zarr(path):
            if read_header(Location.of(path)):
                raise InputError(
                    f"{path} is a Zarr store already. Give it to `compute_gram` as it is."
                )
            chosen.append(describe_file(str(path), known_root(path.parent, roots)))
        elif path.is_dir():
            wanted, rest = _choose(path, known_root(path, roots), options, like)
            chosen += wanted
            others += rest
        elif path.is_file():
            file = describe_file(str(path), known_root(path, roots))
            chosen.append(_readable(_as_prose(file, options, like)))
        else:
            raise InputError(f"There is no file or folder {path}. Sources must be on a disk.")
    if not chosen:
        raise InputError("Give at least one file or folder to read.")
    if len({file.kind == "images" for file in chosen}) > 1:
        raise InputError("The sources mix images with ready features. Make a store for each.")
    chosen = list({file.path: file for file in reversed(chosen)}.values())[::-1]
    cut_by = options.id_column or (like or {}).get("reading", {}).get("id_column")
    if cut_by and not options.file_in_id:
        chosen = list(_with_parts_joined(chosen))
    meaning = cache(meaning_of)
    for place, file in enumerate(chosen):
        label, columns = meaning(file.root, folder_of(file.id))
        chosen[place] = replace(file, label=label, folder_columns=columns)
    return chosen, others


def _as_prose(file: SourceFile, options: Options, like: Extraction | None) -> SourceFile:
    """With an encoder a .txt file is a text, not a table. Without one, no text can be read."""
    if not (options.encoder or (like or {}).get("encoder")):
        return replace(file, kind=None) if file.kind == "prose" else file
    return (
        replace(file, kind="prose") if file.suffix == ".txt" and not options.text_column else file
    )


def _with_parts_joined(files: list[SourceFile]) -> Iterator[SourceFile]:
    """Spark and Hugging Face cut a table into files with no regard for its sets."""

    def table_of(file: SourceFile) -> object:
        folder, name = os.path.split(file.path)
        return (folder, *part.groups()) if (part := _PART.fullmatch(name)) else file.path

    for _, alike in groupby(files, table_of):
        parts = list(alike)
        yield (
            parts[0]
            if len(parts) == 1
            else replace(as_one(parts), parts=tuple(p.path for p in parts))
        )


def _choose(
    folder: Path, root: str, options: Options, like: Extraction | None
) -> tuple[list[SourceFile], list[SourceFile]]:
    """A folder gives either its images or its feature files: whichever are more."""
    files = [describe_file(path, root) for path in _walk(str(folder), frozenset())]
    files = sorted(files, key=lambda file: [natural_order(part) for part in file.id.split("/")])
    inputs = {options.labels, options.lengths, options.mask, options.set_ids}
    pattern = (options.include or "*").lower()
    files = [
        _as_prose(file, options, like)
        for file in files
        if file.path not in inputs and fnmatch(file.id.lower(), pattern)
    ]
    known = [file for file in files if file.kind and not _PROSE.match(os.path.basename(file.id))]
    known = [file for file in known if file.kind != "zarr"] or known
    if not known:
        for file in (file for file in files if file.suffix in _CURES):
            _readable(file)
        found = count_suffixes(files) if files else "no files"
        raise InputError(f"{folder} has nothing that dpmk reads: it found {found}.")
    n_images = sum(file.kind == "images" for file in known)
    take_images = 2 * n_images >= len(known)
    if like and 0 < n_images < len(known):
        take_images = is_of_images(like)
    elif take_images and not options.encoder:
        _refuse_previews(folder, known)
    wanted = {file: None for file in known if (file.kind == "images") == take_images}
    return list(wanted), [file for file in files if file not in wanted]


def is_of_images(record: Extraction | None) -> bool:
    record = record or {}
    return record.get("method") == SIFT or record.get("reading", {}).get("kind") == "images"


def is_of_texts(record: Extraction | None) -> bool:
    return bool((record or {}).get("encoder")) and not is_of_images(record)


def _refuse_previews(folder: Path, files: list[SourceFile]) -> None:
    """Pictures that are named like feature files may be their sources, or only previews."""

    def stem(file: SourceFile) -> str:
        return without_endings(os.path.basename(file.id))

    others = [f for f in files if f.kind != "images" and FORMATS[str(f.kind)].gives != TABLES]
    stems = {stem(file) for file in files if file.kind == "images"} if others else set()
    stems |= {re.split(r"[_.-](?=[^_.-]*$)", name)[0] for name in stems}  # as in "s1_thumb"
    if twins := [file for file in others if stem(file) in stems]:
        homes = {folder_of(file.id) for file in twins}
        home = f"{glob.escape(min(homes))}/" if len(homes) == 1 and "" not in homes else ""
        raise unclear(
            f"{folder} has images and, named like them, feature files such as {twins[0].id}. "
            "Choose which to read with `include`.",
            include=f"{home}*{twins[0].suffix}",
        )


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
        elif not read_header(Location.of(entry.path)):
            yield entry.path


def _is_zarr(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in ZARR_MARKS)


def _readable(file: SourceFile) -> SourceFile:
    if file.kind is None:
        unknown = f"has none of the endings that dpmk reads: {' '.join(KINDS)}."
        raise InputError(f"{file.path} {_CURES.get(file.suffix, unknown)}")
    return file
