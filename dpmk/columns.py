"""What an id, a label and a group are: when one is missing, and when two are the same.

A *column* has one of them for each set. It holds numbers, with NaN for a missing one, or else
Python strings, with "" for a missing one. Values are the same if `as_text` spells them alike.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

import numpy as np

from dpmk.errors import InputError
from dpmk.formats import without_endings

_MOST_IDS_TO_SUGGEST_FROM = 20_000
COLUMNS = ("ids", "labels", "groups")
TRAIN, TEST = {"train", "training", "trainval"}, {"test", "testing", "holdout"}
VALIDATION = {"val", "valid", "validation", "dev"}
SIDES = TRAIN | TEST | VALIDATION
"""The names of the parts of a split."""
PATIENT = re.compile(r"(case|patient|subject|donor|participant)[ _.-]?(id|no|number|barcode)?")
"""The name of a column whose sets must stay on one side of a split."""
NO_CODE = -1
_MISSING_NUMBERS = {"", "na", "n/a", "nan", "null", "none", "#n/a"}
_MISSING_WORDS = {"NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NAN"}
_WHOLE_FLOAT = re.compile(r"(-?[0-9]+)\.0*")
_DECIMAL_COMMA = re.compile(r"[-+]?[0-9]+(,[0-9]+)?")
MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


def side_in(folder: str) -> str | None:
    """The part of a split that a folder's name may stand for, as "seg_train" and "val2017" do."""
    words = SIDES.intersection(re.split(r"[^a-z]+|(?:set|data)$", folder.casefold()))
    return words.pop() if len(words) == 1 else None


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value
    is_nan = isinstance(value, float | np.floating) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ == "NAType"


def is_blank(column: np.ndarray) -> np.ndarray:
    """`is_missing` for each value of a column."""
    return column == "" if column.dtype.kind == "O" else np.isnan(column)


def as_text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)  # pandas makes floats of integers that have gaps
    text = value.decode() if isinstance(value, bytes) else "" if is_missing(value) else str(value)
    return unicodedata.normalize("NFC", text).strip()  # macOS stores accents as separate characters


def as_column(values: Iterable[Any], name: str) -> np.ndarray:
    if isinstance(values, np.ndarray) and values.ndim == 1 and values.dtype.kind in "biuf":
        return values
    items = values.tolist() if isinstance(values, np.ndarray) else list(values)
    is_nested = any(isinstance(item, list | tuple | np.ndarray) for item in items)
    if isinstance(values, str) or is_nested:
        raise InputError(f"{name} must hold one number or text for each set.")
    present = [item for item in items if isinstance(item, str) or not is_missing(item)]
    if all(isinstance(item, int | float | np.number | np.bool_) for item in present):
        numbers = np.array([np.nan if is_missing(item) else item for item in items])
        if numbers.dtype.kind in "biuf":
            return numbers
    return np.array(
        [str(item) if isinstance(item, str) else as_text(item) for item in items], object
    )


def with_blanks(column: np.ndarray | None) -> np.ndarray | None:
    """Labels or groups with one spelling each, and blank where missing. None if none is left.

    "NA" and "NaN" are always missing. "None" is missing among numbers, but a name among words.
    """
    if column is not None and column.dtype.kind == "O":
        distinct = dict.fromkeys(column.tolist())
        spelled = {text for text in distinct if text.lower() in _MISSING_NUMBERS}
        texts = _with_decimal_points([text for text in distinct if text not in spelled])
        if not texts or as_numbers(np.array(list(texts.values()), object)) is None:
            texts |= {text: text for text in distinct if text in spelled}
        spellings = Spellings()
        tidy = {text: spellings.of(own) for text, own in texts.items()}
        column = np.array([tidy.get(text, "") for text in column.tolist()], object)
    return None if column is None or is_blank(column).all() else column


def _with_decimal_points(texts: list[str]) -> dict[str, str]:
    """In place of commas, if all are numbers and some comma cannot mark thousands."""
    is_clear = any("," in text and not MAY_BE_THOUSANDS.fullmatch(text) for text in texts)
    is_decimal = is_clear and all(map(_DECIMAL_COMMA.fullmatch, texts))
    return {text: text.replace(",", ".") if is_decimal else text for text in texts}


class Spellings:
    """Gives each label as it was first spelled: "Tumour" is "tumour", and "1.0" is "1".

    Case counts in labels of one or two letters and in mixed ones, such as the genotype "AaBb".
    """

    def __init__(self, known: Iterable[Any] = ()) -> None:
        self._firsts: dict[str, str] = {}
        self._known = set(map(as_text, known))
        self.changed: dict[str, str] = {}
        for text in sorted(self._known):
            self._firsts.setdefault(self._key(text), text)

    def of(self, text: str) -> str:
        if text in self._known:
            return text
        first = "" if text in _MISSING_WORDS else self._firsts.setdefault(self._key(text), text)
        if first != text:
            self.changed[text] = first
        return first

    @staticmethod
    def _key(text: str) -> str:
        is_word = len(text) > 2 or text.lower() == "no"
        is_plain = text in (text.lower(), text.upper(), text.capitalize(), text.title())
        return _spelling(text).casefold() if is_word and is_plain else _spelling(text)


