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
from dpmk.pyramid.sets import Sets
from dpmk.pyramid.signing.counting import count_bins
from dpmk.pyramid.signing.merging import select
from dpmk.pyramid.signing.partitions import partition
from dpmk.pyramid.signing.signatures import MAX_PARTITION_SETS, Signatures
from dpmk.pyramid.signing.weighing import weigh

RUNS_FOR_STATISTICS = 96  # columns' spreads and bins' rarities need more sets than a scale does
FEATURES_FOR_RARITY = 256  # of a set; large ones would hold every bin, and make none rare
POOLED_SPREAD = 1 / 4  # how much the pooled part varies between pairs, beside the pyramids
MOST_POOLED_SHARE = 0.5
_LEAST_RARITY = 0.5
_LEAST_TOTAL, _TOTAL_PER_FEATURE = 256, 3
_STEPS_PER_FEATURE, _FEWEST_STEPS_PER_SET, _MOST_STEPS_PER_SET = 64, 2**14, 2**20


def fit_grids(kernel: Any, sets: Sets, among: np.ndarray | None = None) -> Grids:
    """Choose grids from a seeded sample of the sets, or keep given ones. Both must suit them.

    With `among`, only the sets at those ascending positions have a say.
    """
    request = request_of(kernel)
    if not len(sets):
        raise InputError("There are no sets to fit.")
    grids = request if isinstance(request, Grids) else _fit(request, sets, among)
    grids.check_sets(sets)
    return grids


def _fit(parameters: KernelParameters, sets: Sets, among: np.ndarray | None) -> Grids:
    if not sets.dimension:
        raise InputError("There are no features from which to choose the grids.")
    kind = KINDS[type(parameters)]
    size = kind.SAMPLE_SIZE
    if parameters.standardize or parameters.rarity or parameters.pooling:
        size = size._replace(n_runs=max(size.n_runs, RUNS_FOR_STATISTICS))
    sample = draw_sample(sets, parameters.seed, parameters.max_features, size, among)
    preparation = Preparation.fit(parameters, sample.features)
    extras = extras_of(sample.features)
    features, positions = preparation.apply(np.asarray(sample.features)), extras.get("positions")
    places = None if positions is None else places_of(positions, sample.sizes)
    sample = Sample(with_extras(features, positions=places), sample.sizes)
    grids = kind.fit(
        parameters, preparation, sample if kind.USES_POSITIONS else Sample(features, sample.sizes)
    )
    sizes = grids.capped_sizes(sets.sizes if among is None else sets.sizes[among])
    large_size = float(np.quantile(sizes[sizes > 0], 0.9, method="higher")) if sizes.any() else 1.0
    if "weights" in extras:
        grids = replace(grids, weight_step=_weight_step(extras["weights"], large_size))
    if parameters.mass != COUNT or parameters.rarity or parameters.pooling:
        grids = _with_masses_and_pooling(grids, sample, large_size)
    return grids


def _weight_step(weights: np.ndarray, large_size: float) -> float:
    """A power of two, so that whole weights, halves and quarters stay exact in most sets."""
    usual = float((weights / len(weights)).sum()) or 1.0
    n_steps = min(max(_STEPS_PER_FEATURE * large_size, _FEWEST_STEPS_PER_SET), _MOST_STEPS_PER_SET)
    step = usual * large_size / n_steps
    return math.ldexp(0.5, math.frexp(step)[1])


def _with_masses_and_pooling(grids: Grids, sample: Sample, large_size: float) -> Grids:
    parameters, rng = grids.parameters, np.random.default_rng([grids.parameters.seed, 5])
    thinned = sample.thinned(FEATURES_FOR_RARITY, rng)
    counted = _count(grids, thinned) if parameters.rarity or parameters.pooling == "auto" else []
    if parameters.mass != COUNT or parameters.rarity:
        total = min(max(_TOTAL_PER_FEATURE * large_size, _LEAST_TOTAL), grids.most_mass // 2)
        has_one_total = parameters.mass in (SHARE, ROOT)
        scale = float(total if has_one_total else UNITS)
        rarities = _rarities(counted if parameters.rarity else [], parameters.rarity)
        grids = replace(grids, masses=Masses(scale, *rarities, has_one_total))
    if parameters.pooling:
        pooling, reliability = Pooling.fit(sample, rng)
        share = parameters.pooling
        if isinstance(share, str):
            share = _pooled_share(grids, pooling, reliability, thinned, counted)
        grids = replace(grids, pooling=replace(pooling, share=share))
    return grids


def _count(grids: Grids, sample: Sample) -> list[Signatures]:
    """Wild values have no bin in uniform grids, and signing will name them."""
    parts, offsets = [], offsets_of(sample.sizes)
    for part in partition(sample.sizes, grids):
        keys, bad_row = grids.bin_keys(sample.features[offsets[part.start] : offsets[part.stop]])
        if bad_row < 0:
            parts.append(count_bins(keys, sample.sizes[part.start : part.stop]))
    return parts


def _rarities(parts: list[Signatures], power: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The bins that several sets hold, their weights, and that of any other. A usual one is 1."""
    if not parts or not sum(len(part.keys) for part in parts):
        return np.empty(0, np.uint64), np.empty(0, np.float32), 1.0
    keys, bins = np.unique(np.concatenate([part.keys for part in parts]), return_inverse=True)
    holders = np.bincount(bins, np.concatenate([part.holders for part in parts])).astype(np.int64)
    n_sets = sum(len(part.sizes) for part in parts)
    by_holders = np.array(
        [(math.log(n_sets / max(count, 1)) + _LEAST_RARITY) ** power for count in range(n_sets + 1)]
    )
    by_holders /= np.average(by_holders[holders], weights=holders)
    by_holders = np.array(list(map(round_to_8_bits, by_holders)), np.float32)
    return keys[holders > 1], by_holders[holders[holders > 1]], float(by_holders[1])


def _pooled_share(
    grids: Grids, pooling: Pooling, reliability: float, sample: Sample, counted: list[Signatures]
) -> float:
    """Such that the pooled part sways a ranking less than the pyramids do."""
    n_sets = sum(len(part.sizes) for part in counted)
    if n_sets < 3:
        return 1 / 16
    chosen = np.unique(np.linspace(0, n_sets - 1, MAX_PARTITION_SETS // 2).astype(int))
    pairs, plain = np.triu_indices(len(chosen), 1), replace(grids, weight_step=None)
    moments = pooling.moments(
        sample.features, sample.sizes, np.ones(len(sample.features), np.int64)
    )
    (part,), moments = select(counted, chosen), moments[chosen]
    of_pyramids = Columns(plain, [weigh(plain, part, moments)]).gram()[pairs].std()
    vectors = pooling.vectors(moments).astype(np.float64)
    of_pooling = (vectors @ vectors.T)[pairs].std() / (2 * LENGTH**2)
    odds = POOLED_SPREAD * reliability**0.5 * of_pyramids / of_pooling if of_pooling else 0.0
    return round_to_8_bits(min(odds / (1 + odds), MOST_POOLED_SHARE))
