"""Faults that show only across sets: padding, ids or labels among the features, and no data."""

import numpy as np

from dpmk.columns import as_numbers
from dpmk.ingest.findings import FoundSet, Verdict
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile

_SETS_TO_BE_SURE = 20
_LEAST_STEPS, _LEAST_RISES = 4, 40  # between rows; fewer could look like ids by chance
_ROWS_LOOKED_AT, _MOST_TOPS = 1024, 1 << 20


class PaddingWatch:
    """Rows of one value at an end of a set are padding, unless such rows occur within sets too."""

    def __init__(self) -> None:
        self._sizes: set[int] = set()
        self._n_sets = self._n_padded = 0
        self._suspect: tuple[str, float] | None = None
        self._occurs_within = False
        self._n_from_origin = 0
        """Sets whose only such row is their first, as a trajectory's may be."""

    def watch(self, file: SourceFile, found: FoundSet) -> None:
        features = np.asarray(found.features)
        if not found.may_be_padded or not len(features):
            return
        self._sizes.add(len(features))
        self._n_sets += 1
        for end, row in {"ends in": features[-1], "starts with": features[0]}.items():
            value = self._suspect[1] if self._suspect else float(row[0])
            if (
                len(features) > 1
                and row[-1] == value
                and (row == value).all()
                and (not value or len(row) > 2)
            ):
                real = np.flatnonzero(~(features == value).all(axis=1))
                if value and not len(real):  # a set of ones is data
                    break
                self._occurs_within |= bool(len(real)) and real[-1] - real[0] >= len(real)
                self._n_padded += 1
                self._n_from_origin += len(real) == len(features) - 1 and real[0] == 1
                what = f"a row of {value:g}s" if value else "an all-zero row"
                self._suspect = self._suspect or (
                    f"{file.path}: set {found.id!r} {end} {what}",
                    value,
                )
                break
        self.check(_SETS_TO_BE_SURE)

    def check(self, least_sets: int = 2) -> None:
        if not self._suspect or self._n_sets < least_sets or self._n_from_origin == self._n_sets:
            return
        (fault, value), are_equal = self._suspect, len(self._sizes) == 1
        is_common = self._n_padded >= max(self._n_sets / 4, 2) and not self._occurs_within
        if is_common or (are_equal and not (value and self._occurs_within)):
            why = " and all sets are equally large" if are_equal else ", as others do"
            raise Verdict(
                f"{fault}{why}, so that may be padding. Drop such rows with `padding={value:.9g}`, "
                "or keep them with `padding='none'`.",
                padding=repr(value).removesuffix(".0"),
            )


