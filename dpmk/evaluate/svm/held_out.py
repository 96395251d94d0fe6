"""The scores of all folds' test sets, joined into one `Predictions`."""

import numpy as np

from dpmk.columns import as_text
from dpmk.evaluate.svm.outcome import Outcome
from dpmk.evaluate.svm.predictions import Predictions
from dpmk.evaluate.svm.splits import Fold
from dpmk.evaluate.svm.training import Training

# Two sets that each train the other's machine err together, which resampling does not see.
# Repeats average away the rest of the noise, so that part is then a larger share.
_WIDENING, _WIDENING_OF_REPEATS = 1.35, 1.7


def held_out_predictions(
    training: Training,
    folds: list[Fold],
    scores: list[np.ndarray],
    probabilities: list[np.ndarray] | None = None,
) -> Predictions:
    """In the store's order, repeat after repeat."""
    outcome, lengths = training.outcome, [len(fold.test) for fold in folds]
    tested = np.concatenate([fold.test for fold in folds])
    repeats = np.repeat([fold.repeat for fold in folds], lengths)
    order = np.lexsort((tested, repeats))
    tested, notes = tested[order], {"fold": np.repeat(np.arange(len(folds)), lengths)[order]}
    if repeats.any():
        notes["repeat"] = repeats[order]
    groups = None if outcome.group_names is None else outcome.group_names[tested]
    if groups is not None:
        notes["group"] = np.array(list(map(as_text, groups.tolist())), object)
    targets, priors = outcome.targets[tested], _priors(training, folds)
    return Predictions(
        ids=training.described.ids[outcome.rows[tested]],
        scores=np.concatenate(scores)[order],
        classes=outcome.classes,
        labels=targets if outcome.classes is None else outcome.classes[targets],
        seen=np.zeros(len(tested), bool),
        notes=notes,
        probabilities=np.concatenate(probabilities)[order] if probabilities else None,
        groups=groups,
        units=outcome.groups[tested],
        widening=_WIDENING_OF_REPEATS if repeats.any() else _WIDENING if len(folds) > 1 else 1.0,
        commonest=_commonest(outcome, folds),
        priors=None if priors is None else np.repeat(priors, lengths, axis=0)[order],
    )


def _commonest(outcome: Outcome, folds: list[Fold]) -> np.ndarray | None:
    if outcome.classes is None:
        return None
    sizes = np.bincount(outcome.targets[np.concatenate([fold.train for fold in folds])])
    return np.flatnonzero(sizes == sizes.max())


def _priors(training: Training, folds: list[Fold]) -> list[np.ndarray] | None:
    """Each fold's mean target, where each tests one group.

    Leaving a group out tilts the machine against that group's label. Ranked together as they are,
    the folds' scores would then do far worse than chance on labels that mean nothing.
    """
    outcome = training.outcome
    if training.class_weight or any(np.ptp(outcome.groups[fold.test]) for fold in folds):
        return None
    if outcome.classes is None:
        return [outcome.targets[fold.train].mean(keepdims=True) for fold in folds]
    n_classes = len(outcome.classes)
    sizes = (np.bincount(outcome.targets[fold.train], minlength=n_classes) for fold in folds)
    return [(2 * own / own.sum() - 1)[n_classes == 2 :] for own in sizes]
