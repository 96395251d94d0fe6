"""Using a trained model: new sets are compared with its support alone."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from joblib import cpu_count

from dpmk.evaluate.svm.predictions import Predictions, answers
from dpmk.evaluate.svm.projection import Projection
from dpmk.labels.joining import Labels, labels_for
from dpmk.progress import Progress, silent
from dpmk.pyramid.matching.matrix import Columns
from dpmk.pyramid.sets import as_sets
from dpmk.storage.features.extraction import check_same_extraction
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import PathLike
from dpmk.storage.model import StoredModel
from dpmk.storage.publishing.published import open_published

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike


class Model(StoredModel):
    """A one-vs-rest classifier or a regressor. Its methods take sets as the kernels do."""

    def predict(self, sets: Any) -> np.ndarray:
        """Each set's class, or its quantity."""
        return answers(self._scores(sets), self.classes)

    def decision_function(self, sets: Any) -> np.ndarray:
        """As in scikit-learn: (sets, classes), or (sets,) for two classes or a quantity."""
        scores = self._scores(sets)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @cached_property
    def _projection(self) -> Projection:
        return Projection(Columns(self.grids, self.support), self.coefficients)

    def _scores(self, sets: Any) -> np.ndarray:
        if isinstance(sets, FeatureStore):
            self._check_extraction(sets)
        return self._projection.in_memory(as_sets(sets), cpu_count()) + self.intercepts

    def _check_extraction(self, store: FeatureStore) -> None:
        name = self.location or "the model"
        check_same_extraction(store.extraction, self.extraction, store.location, name)


def open_model(path: "PathLike | Model") -> Model:
    """Open a model that `Model.save` wrote."""
    return path if isinstance(path, Model) else open_published(path, Model.read, "model")


def predict(
    model: "PathLike | Model",
    store: "PathLike | FeatureStore",
    client: "ClientLike" = None,
    *,
    labels: Labels = None,
    progress: Progress = silent,
) -> Predictions:
    """Score a store's sets on Dask, a partition at a time. `client` is as in `compute_gram`."""
    model, store = open_model(model), open_store(store)
    model._check_extraction(store)
    truth = labels_for(store, labels).labels
    scores, hashes = model._projection.on_cluster(store, np.arange(len(store)), client, progress)
    scores += model.intercepts
    seen = np.isin(hashes, model.training_hashes) & (store.sizes > 0)
    return Predictions(store.ids, scores, model.classes, truth, seen)
