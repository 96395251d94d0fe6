"""Choosing ITML's bounds and slack on points that it did not learn from."""

from typing import Any, NamedTuple

import numpy as np

from dpmk.checks import checked_seed, positive_number, whole_number
from dpmk.errors import InputError
from dpmk.metric.itml import Pairs
from dpmk.metric.spaces import Space
from dpmk.metric.supervision import Supervision, shares
from dpmk.progress import Progress, silent
from dpmk.threads import one_blas_thread

MAX_CONSTRAINTS = 10**7
_CONSTRAINTS_PER_POINT, _MOST_CONSTRAINTS_BY_DEFAULT = 40, 80_000
_N_FOLDS, _ENOUGH_CASES, _MOST_POINTS_VALIDATED = 3, 400, 3000
_DIMENSION_WORTH_THREADS = 1024  # below it, BLAS's threads wait longer than they work


class Setting(NamedTuple):
    """The bounds are multiples of the median squared distance of the constrained pairs."""

    bounds: tuple[float, float]
    slack: float


_SETTINGS = (Setting((0.1, 1.0), 10.0), Setting((0.02, 1.0), 2.0), Setting((0.5, 1.2), 1.0))


class Learned(NamedTuple):
    """`model` and `setting` are None if no metric validated better than none."""

    model: Any
    setting: Setting | None
    score_before: float | None
    score_after: float | None


class Trainer:
    """Checked options. Those left as None are chosen."""

    def __init__(
        self, bounds: Any, slack: Any, n_constraints: Any, validate: bool, seed: Any
    ) -> None:
        if bounds is not None:
            bounds = tuple(positive_number(bound, "Each bound") for bound in np.ravel(bounds))
            if len(bounds) != 2 or bounds[0] > bounds[1]:
                raise InputError("Give two bounds, the smaller first, such as 0.1 and 1.")
        slack = None if slack is None else positive_number(slack, "The slack")
        settings = [Setting(bounds or own.bounds, slack or own.slack) for own in _SETTINGS]
        self._settings, self._validate = list(dict.fromkeys(settings)), validate
        if n_constraints is not None:
            whole_number(n_constraints, "The number of constraints", 2, MAX_CONSTRAINTS)
        self._n_constraints = n_constraints
        self.rng = np.random.default_rng(checked_seed(seed))

    def train(self, space: Space, known: Supervision, progress: Progress = silent) -> Learned:
        pairs = self._constraints(known)
        if not len(pairs.first):
            raise InputError("There is nothing to learn from. Give more labels, or some pairs.")
        progress("learning", 0, _N_FOLDS + 1)
        setting: Setting | None = self._settings[0]
        before = after = None
        with one_blas_thread(space.dimension < _DIMENSION_WORTH_THREADS):
            if self._validate:
                setting, before, after = self._choose_setting(space, known, progress)
            model = _learn(space, pairs, setting)
        progress("learning", _N_FOLDS + 1, _N_FOLDS + 1)
        return Learned(model, None if model is None else setting, before, after)

    def _constraints(self, known: Supervision) -> Pairs:
        usual = min(_CONSTRAINTS_PER_POINT * len(known.groups), _MOST_CONSTRAINTS_BY_DEFAULT)
        return known.constraints(self._n_constraints or usual, self.rng)

    def _choose_setting(
        self, space: Space, known: Supervision, progress: Progress
    ) -> tuple[Setting | None, float | None, float | None]:
        """The best setting, or None for no metric, and the accuracy without it and with it."""
        points = known.members(_MOST_POINTS_VALIDATED, self.rng)
        space, known = space.among(points), known.among(points)
        folds = (shares(known.strata(), known.groups, self.rng) * _N_FOLDS).astype(int)
        settings = [None, *self._settings]
        totals = np.zeros((len(settings), 3))  # of what the judge says of each
        for fold in range(_N_FOLDS):
            queries, rest = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
            if totals[0, 0] >= _ENOUGH_CASES or not len(queries) or not len(rest):
                continue
            part, pairs = space.among(rest), self._constraints(known.among(rest))
            for total, setting in zip(totals, settings, strict=True):
                model = _learn(part, pairs, setting)
                total += known.judge(queries, space.similarities(model, rest, queries))
            progress("learning", fold + 1, _N_FOLDS + 1)
        if not totals[0, 0]:
            return None, None, None
        # Accuracy is coarse, so precision has a say too; but accuracy may never fall.
        accuracies, precisions = (totals[:, 1:] / totals[0, 0]).T
        best = int(np.argmax(np.where(accuracies >= accuracies[0], accuracies + precisions, -1)))
        return settings[best], float(accuracies[0]), float(accuracies[best])


def _learn(space: Space, pairs: Pairs, setting: Setting | None) -> Any:
    distances = space.squared_distances(pairs)
    if setting is None or not (distances > 0).any():
        return None
    typical = float(np.median(distances[distances > 0]))
    low, high = setting.bounds
    return space.learn(pairs, (low * typical, high * typical), setting.slack)