def spelling_notes(changed: Iterable[tuple[str, str]]) -> list[str]:
    """Of the first few pairs of a label as it was written, and as it was taken."""
    pairs = dict.fromkeys(pair for pair in changed if pair[0] != pair[1])
    return [
        f"Took {old!r} for {repr(new) if new else 'a missing value'}."
        for old, new in list(pairs)[:3]
    ]


def count_values(column: np.ndarray | None) -> dict[Any, int]:
    """How many sets have each label or group."""
    column = with_blanks(column)
    return {} if column is None else dict(Counter(column[~is_blank(column)].tolist()))


def as_numbers(column: np.ndarray) -> np.ndarray | None:
    """A column as float64, with NaN for blanks, or None if it holds other text."""
    if column.dtype.kind != "O":
        return column.astype(np.float64)
    if any("_" in text for text in column.tolist()):  # Python reads "1_2" as 12
        return None
    try:
        return np.where(column == "", "nan", column).astype(np.float64)
    except ValueError:
        return None


def encode(*columns: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The distinct values of some columns, and each column as positions in them, or NO_CODE.

    Numbers equal their text, since a table or another store may hold either.
    """
    filled = [~is_blank(column) for column in columns]
    values = [column[mask] for column, mask in zip(columns, filled, strict=True)]
    if len(columns) > 1 and any(column.dtype.kind == "O" for column in columns):
        values = [np.array(list(map(_spelling, part.tolist())), object) for part in values]
    distinct, inverse = np.unique(np.concatenate(values), return_inverse=True)
    if distinct.dtype.kind == "f" and (abs(distinct) < 2**53).all() and not (distinct % 1).any():
        distinct = distinct.astype(np.int64)  # they were floats only to make room for NaN
    codes = np.full(sum(map(len, columns)), NO_CODE)
    codes[np.concatenate(filled)] = inverse
    return distinct, np.split(codes, np.cumsum([len(column) for column in columns])[:-1])


def _spelling(value: Any) -> str:
    text = value if isinstance(value, str) else as_text(value)
    return whole[1] if (whole := _WHOLE_FLOAT.fullmatch(text)) else text  # pandas writes 1 as 1.0


def is_among(column: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which values of a column are in another. A missing one never is."""
    codes, other_codes = encode(column, others)[1]
    return np.isin(codes, other_codes) & (codes != NO_CODE)


def number_groups(groups: np.ndarray | None, n_sets: int) -> tuple[np.ndarray | None, np.ndarray]:
    """The groups' names, and each set's number. A set without a group gets one of its own."""
    if groups is None:
        return None, np.arange(n_sets)
    names, (codes,) = encode(groups)
    return names, np.where(codes == NO_CODE, len(names) + np.arange(n_sets), codes)


def are_positions(ids: np.ndarray) -> bool:
    """Such ids are the default, and say nothing about which set is which in another store."""
    return ids.dtype.kind in "iu" and np.array_equal(ids, np.arange(len(ids)))


def register_ids(ids: Iterable[Any], known: dict[Any, int], place: object) -> None:
    """Add further sets' ids to the `known` ones, with their positions. Each needs its own."""
    for position, set_id in enumerate(ids, len(known)):
        if (first := known.setdefault(set_id, position)) != position:
            raise InputError(
                f"Sets {first} and {position} of {place} share the id {set_id!r}. "
                "Ids must be unique."
            )


def position_of(ids: np.ndarray, set_id: Any, place: object) -> int:
    """Of the set with this id, which may lack a file's ending. `place` names their collection."""
    listed = ids.tolist()
    if set_id in listed:
        return listed.index(set_id)
    texts, wanted = list(map(as_text, listed)), as_text(set_id)
    if not texts:
        raise InputError(f"{place} has no sets.")
    if wanted in texts:
        return texts.index(wanted)
    similar = [one for one in texts if wanted in one]
    if len(files := [one for one in similar if without_endings(one) == wanted]) == 1:
        return texts.index(files[0])
    similar = similar or get_close_matches(wanted, texts[:_MOST_IDS_TO_SUGGEST_FROM], 1)
    hint = f"Did you mean {similar[0]!r}?" if similar else f"Its ids are like {texts[0]!r}."
    raise InputError(f"{place} has no set {wanted!r}. {hint}")


def positions_of_ids(ids: np.ndarray, key: Any, place: object) -> Any:
    """An index for NumPy, in which a text or a list of texts has become positions."""
    if isinstance(key, str):
        return position_of(ids, key, place)
    if np.ndim(key) != 1:
        return key
    if not len(key := list(key)) or not all(isinstance(one, str) for one in key):
        return np.asarray(key, None if key else int)
    known = {as_text(one): position for position, one in enumerate(ids.tolist())}
    return np.array([known[one] if one in known else position_of(ids, one, place) for one in key])
