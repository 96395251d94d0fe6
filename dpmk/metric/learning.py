"""Learning a metric from a Gram matrix, with labels or with pairs."""

import logging
import os
import re
from collections.abc import Container
from itertools import zip_longest
from typing import Any

import numpy as np

from dpmk.checks import whole_number
from dpmk.columns import are_positions, as_text, encode
from dpmk.errors import InputError
from dpmk.labels.copies import whole_groups
from dpmk.labels.joining import Labels, labels_for
from dpmk.labels.tables import naming_table, read_rows
from dpmk.metric.applying import Metric, apply_metric
from dpmk.metric.itml import Pairs
from dpmk.metric.linear_map import LinearMap
from dpmk.metric.spaces import KernelSpace
from dpmk.metric.supervision import ByLabels, ByPairs, Supervision, checked_pairs, shares
from dpmk.metric.validation import Learned, Trainer
from dpmk.progress import ProgressLike, as_progress
from dpmk.pyramid.signing.by_set import regroup
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.metric import MetricRecord
from dpmk.storage.publishing.publication import check_place, publishing
from dpmk.storage.results.gram import Gram, up_to_date_gram

log = logging.getLogger(__name__)

MAX_BASIS = 8192
_MOST_HELD_OUT_SCORED = 2000
_VERDICT_NAME = re.compile("^similar|same|match|label")
_VERDICTS = {
    **dict.fromkeys(("1", "true", "yes", "similar", "same"), True),
    **dict.fromkeys(("0", "-1", "false", "no", "dissimilar", "different"), False),
}


def learn_metric(
    gram: "PathLike | Gram",
    out: PathLike,
    labels: Labels = None,
    *,
    pairs: Any = None,
    holdout: float = 0.0,
    max_basis: int = 2048,
    bounds: tuple[float, float] | None = None,
    slack: float | None = None,
    n_constraints: int | None = None,
    validate: bool = True,
    seed: int = 0,
    overwrite: bool = False,
    progress: ProgressLike = True,
) -> Metric:
    """Learn from labels or pairs which differences matter, and save that as a `Metric`.

    The method is ITML in the kernel's space. The parameters that are not listed here are those of
    `dpmk.ITML`.

    Parameters
    ----------
    gram
        A square, normalised Gram, or its path.
    out
        Where to save the metric.
    labels
        One for each set, a mapping from ids, or a table (a path or a `LabelTable`). By default
        the stored ones.
    pairs
        In place of labels, a table or rows of (id, id, is_similar).
    holdout
        The share of each class whose labels are left for testing.
    max_basis
        Learn from at most this many sets.
    overwrite
        Replace an earlier metric.
    progress
        Whether to show progress bars, or a function to report to.
    """
    gram, out, progress = up_to_date_gram(gram), Location.of(out), as_progress(progress)
    trainer = Trainer(bounds, slack, n_constraints, validate, seed)
    max_basis = whole_number(max_basis, "The size of the basis", 2, MAX_BASIS)
    _check_job(gram, out, holdout, overwrite)
    labelling, hashes = labels_for(gram, labels), gram.hashes
    known = _supervision(gram, *labelling, pairs)
    is_held = shares(known.strata(), known.groups, trainer.rng) < holdout
    usable = np.flatnonzero(~is_held & (hashes != 0))  # an empty set has no place in the span
    basis = usable[known.among(usable).members(max_basis, trainer.rng)]
    learned = trainer.train(KernelSpace(gram.to_numpy(basis, basis)), known.among(basis), progress)
    linear_map = learned.model or LinearMap(np.empty((len(basis), 0)), np.empty(0), np.empty(0))
    is_seen = np.isin(known.groups, known.groups[basis])
    values = {**linear_map._asdict(), "basis_hashes": hashes[basis]}
    values |= _names_of_seen(gram, labelling.groups, is_seen)
    facts = _facts(gram, known, learned, len(basis), int(is_seen.sum()))
    signatures = regroup(gram.signatures().of_rows(basis))
    metric = Metric(MetricRecord(gram.grids, signatures, values, facts), out)
    if is_held.any():
        facts |= _score_held_out(gram, metric, known, is_held, basis, trainer.rng)
    with publishing(out, "metric", overwrite=overwrite) as publication:
        metric.record.add_to(publication)
        publication.commit(metric=facts, extraction=gram.extraction)
    return metric


def _check_job(gram: Gram, out: Location, holdout: float, overwrite: bool) -> None:
    if not gram.is_square or not gram.plan.parameters["normalize"]:
        raise InputError(
            f"A metric needs a square, normalised matrix, and {gram.location} is not. "
            "Compute one with neither `against` nor `normalize=False`."
        )
    if not 0 <= holdout < 1:
        raise InputError(f"The share to hold out must be at least 0 and below 1, not {holdout}.")
    check_place(out, "metric", overwrite=overwrite, inputs=[gram.location])


