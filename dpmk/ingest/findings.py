"""What readers find in files: named arrays, a table, or ready sets."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dpmk.errors import InputError

BATCH_BYTES = 16 << 20
"""How much of a large file is held at once."""

MAX_SET_BYTES = 16 << 30
RELEASED = np.empty((0, 0))
"""In place of used features. A reader's loop still holds its last set while it reads the next."""


@dataclass(slots=True)
class FoundSet:
    """A set. A label or group of "" is a missing one, and a label of None is its folder's."""

    id: str
    features: np.ndarray
    label: str | None = None
    group: str = ""
    columns: tuple[str, ...] | None = None
    """The names of the features' columns, where a table gives them."""
    places: Sequence[int] | None = None
    """Where those columns are in the file, once the options have chosen among them."""
    raw: Any = None
    """A text, or an image's path, that an encoder has yet to turn into features."""
    may_be_padded: bool = False
    """Whether its size is only that of an array, whose last rows could be padding."""
    extras: dict[str, np.ndarray] = field(default_factory=dict)
    """Positions and weights as a reader found them. Once checked, they move into `features`."""
    file: str = ""
    """The path that a query was read from."""
    as_read: list[str] = field(default_factory=list)
    """Its id, label and group before any pattern or table had a say."""


@dataclass(frozen=True)
class Bad:
    """A file or a set that cannot be used."""

    reason: str
    cure: dict[str, Any] = field(default_factory=dict)
    """Options with which it could be read."""


@dataclass(frozen=True)
class Bundle:
    """Named arrays. Each needs only a shape, a dtype and slices of rows, so it may stay on disk."""

    arrays: Mapping[str, Any]
    group: str = ""
    """Its path within the file, if that has several bundles."""
    key: str | None = None
    """The array that the format keeps its features in."""
    transposed: bool = False
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Arrays with a value for each row, which count only where an option names them."""
    names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Of the columns of some of the arrays."""


class Batch(NamedTuple):
    """Some rows of a table: an Arrow array for each wanted position."""

    columns: dict[int, Any]
    n_bytes: int
    cell: Callable[[int, int], str] | None = None
    """Says where the cell of a row and a column is, and what it holds."""


@dataclass
class Table:
    names: Sequence[str]
    types: Sequence[Any]
    """Arrow's."""
    read: Callable[[Sequence[int], Sequence[int]], Iterator[Batch]]
    """Takes the positions of the columns that are wanted as numbers, and as text."""
    unused: set[int] = field(default_factory=set)
    """The columns that are known to be no data."""
    roles: dict[str, int] = field(default_factory=dict)
    """The columns that the format itself gives a role."""
    has_header: bool | None = None
    doubt: str = ""
    """Why `has_header` is only a guess."""


@dataclass(frozen=True)
class Note:
    """A decision that the user should hear of, once for all files."""

    text: str


@dataclass(frozen=True)
class BytesRead:
    """Bytes of a large file that were read without completing a set."""

    n_bytes: int


Finding: TypeAlias = FoundSet | Bad | Note | BytesRead


class Verdict(InputError):
    """A fault of the sources as a whole. No set is skipped for it, and none is worth keeping."""

    def __init__(self, message: str, **cure: Any) -> None:
        super().__init__(message, "ingest_files" if cure else "", cure)


def unclear(message: str, **cure: Any) -> InputError:
    """An error that says which options of `ingest_files` would most likely do. None drops one."""
    return InputError(message, "ingest_files" if cure else "", cure)


def names_option(message: object) -> bool:
    """Whether a message offers an option as its cure. A backtick within an id or a path is none."""
    return " `" in f" {message}"


def folder_of(path: str) -> str:
    """The label that a path below a source implies."""
    return path.rpartition("/")[0]


def check_claim(n_bytes: int, most: int, what: str) -> None:
    """Refuse a size that the file cannot back, before anything is allocated for it."""
    if not 0 <= n_bytes <= most:
        raise InputError(
            f"{what} claims {n_bytes:,} bytes, which the file cannot hold. "
            "It is damaged or cut short."
        )


def check_set_bytes(n_bytes: int, name: str) -> None:
    if n_bytes > MAX_SET_BYTES:
        raise InputError(
            f"set {name!r} has {n_bytes:,} bytes, over the limit of {MAX_SET_BYTES >> 30} GiB."
        )
