"""From Grams or sets to machines: the choice of a kernel, of C and of the probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dpmk.checks import checked_seed, positive_number
from dpmk.cluster.settings import local_threads
from dpmk.columns import encode, with_blanks
from dpmk.errors import InputError
from dpmk.evaluate.given_matrix import GivenMatrix
from dpmk.evaluate.svm import sources
from dpmk.evaluate.svm.binned import BinnedKernel
from dpmk.evaluate.svm.candidates import binnings, candidates
from dpmk.evaluate.svm.choosing import CLEARLY, Choice, choose_kernel
from dpmk.evaluate.svm.exact import KernelLearner
from dpmk.evaluate.svm.kernels import SAMPLE_SETS, Kernel, mean_kernels
from dpmk.evaluate.svm.linear import LinearLearner
from dpmk.evaluate.svm.machines import ClassWeight, Learner, Machine, Refitting, Tuning, weights_of
from dpmk.evaluate.svm.memory import require_memory
from dpmk.evaluate.svm.model import Model
from dpmk.evaluate.svm.nystrom import DEFAULT_LANDMARKS, choose_landmarks
from dpmk.evaluate.svm.outcome import Outcome, outcome_of
from dpmk.evaluate.svm.reading import Reader
from dpmk.ingest.listing import Listing
from dpmk.labels.joining import Labels, labels_for
from dpmk.progress import Progress, as_progress, silent
from dpmk.pyramid.fitting import fit_grids
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.sets import Sets, SetsInMemory
from dpmk.threads import one_blas_thread

if TYPE_CHECKING:  # this loads Dask, which validation on a Gram does not need
    from dpmk.cluster.connect import ClientLike

_BYTES_PER_SCORE = 64  # with its goals, weights, probability and copies
_MOST_SCORES_TUNED = 20_000


class Trained(NamedTuple):
    learner: Learner
    machine: Machine
    tuning: Tuning


@dataclass(eq=False)
class Training:
    """Labelled sets to learn from. `train_svm` describes the options.

    `labelled` is known at once. `outcome` is the same with copies in one group, for which the
    sets must be read.
    """

    source: Any
    labels: Labels = None
    groups: Any = None
    _: KW_ONLY
    task: str | None = None
    C: float | None = None
    class_weight: ClassWeight = None
    landmarks: int | None = None
    kernel: Any = None
    max_features: int | None = None
    client: "ClientLike" = None
    metric: Any = None
    seed: int = 0
    progress: Progress = silent

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Training":
        """From those of a function's arguments that are its fields."""
        own = {
            field.name: arguments[field.name] for field in fields(cls) if field.name in arguments
        }
        own["progress"] = as_progress(own["progress"])
        return cls(**own)

    def __post_init__(self) -> None:
        self.C = None if self.C is None else positive_number(self.C, "C")
        self.seed = checked_seed(self.seed)
        self._n_threads = local_threads(self.client)
        self._opened = opened = sources.open_source(self.source, self.metric, self.progress)
        self.sets: Any = opened if isinstance(opened, Sets) else opened[0].stored
        self._check_options()
        self.described: Any = self.sets
        """Has the sets' `ids`, `labels`, `groups` and `extraction`."""
        if isinstance(self.sets, SetsInMemory):
            self.described = Listing.of(self.sets)
        seen = np.zeros(len(self.sets), bool) if isinstance(opened, Sets) else opened[0].seen
        labelling = labels_for(self.described, self.labels, self.groups)
        self.labelled = outcome_of(labelling, seen, self.task)
        n_classes = len(weights_of(self.labelled, self.class_weight))  # refuses bad weights early
        require_memory(
            _BYTES_PER_SCORE * len(self.labelled) * n_classes,
            f"Scoring {len(self.labelled):,} sets in {n_classes:,} classes",
            "Use fewer classes, or the nearest neighbours from an index.",
        )
        self.only: np.ndarray | None = None
        """If set before any training, no other set has a say in the grids or the model."""
        self._latest: Learner | None = None

    def _check_options(self) -> None:
        is_gram = self.sets is not self._opened
        if is_gram and (self.kernel is not None or self.max_features is not None):
            raise InputError(f"{self.sets.location} has its kernel. Drop the kernel's options.")
        if self.kernel is not None and self.max_features is not None:
            raise InputError("Give `max_features` to the kernel itself.")
        if not is_gram and self.metric is not None:
            raise InputError("A metric needs a Gram. Give one, with `landmarks` if it is large.")

    @property
    def chooses_kernel(self) -> bool:
        """Whether the candidates are dpmk's own."""
        return isinstance(self._opened, Sets) and self.kernel is None

    @cached_property
    def outcome(self) -> Outcome:
        return self.labelled.with_copies(self._prepared.fingerprints)

    @property
    def has_baseline(self) -> bool:
        return self._prepared.means is not None

    def fit(self, train: np.ndarray) -> Trained:
        """A machine for some of the labelled sets, chosen and tuned on their labels alone."""
        kernel, *others = kernels = self._prepared.kernels
        if others:
            kernel = self._choose(kernels, train, CLEARLY if self.chooses_kernel else 0).kernel
        learner = self._learner(kernel)
        with one_blas_thread():
            tuning = learner.tune(train, self.seed, self.C)
            return Trained(learner, next(learner.fit(train, [tuning.cost])), tuning)

    def baseline_scores(self, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        """Those of the same kind of machine, on an RBF kernel of the sets' means."""
        choice = self._choose(self._mean_kernels, train, margin=0)
        learner = self._learner(choice.kernel)
        with one_blas_thread():
            if len(train) * max(len(learner.class_weights), 1) <= _MOST_SCORES_TUNED:
                cost = learner.tune(train, self.seed).cost
            else:  # the C that matches the best ridge's penalty, which spares most of the time
                cost = 1 / (2 * choice.penalty * max(learner.spread, 1e-3))
            return learner.scores(next(learner.fit(train, [cost])), test)

    def _choose(self, kernels: Sequence[Kernel], train: np.ndarray, margin: float) -> Choice:
        sets = self.outcome, self._sample, train
        with one_blas_thread():
            return choose_kernel(kernels, *sets, self.seed, self._n_threads, margin)

    def model(self) -> Model:
        """Trained on all the labelled sets."""
        self.check_can_make_model()
        outcome, train = self.outcome, self._usable
        self.progress("model", 0, 1)
        learner, machine, (cost, calibration) = self.fit(train)
        learner = machine.learner or learner
        coefficients, intercepts, basis, _ = learner.on_kernel_values(machine)
        assert basis is not None
        grids, support = learner.kernel.support(basis)
        self.progress("model", 1, 1)
        groups = None if outcome.group_names is None else with_blanks(outcome.group_names[train])
        return Model(
            C=cost,
            landmarks=self.landmark_sets is not None,
            chosen=learner.kernel.name,
            grids=grids,
            classes=outcome.classes,
            support=support,
            support_ids=self.described.ids[outcome.rows[basis]],
            coefficients=coefficients,
            intercepts=intercepts,
            calibration=calibration and np.append(calibration.slope, calibration.offsets),
            training_hashes=self._prepared.fingerprints[train],
            training_groups=None if groups is None else encode(groups)[0],
            extraction=self.described.extraction,
        )

    def check_can_make_model(self) -> None:
        if isinstance(self.sets, GivenMatrix):
            raise InputError(
                "A plain matrix can be validated, but a model of it could not score new sets. Give "
                "the sets, or a Gram from `compute_gram`."
            )
        if self.metric is not None:
            raise InputError(
                "A model cannot hold a learned metric. Only validate, or drop `metric`."
            )

    @cached_property
    def landmark_sets(self) -> np.ndarray | None:
        """None where the machines are exact."""
        if self.landmarks is None:
            if not isinstance(self._opened, Sets):
                return None
            if sources.fits_exactly(self._grids, self._opened.sizes[self.labelled.rows]):
                return None
        wanted = DEFAULT_LANDMARKS if self.landmarks is None else self.landmarks
        rng = np.random.default_rng([self.seed, 4])
        return self._usable[choose_landmarks(len(self._usable), wanted, rng)]

    @property
    def _usable(self) -> np.ndarray:
        return np.arange(len(self.labelled)) if self.only is None else self.only

    @cached_property
    def _sample(self) -> np.ndarray:
        rng = np.random.default_rng([self.seed, 6])
        return sources.choosing_sample(self.labelled, self._usable, rng)

    @cached_property
    def _grids(self) -> list[Grids]:
        among = None if self.only is None else self.labelled.rows[self.only]
        if self.chooses_kernel:
            fit = partial(fit_grids, sets=self.sets, among=among, n_threads=self._n_threads)
            return binnings(self.sets, self.labelled, fit, self.seed, self.max_features)
        return [fit_grids(self.kernel, self.sets, among, self._n_threads)]

    @cached_property
    def _prepared(self) -> sources.Prepared:
        if not isinstance(self._opened, Sets):
            return sources.from_grams(self._opened, self.labelled.rows)
        held = np.arange(len(self.labelled)) if self.landmark_sets is None else self.landmark_sets
        held = np.union1d(held, self._sample) if self.chooses_kernel else held
        reader = Reader(self._opened, self.client, self._n_threads, self.progress)
        counts, summaries = sources.read_once(reader, self._grids, self.labelled.rows, held)
        every = list(zip(self._grids, counts, strict=True))
        kernels: list[Kernel] = [BinnedKernel(self._grids[0].parameters.kind, *every[0])]
        if self.chooses_kernel:
            kernels = list(candidates(every, self.labelled, self._sample))
        return sources.Prepared(kernels, *summaries)

    @cached_property
    def _mean_kernels(self) -> Sequence[Kernel]:
        assert self._prepared.means is not None
        spread_out = self._usable[:: len(self._usable) // SAMPLE_SETS + 1]
        return mean_kernels(self._prepared.means, spread_out)

    def _learner(self, kernel: Kernel) -> Learner:
        """Only the latest is kept, since each may fill much of the memory."""
        if kernel.USES_LABELS:
            self._latest = None
            return Refitting(kernel, self._new_learner, self.outcome, self.class_weight)
        if self._latest is None or self._latest.kernel is not kernel:
            self._latest = None
            self._latest = self._new_learner(kernel)
        return self._latest

    def _new_learner(self, kernel: Kernel) -> Learner:
        options = self.outcome, self.class_weight, self._n_threads
        if self.landmark_sets is None:
            return KernelLearner(kernel, *options)
        return LinearLearner(kernel, self.landmark_sets, *options)