def _supervision(
    gram: Gram, labels: np.ndarray | None, groups: np.ndarray | None, pairs: Any
) -> Supervision:
    codes = whole_groups(groups, gram.fingerprints)
    if pairs is not None:
        return ByPairs(_read_pairs(pairs, gram), codes)
    if labels is None:
        raise InputError(f"{gram.location} has no labels. Give them with `labels`, or use `pairs`.")
    classes = encode(labels)[1][0]
    counts = np.bincount(classes[classes >= 0])
    if len(counts) < 2 or counts.max() < 2:
        raise InputError(
            "A metric needs two or more classes, and two labelled sets in one of them."
        )
    return ByLabels(classes, codes)


def _verdict_of(cell: str) -> bool | None:
    return _VERDICTS.get(re.sub(r"[.,]0*$", "", cell.lower()))


def _pair_columns(rows: list[list[str]], ids: Container[str]) -> list[list[str]]:
    """Each row as two ids and a verdict, wherever those columns stand, and less any header."""
    columns = list(zip_longest(*rows, fillvalue=""))
    # A header is known by naming no set, since its last cell may well be "similar".
    first = int(bool(rows) and not any(cell in ids for cell in rows[0]))
    are_verdicts = [
        np.mean([_verdict_of(c) is not None for c in own[first:]] or 0) for own in columns
    ]
    are_ids = [np.mean([cell in ids for cell in own[first:]] or 0) for own in columns]
    verdicts = [place for place, share in enumerate(are_verdicts) if share > 0.5]
    named = [n for n in verdicts if first and _VERDICT_NAME.search(columns[n][0].lower())]
    for verdict in named or verdicts[::-1]:
        others = [
            n for n, share in enumerate(are_ids) if share > 0.5 and n != verdict and columns[n][0]
        ]
        is_clear = len(named or [n for n in verdicts if n not in others]) == 1
        if len(others) == 2 and is_clear:
            return [
                list(row)
                for row in zip(*(columns[n][first:] for n in (*others, verdict)), strict=True)
            ]
    return rows[first:]


def _read_pairs(source: Any, gram: Gram) -> Pairs:
    places = {as_text(set_id): place for place, set_id in enumerate(gram.ids.tolist())}
    name, rows = "`pairs`", source
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        with naming_table(name):
            rows = read_rows(name)
        rows = _pair_columns(rows, places)
    kinds: dict[bool, list] = {True: [], False: []}
    for row in rows:
        *ids, verdict = map(as_text, row)
        if len(ids) != 2 or (is_similar := _verdict_of(verdict)) is None:
            raise InputError(
                f"Each row of {name} needs two ids, then 1 for similar or 0 for dissimilar, "
                f"unlike {[*ids, verdict]}."
            )
        if unknown := [set_id for set_id in ids if set_id not in places]:
            raise InputError(f"{name} names {unknown[0]!r}, which is no set of {gram.location}.")
        kinds[is_similar].append([places[set_id] for set_id in ids])
    return checked_pairs(kinds[True], kinds[False], len(gram))


def _names_of_seen(gram: Gram, groups: np.ndarray | None, is_seen: np.ndarray) -> dict[str, Any]:
    names = {"seen_hashes": gram.fingerprints[is_seen]}
    if not are_positions(gram.ids):
        names["seen_ids"] = gram.ids[is_seen]
    if groups is not None:
        names["seen_groups"] = np.unique(groups[is_seen])
    return names


def _facts(
    gram: Gram, known: Supervision, learned: Learned, n_basis: int, n_seen: int
) -> dict[str, Any]:
    setting = learned.setting
    if setting is None:
        reason = "There was too little to validate a metric on"
        if learned.score_before is not None:
            reason = "No metric validated better than the plain kernel"
        log.warning(
            f"{reason}, so this one changes nothing. `validate=False` keeps one regardless."
        )
    return {
        "gram": str(gram.location),
        "extraction": gram.extraction,
        "n_basis": n_basis,
        "n_seen": n_seen,
        "learned": setting is not None,
        "bounds": setting and list(setting.bounds),
        "slack": setting and setting.slack,
        "measure": known.MEASURE,
        "validation_before": learned.score_before,
        "validation_after": learned.score_after,
    }


def _score_held_out(
    gram: Gram,
    metric: Metric,
    known: Supervision,
    is_held: np.ndarray,
    basis: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Held-out sets as queries against the basis, or with pairs against all their partners."""
    learned = apply_metric(gram, metric)
    held = np.flatnonzero(is_held & ~learned.seen & (known.strata() >= 0))
    queries = np.sort(rng.permutation(held)[:_MOST_HELD_OUT_SCORED])
    points = np.arange(len(gram)) if isinstance(known, ByPairs) else np.union1d(basis, queries)
    judge, places = known.among(points), np.searchsorted(points, queries)
    if isinstance(judge, ByLabels):  # as one group, the queries cannot be each other's neighbours
        judge.groups[places] = -1
    totals = [judge.judge(places, side.to_numpy(queries, points)) for side in (gram, learned)]
    before, after = (float(total[1] / total[0]) if total[0] else None for total in totals)
    return {"n_held_out": len(held), "held_out_before": before, "held_out_after": after}
