"""From a machine's scores to probabilities, by a curve fitted to scores of sets it did not see."""

from typing import NamedTuple

import numpy as np

_USUAL_SLOPE = 2.0  # where there are too few sets to fit one
_LOG_SLOPES = (-12.0, 6.0)


class Calibration(NamedTuple):
    """Probabilities are the softmax of `slope * scores + offsets`.

    Offsets undo class weights. Without those they are 0, so the likeliest class is the predicted.
    """

    slope: float
    offsets: np.ndarray  # (classes,)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """(sets, classes)."""
        logits = self.slope * _by_class(scores) + self.offsets
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)


def _by_class(scores: np.ndarray) -> np.ndarray:
    """Two classes share one score, which favours the second."""
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores


def calibrate(scores: np.ndarray, targets: np.ndarray, with_offsets: bool = False) -> Calibration:
    """Platt's scaling, for any number of classes."""
    from scipy.optimize import minimize

    scores = _by_class(scores)
    is_usable = np.isfinite(scores[np.arange(len(scores)), targets])  # its class was trained on
    scores, targets, n_classes = scores[is_usable], targets[is_usable], scores.shape[1]
    if not len(scores):
        return Calibration(_USUAL_SLOPE, np.zeros(n_classes))
    # As if two more sets had any label, so that a perfect separation does not claim certainty.
    is_known, doubt = np.isfinite(scores), 2 / (len(scores) + 2)
    goals = is_known * doubt / is_known.sum(axis=1, keepdims=True)
    goals[np.arange(len(scores)), targets] += 1 - doubt
    finite = np.where(is_known, scores, 0)

    def curve(unknowns: np.ndarray) -> Calibration:
        return Calibration(
            float(np.exp(unknowns[0])), unknowns[1:] if with_offsets else np.zeros(n_classes)
        )

    def loss(unknowns: np.ndarray) -> tuple[float, np.ndarray]:
        found = curve(unknowns).probabilities(scores)
        misses, offsets = found - goals, unknowns[1:]
        total = -(goals * np.log(found.clip(1e-300))).sum() + offsets @ offsets / 20
        of_offsets = misses.sum(axis=0)[: len(offsets)] + offsets / 10
        return total, np.append((misses * finite).sum() * np.exp(unknowns[0]), of_offsets)

    start = np.append(np.log(_USUAL_SLOPE), np.zeros(n_classes * with_offsets))
    bounds = [_LOG_SLOPES, *[(None, None)] * (len(start) - 1)]
    return curve(minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, tol=1e-7).x)
