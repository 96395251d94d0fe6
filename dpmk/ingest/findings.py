"""What readers find in files."""

from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from dpmk.errors import InputError

BATCH_BYTES = 16 << 20
"""How much of a large file is held at once."""

MAX_SET_BYTES = 16 << 30
RELEASED = np.empty((0, 0))
"""In place of used features. A reader's loop still holds its last set while it reads the next."""


@dataclass(slots=True)
class FoundSet:
    """A set. A label or group of "" is a missing one."""

    id: str
    features: np.ndarray
    label: str = ""
    group: str = ""
    columns: tuple[str, ...] | None = None
    """The names of the features' columns, where a table gives them."""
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


@dataclass(frozen=True)
class Note:
    """A decision that the user should hear of, once for all files."""

    text: str


@dataclass(frozen=True)
class BytesRead:
    """Bytes of a large file that were read without completing a set."""

    n_bytes: int


Finding: TypeAlias = FoundSet | Bad | Note | BytesRead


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
