"""From a user's choice of kernel to fitted grids: the bins first, then what they are worth."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.errors import InputError
from dpmk.pyramid.feature_set import extras_of, with_extras
from dpmk.pyramid.grids.base import Grids
from dpmk.pyramid.grids.kinds import KINDS, request_of
from dpmk.pyramid.grids.masses import COUNT, ROOT, SHARE, UNITS, Masses
from dpmk.pyramid.grids.parameters import KernelParameters
from dpmk.pyramid.grids.pooling import LENGTH, Pooling
from dpmk.pyramid.grids.preparation import Preparation, places_of
from dpmk.pyramid.grids.sample import Sample, draw_sample
from dpmk.pyramid.grids.scale import round_to_8_bits
from dpmk.pyramid.matching.matrix import Columns
from dpmk.pyramid.matching.panels import join_bins
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.counting import count_bins
from dpmk.pyramid.signing.partitions import shares_of
from dpmk.pyramid.signing.signatures import Signatures
from dpmk.pyramid.signing.weighing import weigh
from dpmk.threads import map_on_threads

RUNS_FOR_STATISTICS = 96  # columns' spreads and bins' rarities need more sets than a scale does
FEATURES_FOR_RARITY = 256  # of a set; large ones would hold every bin, and make none rare
POOLED_SPREAD = 1 / 4  # how much the pooled part varies between pairs, beside the pyramids
MOST_POOLED_SHARE = 0.5
_LEAST_RARITY = 0.5
_FEATURES_COUNTED = 2**16  # more made rarities no better
_FEATURES_PAIRED, _SETS_PAIRED = 2**14, 256
_LEAST_TOTAL, _TOTAL_PER_FEATURE = 256, 3
_STEPS_PER_FEATURE, _FEWEST_STEPS_PER_SET, _MOST_STEPS_PER_SET = 64, 2**14, 2**20


def fit_grids(
    kernel: Any, sets: Sets, among: np.ndarray | None = None, n_threads: int = 1
) -> Grids:
    """Choose grids from a seeded sample of the sets, or keep given ones. Both must suit them.

    With `among`, only the sets at those ascending positions have a say.
    """
    request = request_of(kernel)
    if not len(sets):
        raise InputError("There are no sets to fit.")
    grids = request if isinstance(request, Grids) else _fit(request, sets, among, n_threads)
    grids.check_sets(sets)
    return grids


def _fit(
    parameters: KernelParameters, sets: Sets, among: np.ndarray | None, n_threads: int
) -> Grids:
    if not sets.dimension:
        raise InputError("There are no features from which to choose the grids.")
    kind = KINDS[type(parameters)]
    size = kind.SAMPLE_SIZE
    if parameters.standardize or parameters.rarity or parameters.pooling:
        size = size._replace(n_runs=max(size.n_runs, RUNS_FOR_STATISTICS))
    sample = draw_sample(sets, parameters.seed, parameters.max_features, size, among, n_threads)
    preparation = Preparation.fit(parameters, sample.features)
    extras = extras_of(sample.features)
    features, positions = preparation.apply(np.asarray(sample.features)), extras.get("positions")
    places = None if positions is None else places_of(positions, sample.sizes)
    sample = Sample(with_extras(features, positions=places), sample.sizes)
    shown = sample if kind.USES_POSITIONS else Sample(features, sample.sizes)
    grids = kind.fit(parameters, preparation, shown, n_threads)
    sizes = grids.capped_sizes(sets.sizes if among is None else sets.sizes[among])
    large_size = float(np.quantile(sizes[sizes > 0], 0.9, method="higher")) if sizes.any() else 1.0
    if "weights" in extras:
        grids = replace(grids, weight_step=_weight_step(extras["weights"], large_size))
    if parameters.mass != COUNT or parameters.rarity or parameters.pooling:
        grids = _with_masses_and_pooling(grids, sample, large_size, n_threads)
    return grids


def _weight_step(weights: np.ndarray, large_size: float) -> float:
    """A power of two, so that whole weights, halves and quarters stay exact in most sets."""
    usual = float((weights / len(weights)).sum()) or 1.0
    n_steps = min(max(_STEPS_PER_FEATURE * large_size, _FEWEST_STEPS_PER_SET), _MOST_STEPS_PER_SET)
    step = usual * large_size / n_steps
    return math.ldexp(0.5, math.frexp(step)[1])


def _with_masses_and_pooling(
    grids: Grids, sample: Sample, large_size: float, n_threads: int
) -> Grids:
    parameters, rng = grids.parameters, np.random.default_rng([grids.parameters.seed, 5])
    usual_size = np.minimum(sample.sizes, FEATURES_FOR_RARITY).sum() / max(len(sample.sizes), 1)
    sample = sample.spread_out(int(_FEATURES_COUNTED / max(usual_size, 1)))
    thinned = sample.thinned(FEATURES_FOR_RARITY, rng)
    counted = _count(grids, thinned, n_threads) if parameters.rarity else []
    if parameters.mass != COUNT or parameters.rarity:
        total = min(max(_TOTAL_PER_FEATURE * large_size, _LEAST_TOTAL), grids.most_mass // 2)
        has_one_total = parameters.mass in (SHARE, ROOT)
        scale = float(total if has_one_total else UNITS)
        rarities = _rarities(counted, parameters.rarity)
        grids = replace(grids, masses=Masses(scale, *rarities, has_one_total))
    if parameters.pooling:
        pooling, reliability = Pooling.fit(sample, *grids.column_scaling(sample, rng), rng)
        share = parameters.pooling
        if isinstance(share, str):
            few = thinned.spread_out(min(int(_FEATURES_PAIRED / max(usual_size, 1)), _SETS_PAIRED))
            share = _pooled_share(grids, pooling, reliability, few)
        grids = replace(grids, pooling=replace(pooling, share=share))
    return grids


def _count(grids: Grids, sample: Sample, n_threads: int) -> list[Signatures]:
    """Wild values have no bin in uniform grids, and signing will name them."""

    def count(part: range) -> Signatures | None:
        keys, bad_row = grids.bin_keys(sample.features[offsets[part.start] : offsets[part.stop]])
        return None if bad_row >= 0 else count_bins(keys, sample.sizes[part.start : part.stop])

    offsets, parts = offsets_of(sample.sizes), shares_of(sample.sizes, grids, n_threads)
    return list(filter(None, map_on_threads(count, parts, n_threads)))


def _rarities(parts: list[Signatures], power: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The bins that several sets hold, their weights, and that of any other. A usual one is 1."""
    if not parts or not sum(len(part.keys) for part in parts):
        return np.empty(0, np.uint64), np.empty(0, np.float32), 1.0
    *_, keys, numbers = join_bins(parts)
    bins = np.concatenate(numbers)
    holders = np.bincount(bins, np.concatenate([part.holders for part in parts])).astype(np.int64)
    n_sets = sum(len(part.sizes) for part in parts)
    by_holders = np.array(
        [(math.log(n_sets / max(count, 1)) + _LEAST_RARITY) ** power for count in range(n_sets + 1)]
    )
    n_entries = np.bincount(holders, minlength=n_sets + 1) * np.arange(n_sets + 1)
    by_holders /= np.average(by_holders, weights=n_entries)
    by_holders = np.array(list(map(round_to_8_bits, by_holders)), np.float32)
    shared = np.flatnonzero(holders > 1)
    shared = shared[keys[shared].argsort()]
    return keys[shared], by_holders[holders[shared]], float(by_holders[1])


def _pooled_share(grids: Grids, pooling: Pooling, reliability: float, sample: Sample) -> float:
    """Such that the pooled part sways a ranking less than the pyramids do."""
    counted, plain = _count(grids, sample, 1), replace(grids, weight_step=None)
    if (n_sets := sum(len(part.sizes) for part in counted)) < max(len(sample.sizes), 3):
        return 1 / 16
    pairs, ones = np.triu_indices(n_sets, 1), np.ones(len(sample.features), np.int64)
    parts = [weigh(plain, part, np.empty((len(part.sizes), 0))) for part in counted]
    of_pyramids = Columns(plain, parts).gram()[pairs].std()
    vectors = pooling.vectors(pooling.moments(sample.features, sample.sizes, ones)).astype(float)
    of_pooling = (vectors @ vectors.T)[pairs].std() / (2 * LENGTH**2)
    odds = POOLED_SPREAD * reliability**0.5 * of_pyramids / of_pooling if of_pooling else 0.0
    return round_to_8_bits(min(odds / (1 + odds), MOST_POOLED_SHARE))