class ColumnWatch:
    """Keeps each set's greatest value in the columns that may be no features."""

    def __init__(self, options: Options) -> None:
        self._options, self._is_all_zero = options, True
        self._first: FoundSet | None = None
        self._suspects = np.empty(0, int)
        self._traits = np.empty((4, 0), bool)
        """Whether, in each set, a suspect is constant, counts, rises, or is only 1, 0 and -1."""
        self._tops: list[np.ndarray] = []
        self._labels: list[str] = []
        self._n_steps = self._n_rows = self._dimension = 0

    def watch(self, found: FoundSet) -> None:
        features = np.asarray(found.features)
        self._n_rows += len(features)
        self._is_all_zero = self._is_all_zero and not features.any()
        if len(features) and self._first is None:
            self._first, self._dimension = found, features.shape[1]
            self._suspects = np.arange(0 if self._options.feature_columns else self._dimension)
            self._traits = np.ones((4, len(self._suspects)), bool)
        if not len(self._suspects) or not len(features) or (features[0] == features[-1]).all():
            return  # one row, or its copies, would make any column look constant
        for n_rows in (16, _ROWS_LOOKED_AT):  # a few rows clear most columns
            self._narrow(features[:n_rows, self._suspects].astype(np.float64))
        values, label = features[:, self._suspects], found.label or ""
        self._traits[0] &= (tops := values.max(axis=0)) == values.min(axis=0)
        self._n_steps += len(features) - 1
        if (len(self._tops) + 1) * len(tops) < _MOST_TOPS or [label] != self._labels[-1:]:
            self._tops.append(tops.astype(np.float64))
            self._labels.append(label)
            if (count := len(self._tops)) >= _SETS_TO_BE_SURE and count.bit_count() == 1:
                self._judge(is_final=False)

    def _narrow(self, values: np.ndarray) -> None:
        steps, is_flag = np.diff(values, axis=0), (np.abs(values) == 1) | (values == 0)
        tests = steps == 0, steps == 1, (steps > 0) & (values[1:] % 1 == 0), is_flag
        self._traits &= [test.all(axis=0) for test in tests]
        if not (kept := self._traits.any(axis=0)).all():
            self._suspects, self._traits = self._suspects[kept], self._traits[:, kept]
            self._tops = [tops[kept] for tops in self._tops]

    def check(self) -> None:
        if self._first is not None and self._is_all_zero:
            raise Verdict(
                "Every value of every set is 0, so there is nothing to compare. Extract the "
                "features again, or choose others with `key`."
            )
        self._judge(is_final=True)

    def _judge(self, is_final: bool) -> None:
        are_all_alike = self._traits[:3].any(axis=0).sum() == self._dimension
        if len(self._tops) < 2 or self._n_steps < _LEAST_STEPS or are_all_alike:
            return
        # Among many flags, one may follow the labels by chance or by nature.
        has_few_flags = is_final and (self._traits[3] & ~self._traits[0]).sum() <= 2
        faults, tops = {}, np.transpose(self._tops)
        for n, (is_constant, counts, rises, _) in enumerate(self._traits.T):
            # Where sets' rows are mixed, a count of all rows only rises within each set.
            is_long = rises and is_final and self._n_steps >= _LEAST_RISES
            if counts or (is_long and abs(tops[n].max() - self._n_rows) <= 1):
                faults[n] = "counts the rows"
            elif is_constant and np.ptp(tops[n]) and self._follows_labels(tops[n]):
                faults[n] = "repeats the label"
            elif is_constant and np.ptp(tops[n]) and not (tops[n] % 1).any():
                faults[n] = "has one whole number for each set, like an id or a label"
            elif not is_constant and has_few_flags and self._follows_labels(tops[n]):
                faults[n] = "gives the label away, as the labels of single rows do"
        if faults:
            raise self._verdict({int(self._suspects[n]): fault for n, fault in faults.items()})

    def _follows_labels(self, tops: np.ndarray) -> bool:
        pairs = {pair for pair in zip(tops.tolist(), self._labels, strict=True) if pair[1]}
        n_tops, n_labels = (len({pair[side] for pair in pairs}) for side in (0, 1))
        numbers = as_numbers(np.array(self._labels, object))
        are_equal = numbers is not None and np.allclose(numbers, tops)
        return n_tops == n_labels == len(pairs) > 1 and (n_labels < len(tops) or are_equal)

    def _verdict(self, faults: dict[int, str]) -> Verdict:
        assert self._first is not None
        places, names = self._first.places, self._first.columns
        titles = {n: names[n] if names else places[n] if places else n for n in faults}
        text = "; ".join(f"column {titles[n]!r} {faults[n]}" for n in list(faults)[:3])
        if places is not None and not places:
            return Verdict(
                f"In the vectors, {text}. Take it out or, to keep it, name the vectors' column in "
                "`feature_columns`."
            )
        ignored = [*filter(None, [self._options.ignore_columns]), *map(str, titles.values())]
        return Verdict(
            f"Among the features, {text}. Leave it out with `ignore_columns`, take the labels from "
            "it with `label_column`, or keep it by listing the features in `feature_columns`.",
            ignore_columns=",".join(ignored),
        )
