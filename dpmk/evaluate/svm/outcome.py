"""What is to be predicted, as classes or as a quantity, for the sets that have a label."""

import logging
import re
from dataclasses import dataclass, replace

import numpy as np

from dpmk.columns import NO_CODE, as_numbers, encode, number_groups
from dpmk.errors import InputError
from dpmk.labels.copies import whole_groups
from dpmk.labels.joining import Labelling

log = logging.getLogger(__name__)

CLASSIFICATION, REGRESSION = TASKS = "classification", "regression"
FEW_VALUES = 20
_RARE_SHARE = 0.1


_STARTS_AS_NUMBER = re.compile(r"[-+<>\u2212$\u20ac\u00a3 ]*\.?[0-9]")
_ONLY_DIGITS = re.compile(r"[-+]?[0-9]+,[0-9]+")
_SPREADSHEET_ERROR = re.compile(r"#[A-Z/0]+[!?]")


@dataclass(frozen=True)
class Outcome:
    """Each array has an entry for each labelled set."""

    rows: np.ndarray  # its position among all sets
    targets: np.ndarray  # its class, as a position in `classes`, or else its quantity
    groups: np.ndarray  # a number, shared with its copies; a set without a group is one of its own
    testable: np.ndarray  # False if a metric saw its label, or that of another in its group
    classes: np.ndarray | None
    group_names: np.ndarray | None  # the group that it was given, if the sets were given any

    def __len__(self) -> int:
        return len(self.rows)

    def with_copies(self, fingerprints: np.ndarray) -> "Outcome":
        """Copies of a set join its group."""
        groups = whole_groups(self.groups, fingerprints)
        return replace(self, groups=groups, testable=~np.isin(groups, groups[~self.testable]))

    @property
    def task(self) -> str:
        return REGRESSION if self.classes is None else CLASSIFICATION


def outcome_of(labelling: Labelling, seen: np.ndarray, task: str | None) -> Outcome:
    if task not in (None, *TASKS):
        raise InputError(f"The task must be {' or '.join(TASKS)}, not {task!r}.")
    if labelling.labels is None:
        raise InputError("The sets have no labels. Give them with `labels`.")
    values, (codes,) = encode(labelling.labels)
    if len(values) < 2:
        raise InputError(f"All labels are {values.tolist()[0]!r}, so there is nothing to learn.")
    group_names, groups = number_groups(labelling.groups, len(codes))
    rows = np.flatnonzero(codes != NO_CODE)
    if group_names is not None and (n_loose := np.count_nonzero(groups[rows] >= len(group_names))):
        log.info(f"{n_loose:,} labelled set(s) have no group, so each counts as one of its own.")
    testable = ~np.isin(groups[rows], groups[seen])
    codes, groups, numbers = codes[rows], groups[rows], as_numbers(values)
    group_names = None if labelling.groups is None else labelling.groups[rows]
    if numbers is None and task != CLASSIFICATION:
        _refuse_spoiled_numbers(values.tolist(), len(rows))
    if (task or _guess_task(numbers, codes, groups)) == CLASSIFICATION:
        return Outcome(rows, codes, groups, testable, values, group_names)
    if numbers is None or not np.isfinite(numbers).all():
        raise InputError("Regression needs labels that are all finite numbers.")
    return Outcome(rows, numbers[codes], groups, testable, None, group_names)


def _refuse_spoiled_numbers(texts: list[str], n_sets: int) -> None:
    """One cell with a unit or an error would turn a quantity into a class for each value."""
    odd = [text for text in texts if as_numbers(np.array([text], object)) is None]
    odd.sort(key=lambda text: bool(_ONLY_DIGITS.fullmatch(text)))
    n_numeric = sum(bool(_STARTS_AS_NUMBER.match(text)) for text in texts)
    is_quantity = 2 * n_numeric > len(texts) > max(n_sets / 2, 3)
    if is_quantity or (odd and _SPREADSHEET_ERROR.fullmatch(odd[0])):
        raise InputError(
            f"The label {odd[0]!r} is no plain number. Correct it or leave it empty, with no units "
            "and no thousands separators. If it is a class, give `task='classification'`."
        )


def _guess_task(numbers: np.ndarray | None, codes: np.ndarray, groups: np.ndarray) -> str:
    """Fractions are a quantity. So are many whole numbers, unless they look like class numbers."""
    n_holders = np.bincount(np.unique([codes, groups], axis=1)[0])  # groups with each label
    n_values = len(n_holders)
    if numbers is None:
        if n_values > FEW_VALUES and np.mean(n_holders == 1) > 0.5:
            raise InputError(
                f"Most of the {n_values:,} labels belong to one set or group only, and not all are "
                "numbers. Check the column, or insist with `task='classification'`."
            )
        return CLASSIFICATION
    has_fractions = n_values > 2 and (numbers % 1).any()
    if has_fractions or (n_values > FEW_VALUES and not _look_like_classes(numbers, n_holders)):
        log.info(f"Taking {n_values:,} different numbers as a quantity. Change that with `task`.")
        return REGRESSION
    if n_values > FEW_VALUES:
        log.info(f"Taking {n_values:,} whole numbers as classes. Change that with `task`.")
    return CLASSIFICATION


def _look_like_classes(numbers: np.ndarray, n_holders: np.ndarray) -> bool:
    """Classes are of one size, or else are counted from about 0 and are well filled."""
    if np.mean(n_holders <= 2) >= _RARE_SHARE:
        return False
    is_well_filled = n_holders.mean() >= len(numbers) / FEW_VALUES
    return bool(np.ptp(n_holders) == 0 or (abs(numbers.min()) <= 1 and is_well_filled))
