"""The choices that say how files become sets, and the record of them that a store keeps."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from dpmk.checks import whole_number
from dpmk.errors import InputError
from dpmk.formats import ARRAYS, FORMATS, IMAGES, SETS, TABLES, TEXTS
from dpmk.labels.dialect import NUMBER, check_encoding
from dpmk.labels.side_table import LabelTable
from dpmk.storage.features.extraction import Extraction
from dpmk.storage.files.arrays import digest_of

SIFT, ENCODER, PRECOMPUTED = "sift", "encoder", "precomputed"
ROLES = ("id_column", "label_column", "group_column")
DEFAULT_POINTS = 256
DEFAULT_MAX_SIDE = 1024
EXTRA_OPTIONS = {"positions": "positions", "weights": "feature_weights"}
"""The option that says where each extra is, or with "none" that it is not wanted."""

_PLACEMENTS = ("grid_points", "grid_step", "keypoints")
_IMAGE_OPTIONS = (*_PLACEMENTS, "position_weight", "max_side")
# How one file is spelled (its delimiter, say) says nothing of the next, and is not reused.
_COLUMNS = (*ROLES, "feature_columns", "ignore_columns")
_MENDING = ("non_finite", "label_rule", "text_column")
_LAYOUT = ("key", "transpose", "padding", "header", *_COLUMNS, *_MENDING, *EXTRA_OPTIONS.values())
_NAMING = ("label_pattern", "group_pattern", "file_in_id")
_JOIN = ("labels", "join_column", "join_on", "label_column", "group_column")
_SPELLING = ("header", "delimiter", "decimal", "skip_lines", "encoding")
_CUTTING = ("lengths", "mask", "set_ids")
_SIDE_FILES = ("labels", *_CUTTING)
_LEAST = {"grid_points": 1, "grid_step": 1, "max_side": 0, "skip_lines": 0}
_SERVED = (
    (_IMAGE_OPTIONS, {IMAGES}, "images"),
    (("encoder",), {IMAGES, TABLES, TEXTS}, "images and texts"),
    (("text_column",), {TABLES}, "tables"),
    ((*_CUTTING, "transpose", "padding", "id_column"), {ARRAYS, TABLES}, "arrays and tables"),
    ((*_COLUMNS, "non_finite"), {ARRAYS, TABLES, SETS}, "ready features"),
)


@dataclass(frozen=True)
class Options:
    """The keywords of `ingest_files`. None leaves the choice to the record or to the file."""

    include: str | None = None
    file_in_id: bool | None = None
    positions: str | None = None
    feature_weights: str | None = None

    grid_points: int | None = None
    grid_step: int | None = None
    keypoints: bool | None = None
    position_weight: float | None = None
    max_side: int | None = None

    encoder: str | None = None
    text_column: str | None = None

    key: str | None = None
    lengths: str | None = None
    set_ids: str | None = None
    non_finite: str | None = None
    mask: str | None = None
    padding: str | None = None
    transpose: bool | None = None

    id_column: str | None = None
    label_column: str | None = None
    label_rule: str | None = None
    group_column: str | None = None
    feature_columns: str | None = None
    ignore_columns: str | None = None
    header: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    skip_lines: int | None = None
    encoding: str | None = None

    labels: str | None = None
    join_column: str | None = None
    join_on: str | None = None
    label_pattern: str | None = None
    group_pattern: str | None = None

    reused: frozenset[str] = frozenset()
    """The options that came from a record, whose columns a query need not have."""
    encoder_version: str = ""
    has_label_table: bool = False
    """Whether `for_sources` has taken one away."""
    is_only_file: bool = False
    """Whether one file is to make a whole store, and so is unlikely to be one set."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Checked options from a caller's keywords."""
        kinds = {field.name: field.type for field in fields(cls)}
        values: dict[str, Any] = {
            name: _as_text(value) if kinds[name] == str | None else value
            for name, value in given.items()
            if value is not None
        }
        for name in _SIDE_FILES:  # workers have another working directory
            if name in values and os.path.isfile(values[name]):
                values[name] = os.path.abspath(values[name])
        if os.path.isdir(folder := os.path.expanduser(values.get("encoder", ""))):
            values["encoder"] = os.path.abspath(folder)
        options = cls(**values)
        options._check()
        return options

    def _check(self) -> None:
        for rivals in (_PLACEMENTS, _CUTTING, ("feature_columns", "ignore_columns")):
            if sum(getattr(self, name) not in (None, False) for name in rivals) > 1:
                raise InputError(f"Give only one of {', '.join(f'`{name}`' for name in rivals)}.")
        for name, least in _LEAST.items():
            if getattr(self, name) is not None:
                whole_number(getattr(self, name), f"`{name}`", least, 2**20)
        if self.grid_points and math.isqrt(self.grid_points) ** 2 != self.grid_points:
            raise InputError(f"`grid_points` must be a square, like 256, not {self.grid_points}.")
        if not 0 <= (self.position_weight or 0) < 1e30:
            raise InputError(f"`position_weight` must be 0 or more, not {self.position_weight}.")
        if self.decimal not in (None, ".", ","):
            raise InputError("`decimal` must be '.' or ','.")
        if self.delimiter not in (None, "tab", "\\t", "space") and len(self.delimiter or "") != 1:
            raise InputError("`delimiter` must be one character, 'tab' or 'space'.")
        if (self.join_column or self.join_on) and not self._has_label_table():
            raise InputError("`join_column` and `join_on` need a table, given with `labels`.")
        for name in (name for name in _IMAGE_OPTIONS if self.encoder and getattr(self, name)):
            raise InputError(f"`{name}` is for SIFT, which `encoder` replaces.")
        if self.label_rule not in (None, "max", "min"):
            raise InputError("`label_rule` must be 'max' or 'min'.")
        if self.non_finite not in (None, "drop") and not NUMBER.fullmatch(
            str(self.non_finite).replace(",", "?")
        ):
            raise InputError("`non_finite` must be 'drop' or a number.")
        check_encoding(self.encoding)
        try:
            self.padding_value()
        except ValueError:
            raise InputError("`padding` must be a number, 'nan' or 'none'.") from None

    def check_sources(self, kinds: set[str | None]) -> None:
        """Refuse an option that serves none of these kinds of file."""
        own, kinds = self.for_sources(), {FORMATS[str(kind)].gives for kind in kinds}
        if own.labels and ARRAYS not in kinds:
            raise InputError(f"`labels={own.labels!r}` is no table with a column of ids.")
        for names, served, what in _SERVED:
            for name in names:
                if getattr(own, name) is not None and not kinds & served:
                    raise InputError(f"`{name}` is for {what}, and the sources have none.")
        for extra, option in EXTRA_OPTIONS.items():
            if self.source_of(extra) and not kinds & {ARRAYS, TABLES}:
                raise InputError(
                    f"`{option}` names an array or columns, and the sources have neither."
                )

    @property
    def names_columns(self) -> bool:
        return any(getattr(self, name) for name in _COLUMNS)

    @property
    def has_other_labels(self) -> bool:
        return bool(self.has_label_table or self.labels or self.label_pattern)

    def without(self, *names: str) -> "Options":
        return replace(self, **dict[str, Any](dict.fromkeys(names)))

    def source_of(self, extra: str) -> str | None:
        """The array or the columns that were named as the positions, or as the weights."""
        return None if self.leaves_out(extra) else getattr(self, EXTRA_OPTIONS[extra])

    def leaves_out(self, extra: str) -> bool:
        return getattr(self, EXTRA_OPTIONS[extra]) in ("none", "")

    def padding_value(self) -> float | None:
        return None if self.padding in (None, "none") else float(str(self.padding))

    def filled_from(self, record: Extraction | None, kind: str, naming: bool) -> "Options":
        """These options, with their gaps filled from the record of files of the same `kind`."""
        if record is None:
            return self
        offered = {name: record.get(name) for name in _IMAGE_OPTIONS}
        if any(getattr(self, name) for name in _PLACEMENTS):
            offered |= dict.fromkeys(_PLACEMENTS)
        if not self.encoder and FORMATS[kind].gives in (IMAGES, TABLES, TEXTS):
            offered["encoder"] = record.get("encoder")
        reading = record.get("reading", {})
        names = (*(_LAYOUT if reading.get("kind") == kind else ()), *(_NAMING if naming else ()))
        offered |= {name: reading.get(name) for name in names}
        if offered.get("header"):  # taken on trust, it could cost a query its first row
            del offered["header"]
        gaps = {n: v for n, v in offered.items() if v is not None and getattr(self, n) is None}
        is_same = self.encoder in (None, record.get("encoder"))
        version = record.get("encoder_version", "") if is_same else ""
        return replace(self, **gaps, reused=frozenset(gaps), encoder_version=version)

    def _has_label_table(self) -> bool:
        """`labels` may instead name an array that goes with the features."""
        path = self.labels or ""
        if not os.path.isfile(path) or path.lower().endswith(".npy"):
            return False
        with open(path, "rb") as stream:
            start = stream.read(4096)
        return not path.lower().endswith(".txt") or bool(re.search(rb"\S[ ,;|\t]", start))

    def for_sources(self) -> "Options":
        """Less the columns that belong to the label table."""
        if not self._has_label_table():
            return self
        group_column = self.group_column if self.join_on == "group" else None
        return replace(
            self, labels=None, label_column=None, group_column=group_column, has_label_table=True
        )

    def label_table(self) -> LabelTable | None:
        """The table that `labels` names, less the columns that belong to the sources."""
        if not self._has_label_table():
            return None
        theirs = self.reused | ({"group_column"} if self.join_on == "group" else set())
        own = {name: getattr(self, name) for name in _JOIN if name not in theirs}
        return LabelTable(own.pop("labels"), **own, encoding=self.encoding)

    def sift(self) -> dict[str, Any]:
        """The image options, with their defaults."""
        on_default_grid = not (self.grid_step or self.keypoints)
        return {
            "keypoints": bool(self.keypoints),
            "grid_step": self.grid_step,
            "grid_points": self.grid_points or (DEFAULT_POINTS if on_default_grid else None),
            "position_weight": float(self.position_weight or 0),
            "max_side": DEFAULT_MAX_SIDE if self.max_side is None else self.max_side,
        }

    def record(self, kind: str, sources: Sequence[str]) -> dict[str, Any]:
        """The extraction record for files of this kind."""
        given = asdict(self.for_sources())
        reading = {name: given[name] for name in (*_LAYOUT, *_NAMING) if given[name] is not None}
        method = {"method": SIFT, **self.sift()} if kind == "images" else {"method": PRECOMPUTED}
        if self.encoder:
            method = {
                "method": ENCODER,
                "encoder": self.encoder,
                "encoder_version": self.encoder_version,
            }
        return {**method, "sources": list(sources), "reading": {"kind": kind, **reading}}

    def for_next_sync(self) -> dict[str, Any]:
        """The options that a store's record leaves out, as they say nothing of other files."""
        own = {name: getattr(self, name) for name in ("include", *_SIDE_FILES, *_JOIN, *_SPELLING)}
        return {name: value for name, value in own.items() if value is not None}

    def after(self, earlier: Mapping[str, Any]) -> "Options":
        """With gaps filled from `for_next_sync`. Another table of labels has other columns."""
        is_same_table = self.labels in (None, earlier.get("labels"))
        gaps = {name: earlier[name] for name in earlier if is_same_table or name not in _JOIN}
        return Options.of(
            gaps | {n: v for n, v in vars(self).items() if v is not None and n in GIVEN}
        )

    def reading_stamp(self) -> str:
        """Changes whenever the same file might give other sets."""
        own = self.for_sources()
        values = [getattr(own, name) for name in (*_LAYOUT, *_SPELLING, "file_in_id")]
        for path in (getattr(own, name) for name in _SIDE_FILES):
            values.append([path, os.path.getctime(path) if path and os.path.isfile(path) else None])
        return digest_of(values)[:8]

    def job(self, record: Extraction) -> dict[str, Any]:
        """What must be the same for a run to go on from another's checkpoint."""
        return {**record, **{name: getattr(self, name) for name in (*_CUTTING, *_JOIN)}}


GIVEN = [field.name for field in fields(Options) if field.default is None]


def _as_text(value: Any) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)
