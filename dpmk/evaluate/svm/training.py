"""From a Gram or a feature store to a learner, and from its machine to a model."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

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


class _Mapped(NamedTuple):
    """The labelled sets as features: their kernel values against the landmarks, times `matrix`."""

    landmarks: np.ndarray  # positions among the labelled sets
    matrix: np.ndarray
    features: np.ndarray
    signed: tuple | None = None  # of a store: the grids, the landmarks' signatures, all hashes


@dataclass(eq=False)
class Training:
    """Labelled sets to learn from. `train_svm` describes the options."""

    source: Any
    labels: Labels = None
    groups: Any = None
    _: KW_ONLY
    task: str | None = None
    C: float | None = None
    class_weight: ClassWeight = None
    landmarks: int | None = None
    kernel: Any = None
    client: "ClientLike" = None
    metric: Any = None
    seed: int = 0
    progress: Progress = silent

    def __post_init__(self) -> None:
        self.C = None if self.C is None else positive_number(self.C, "C")
        self.seed = checked_seed(self.seed)
        self._n_threads = getattr(self.client, "workers", None) or cpu_count()
        self._gram = None if _is_store(self.source) else _open_square(self.source, self.metric)
        self.sets: Any = self._gram.stored if self._gram else open_store(self.source)
        if self._gram and self.kernel is not None:
            raise InputError(f"{self.sets.location} has its kernel. Drop the kernel's options.")
        if not self._gram and self.metric is not None:
            raise InputError("A metric needs a Gram. Give one, with `landmarks` if it is large.")
        seen = self._gram.seen if self._gram else np.zeros(len(self.sets), bool)
        self.outcome = outcome_of(labels_for(self.sets, self.labels, self.groups), seen, self.task)
        n_classes = len(weights_of(self.outcome, self.class_weight))  # refuses bad weights early
        require_memory(
            _BYTES_PER_SCORE * len(self.outcome) * n_classes,
            f"Scoring {len(self.outcome):,} sets in {n_classes:,} classes",
            "Use fewer classes, or the nearest neighbours from an index.",
        )

    @cached_property
    def learner(self) -> Learner:
        options = self.outcome, self.class_weight, self._n_threads
        if self._gram and self.landmarks is None:
            return KernelLearner(self._gram, *options)
        return LinearLearner(self._mapped.features, *options)

    def fit(self, train: np.ndarray) -> tuple[Machine, float]:
        """A machine for some of the labelled sets, and its C."""
        cost = self.C or self.learner.choose_c(train, self.seed)
        return next(self.learner.fit(train, [cost])), cost

    def model(self) -> Model:
        """Trained on all the labelled sets."""
        self.check_can_make_model()
        learner, signed = self.learner, None
        self.progress("model", 0, 1)
        (coefficients, intercepts, basis), cost = self.fit(np.arange(len(self.outcome)))
        if isinstance(learner, LinearLearner):  # a model's inputs are kernel values, not features
            basis, matrix, _, signed = self._mapped
            intercepts = intercepts - learner.centre @ coefficients
            coefficients = matrix @ coefficients
        rows = self.outcome.rows[basis]
        grids, support, hashes = signed or self._signed_in_gram(rows)
        self.progress("model", 1, 1)
        return Model(
            C=cost,
            landmarks=isinstance(learner, LinearLearner),
            grids=grids,
            classes=self.outcome.classes,
            support=support,
            support_ids=self.sets.ids[rows],
            coefficients=coefficients,
            intercepts=intercepts,
            training_hashes=hashes,
            extraction=self.sets.extraction,
        )

    def check_can_make_model(self) -> None:
        if self.metric is not None:
            raise InputError(
                "A model cannot hold a learned metric. Only validate, or drop `metric`."
            )

    @cached_property
    def _mapped(self) -> _Mapped:
        rows, rng = self.outcome.rows, np.random.default_rng([self.seed, 4])
        wanted = DEFAULT_LANDMARKS if self.landmarks is None else self.landmarks
        chosen = choose_landmarks(len(rows), wanted, rng)
        if self._gram:
            features = read_part(self._gram, rows, rows[chosen])
            matrix = whitening(features[chosen])
            for band in np.array_split(features, len(features) // _ROWS_AT_ONCE + 1):
                band[...] = band @ matrix
            return _Mapped(chosen, matrix, features)
        grids = fit_grids(self.kernel, self.sets)
        mapping = landmark_map(grids, self.sets, rows[chosen], self._n_threads)
        features, hashes = mapping.on_cluster(self.sets, rows, self.client, self.progress)
        return _Mapped(chosen, mapping.matrix, features, (grids, mapping.columns.parts, hashes))

    def _signed_in_gram(self, rows: np.ndarray) -> tuple:
        gram = self.sets
        return gram.grids, regroup(gram.signatures().of_rows(rows)), gram.hashes[self.outcome.rows]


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
