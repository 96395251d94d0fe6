"""One file below a source: its id, kind, size and times, and the way back from an id."""

import os
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from dpmk.columns import side_in
from dpmk.formats import KINDS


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
    kind: str | None = None
    label: str = ""
    folder_columns: tuple[tuple[str, str], ...] = ()
    parts: tuple[str, ...] = ()
    """The paths of all the files that make one table, if there are several."""

    @property
    def is_in_a_split(self) -> bool:
        return any(map(side_in, set(self.id.split("/")[:-1]) - set(self.label.split("/"))))


def describe_file(path: str, root: str) -> SourceFile:
    below = os.fsencode(path[len(root) :].lstrip(os.sep)).decode(errors="backslashreplace")
    name = unicodedata.normalize("NFC", below.replace(os.sep, "/"))
    stem, suffix = os.path.splitext(name.lower())
    suffix = os.path.splitext(stem)[1] + suffix if suffix in (".gz", ".zip") else suffix
    try:
        status = os.stat(path)
    except OSError:  # a broken link is kept, so that its reader reports it
        return SourceFile(path, root, name, suffix, 0, kind=KINDS.get(suffix))
    times = status.st_mtime_ns, status.st_ctime_ns
    if stat.S_ISDIR(status.st_mode):
        whole = SourceFile(path, root, name, ".zarr", 0, times, "zarr")
        chunks = (os.path.join(place, one) for place, _, names in os.walk(path) for one in names)
        return as_one([whole, *(describe_file(chunk, root) for chunk in chunks)])
    return SourceFile(path, root, name, suffix, status.st_size, times, KINDS.get(suffix))


def as_one(files: list[SourceFile]) -> SourceFile:
    times = tuple(map(max, zip(*(file.times for file in files if file.times), strict=True)))
    return replace(files[0], size=sum(file.size for file in files), times=times)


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
