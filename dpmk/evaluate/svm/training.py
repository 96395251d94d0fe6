"""From a Gram or a feature store to a learner, and from its machine to a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from joblib import cpu_count

from dpmk.checks import checked_seed, positive_number
from dpmk.errors import InputError
from dpmk.evaluate.similarities import Similarities
from dpmk.evaluate.svm.exact import KernelLearner, read_part
from dpmk.evaluate.svm.linear import LinearLearner
from dpmk.evaluate.svm.machines import ClassWeight, Learner, Machine, weights_of
from dpmk.evaluate.svm.memory import require_memory
from dpmk.evaluate.svm.model import Model
from dpmk.evaluate.svm.nystrom import DEFAULT_LANDMARKS, choose_landmarks, landmark_map, whitening
from dpmk.evaluate.svm.outcome import outcome_of
from dpmk.labels.joining import Labels, labels_for
from dpmk.progress import Progress, silent
from dpmk.pyramid.grids.kinds import fit_grids
from dpmk.pyramid.signing.by_set import regroup
from dpmk.storage.features.layouts import open_store
from dpmk.storage.features.store import FeatureStore
from dpmk.storage.files.location import Location
from dpmk.storage.publishing.header import kind_of
from dpmk.storage.results.result import Result

if TYPE_CHECKING:  # this loads Dask, which validation on a Gram does not need
    from dpmk.cluster.connect import ClientLike

_ROWS_AT_ONCE = 4096
_BYTES_PER_SCORE = 40  # with its goals, weights and copies


@dataclass
class _Fitting:
    learner: Learner
    model_parts: Callable[[Machine], dict[str, Any]]


class Training:
    """Labelled sets to learn from. `train_svm` describes the options."""

    def __init__(
        self,
        source: Any,
        labels: Labels = None,
        groups: Any = None,
        *,
        task: str | None = None,
        C: float | None = None,
        class_weight: ClassWeight = None,
        landmarks: int | None = None,
        kernel: Any = None,
        client: "ClientLike" = None,
        metric: Any = None,
        seed: int = 0,
        progress: Progress = silent,
    ) -> None:
        self.C = None if C is None else positive_number(C, "C")
        self.seed, self.progress = checked_seed(seed), progress
        self._class_weight, self._landmarks, self._metric = class_weight, landmarks, metric
        self._kernel, self._client = kernel, client
        self._n_threads = getattr(client, "workers", None) or cpu_count()
        self._gram = None if _is_store(source) else _open_square(source, metric)
        self.sets: Any = self._gram.stored if self._gram else open_store(source)
        if self._gram and kernel is not None:
            raise InputError(f"{self.sets.location} has its kernel. Drop the kernel's options.")
        if not self._gram and metric is not None:
            raise InputError("A metric needs a Gram. Give one, with `landmarks` if it is large.")
        seen = self._gram.seen if self._gram else np.zeros(len(self.sets), bool)
        self.outcome = outcome_of(labels_for(self.sets, labels, groups), seen, task)
        n_classes = len(weights_of(self.outcome, class_weight))  # refuses bad weights early
        require_memory(
            _BYTES_PER_SCORE * len(self.outcome) * n_classes,
            f"Scoring {len(self.outcome):,} sets in {n_classes:,} classes",
            "Use fewer classes, or the nearest neighbours from an index.",
        )

    def fit(self, train: np.ndarray) -> tuple[Machine, float]:
        """A machine for some of the labelled sets, and its C."""
        cost = self.C or self.learner.choose_c(train, self.seed)
        return next(self.learner.fit(train, [cost])), cost

    def model(self) -> Model:
        """Trained on all the labelled sets."""
        self.check_can_make_model()
        fitting = self._fitting
        self.progress("model", 0, 1)
        machine, cost = self.fit(np.arange(len(self.outcome)))
        known = {"classes": self.outcome.classes, "extraction": self.sets.extraction}
        model = Model(cost, machine.basis is None, **known, **fitting.model_parts(machine))
        self.progress("model", 1, 1)
        return model

    def check_can_make_model(self) -> None:
        if self._metric is not None:
            raise InputError(
                "A model cannot hold a learned metric. Only validate, or drop `metric`."
            )

    @property
    def learner(self) -> Learner:
        return self._fitting.learner

    @cached_property
    def _fitting(self) -> _Fitting:
        if not self._gram:
            return self._on_store()
        return self._exact(self._gram) if self._landmarks is None else self._on_columns(self._gram)

    def _exact(self, gram: Similarities) -> _Fitting:
        def parts(machine: Machine) -> dict[str, Any]:
            weights = {"coefficients": machine.coefficients, "intercepts": machine.intercepts}
            return weights | self._stored_support(self.outcome.rows[machine.basis])

        learner = KernelLearner(gram, self.outcome, self._class_weight, self._n_threads)
        return _Fitting(learner, parts)

    def _on_columns(self, gram: Similarities) -> _Fitting:
        rows, chosen = self.outcome.rows, self._choose_landmarks()
        features = read_part(gram, rows, rows[chosen])
        matrix = whitening(features[chosen])
        for band in np.array_split(features, len(features) // _ROWS_AT_ONCE + 1):
            band[...] = band @ matrix
        return self._linear(features, matrix, lambda: self._stored_support(rows[chosen]))

    def _on_store(self) -> _Fitting:
        store, rows = self.sets, self.outcome.rows
        chosen = rows[self._choose_landmarks()]
        grids = fit_grids(self._kernel, store)
        mapping = landmark_map(grids, store, chosen, self._n_threads)
        features, hashes = mapping.on_cluster(store, rows, self._client, self.progress)
        support = {"grids": grids, "support": mapping.columns.parts, "training_hashes": hashes}
        support["support_ids"] = store.ids[chosen]
        return self._linear(features, mapping.matrix, lambda: support)

    def _choose_landmarks(self) -> np.ndarray:
        wanted = DEFAULT_LANDMARKS if self._landmarks is None else self._landmarks
        return choose_landmarks(len(self.outcome), wanted, np.random.default_rng([self.seed, 4]))

    def _linear(
        self, features: np.ndarray, matrix: np.ndarray, support: Callable[[], dict[str, Any]]
    ) -> _Fitting:
        learner = LinearLearner(features, self.outcome, self._class_weight, self._n_threads)

        def parts(machine: Machine) -> dict[str, Any]:
            intercepts = machine.intercepts - learner.centre @ machine.coefficients
            return {
                "coefficients": matrix @ machine.coefficients,
                "intercepts": intercepts,
                **support(),
            }

        return _Fitting(learner, parts)

    def _stored_support(self, rows: np.ndarray) -> dict[str, Any]:
        gram = self.sets
        return {
            "grids": gram.grids,
            "support": regroup(gram.signatures().of_rows(rows)),
            "support_ids": gram.ids[rows],
            "training_hashes": gram.hashes[self.outcome.rows],
        }


def _is_store(source: Any) -> bool:
    if isinstance(source, FeatureStore | Result):
        return isinstance(source, FeatureStore)
    kind = kind_of(location := Location.of(source))
    return kind == "features" if kind else bool(location.zarr_mark() or location.exists())


def _open_square(source: Any, metric: Any) -> Similarities:
    gram = Similarities(source, metric)
    gram.require_matrix("An SVM")
    if not gram.stored.is_square:
        raise InputError(
            f"{gram.stored.location} compares one store with another. Train a model on the square "
            "Gram, and score the new sets with `predict`."
        )
    return gram
