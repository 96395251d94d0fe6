"""Using a trained model: new sets are compared with its support alone."""

import os
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from joblib import cpu_count

from dpmk.cluster.pieces import Piece
from dpmk.cluster.settings import local_threads
from dpmk.columns import is_among
from dpmk.errors import InputError
from dpmk.evaluate.svm.explainer import Decision, Explainer
from dpmk.evaluate.svm.predictions import Predictions, answers
from dpmk.evaluate.svm.probabilities import Calibration
from dpmk.evaluate.svm.projection import Projection
from dpmk.evaluate.svm.reading import Reader
from dpmk.ingest.listing import Listing
from dpmk.ingest.queries import open_sets
from dpmk.labels.copies import are_copies, whole_groups
from dpmk.labels.joining import Labels, labels_for
from dpmk.progress import Progress, ProgressLike, as_progress, silent
from dpmk.pyramid.matching.matrix import Columns
from dpmk.pyramid.sets import Sets, as_set, as_sets, read_finite
from dpmk.storage.files.location import PathLike
from dpmk.storage.model import StoredModel
from dpmk.storage.publishing.published import open_published

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike


class Model(StoredModel):
    """A one-vs-rest classifier or a regressor. Its methods take arrays, a store or files."""

    def __repr__(self) -> str:
        task = "a quantity" if self.classes is None else f"{len(self.classes):,} classes"
        return f"<Model of {task}, from {len(self.training_hashes):,} sets: {self.chosen}>"

    def predict(self, sets: Any) -> np.ndarray:
        """Each set's class, or its quantity."""
        return answers(self._scores(sets), self.classes)

    def decision_function(self, sets: Any) -> np.ndarray:
        """As in scikit-learn: (sets, classes), or (sets,) for two classes or a quantity."""
        scores = self._scores(sets)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_proba(self, sets: Any) -> np.ndarray:
        """(sets, classes): probabilities that were calibrated on sets held out of training."""
        if self._calibration is None:
            if self.classes is None:
                raise InputError("A regression has no probabilities.")
            raise InputError("This model was saved without probabilities. Train it again.")
        return self._calibration.probabilities(self._scores(sets))

    def explain(self, one_set: Any) -> np.ndarray:
        """Each feature's share of the decision: (m, classes), or (m,) for two or for a quantity.

        The shares and `intercepts` add up to `decision_function([one_set])[0]`.
        """
        is_file = isinstance(one_set, str | os.PathLike)
        sets = self.open_sets(one_set) if is_file else as_sets([as_set(one_set, "The set")])
        if len(sets) != 1:
            raise InputError(f"{one_set} holds {len(sets):,} sets. Give them to dpmk.explain.")
        self.grids.check_sets(sets)
        shares = Decision(self.explainer, sets, 0, read_finite(sets, 0, 1)).shares()
        return shares[:, 0] if shares.shape[1] == 1 else shares

    @cached_property
    def explainer(self) -> Explainer:
        return Explainer(self._projection)

    def open_sets(
        self, given: Any, progress: Progress = silent, with_positions: bool = False
    ) -> Sets:
        """Arrays, a store, or files, which are read as the training sets were.

        `with_positions` keeps any that the files have, even if the kernel ignores them.
        """
        positions = True if self.grids.n_coordinates else None if with_positions else False
        return open_sets(given, self, positions=positions, progress=progress)

    @property
    def _calibration(self) -> Calibration | None:
        stored = self.calibration
        return None if stored is None else Calibration(stored[0], stored[1:])

    @cached_property
    def _projection(self) -> Projection:
        return Projection(Columns(self.grids, self.support), self.coefficients)

    def _scores(self, sets: Any) -> np.ndarray:
        sets = self.open_sets(sets, progress := as_progress(True))
        return self._projection.in_memory(sets, cpu_count(), progress) + self.intercepts


def open_model(path: "PathLike | Model") -> Model:
    """Open a model that `Model.save` wrote, or take that of a fitted `SetClassifier`."""
    path = getattr(path, "model_", path)
    return path if isinstance(path, Model) else open_published(path, Model.read, "model")


def predict(
    model: "PathLike | Model",
    sets: Any,
    client: "ClientLike" = None,
    *,
    labels: Labels = None,
    progress: ProgressLike = True,
) -> Predictions:
    """Predict many sets on Dask, and return `Predictions`.

    Parameters
    ----------
    model
        A `Model`, its path, or a fitted `SetClassifier` or `SetRegressor`.
    sets
        A list of (m, d) arrays, a feature store, or the path of one or of files. Files are read
        as the training sets were.
    client
        A Dask client or `ClusterSettings`. By default the active client, or else this machine's
        cores.
    labels
        The true ones, to measure the model by. By default those of the sets.
    progress
        Whether to show progress bars, or a function to report to.
    """
    model, progress = open_model(model), as_progress(progress)
    store = model.open_sets(sets, progress)
    truth, groups = labels_for(listing := Listing.of(store), labels)
    scores = np.empty((len(store), len(model.intercepts)))
    fingerprints = np.empty((len(store), 4), np.uint64)
    reader = Reader(store, client, local_threads(client), progress)
    work = partial(_score, model._projection)
    for places, _, found in reader.each_partition(model.grids, np.arange(len(store)), work, "sets"):
        scores[places], fingerprints[places] = found
    scores += model.intercepts
    seen = are_copies(fingerprints, model.training_hashes)
    units = whole_groups(groups, fingerprints)
    if groups is not None and model.training_groups is not None:
        seen |= is_among(groups, model.training_groups)
    return Predictions(
        *(listing.ids, scores, model.classes, truth, np.isin(units, units[seen])),
        probabilities=model._calibration and model._calibration.probabilities(scores),
        groups=groups,
        units=units,
    )


def _score(projection: Projection, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
    return projection.of_piece(piece), piece.summarise().fingerprints
