"""Explaining a model's decisions for stored sets or files, as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.cluster.pieces import Piece
from dpmk.cluster.settings import local_threads
from dpmk.columns import NO_CODE, as_column, encode
from dpmk.errors import InputError
from dpmk.evaluate.spreadsheet import check_destination, write_csv
from dpmk.evaluate.svm.explainer import Decision, Explainer
from dpmk.evaluate.svm.measures import decide
from dpmk.evaluate.svm.model import Model, open_model
from dpmk.evaluate.svm.reading import Reader
from dpmk.ingest.listing import Listing
from dpmk.progress import Progress, silent
from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.sets import Sets, read_finite
from dpmk.storage.files.location import PathLike

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike

_FEW_SETS = 16  # which are quicker to explain here than a cluster is to start


@dataclass(frozen=True, eq=False)
class Explanation:
    """One set's `decision` is the `intercept` plus its features' `shares`.

    A positive share speaks for the class `towards` or, if that is None, for a larger quantity.
    """

    id: Any
    predicted: Any
    towards: Any
    decision: float
    intercept: float
    shares: np.ndarray = field(repr=False)
    positions: np.ndarray | None = field(repr=False)
    listing: Listing = field(repr=False)  # of this set alone

    def highest(self, count: int) -> np.ndarray:
        """The rows with the highest shares, highest first."""
        return np.argsort(-self.shares, kind="stable")[:count]


class Explanations(list[Explanation]):
    def to_csv(self, path: "PathLike | None" = None) -> None:
        """Write a row for each feature to a file, or to standard output."""
        check_destination(path, *(one.listing for one in self[:1]))
        n_axes = max(
            (one.positions.shape[1] for one in self if one.positions is not None), default=0
        )
        has_classes = any(one.towards is not None for one in self)
        header = ["id", "row", *"xyz"[:n_axes], *["towards"] * has_classes, "share"]

        def rows() -> Iterator[tuple[Any, ...]]:
            for one in self:
                places = [] if one.positions is None else one.positions.T.tolist()
                cells = range(len(one.shares)), *places, *[repeat(one.towards)] * has_classes
                yield from zip(repeat(one.id), *cells, one.shares.tolist())

        write_csv(path, header, rows())


def explain(
    model: "PathLike | Model",
    sets: Any,
    ids: Sequence[Any] | None = None,
    client: "ClientLike" = None,
    *,
    towards: Any = None,
    progress: Progress = silent,
) -> Explanations:
    """Each feature's share of the decision, for a store's sets, files or arrays.

    `ids` chooses some of the sets. The shares speak for the class `towards`. By default that is the
    second of two classes, as in `decision_function`, and otherwise the predicted one.
    """
    model = open_model(model)
    wanted = _class_number(model, towards)
    sets = model.open_sets(sets, progress, with_positions=True)
    model.grids.check_sets(sets)
    listing, rows = Listing.of(sets), np.arange(len(sets))
    if ids is not None:
        chosen = [ids] if isinstance(ids, str) or not np.iterable(ids) else ids
        rows = np.array(list(map(listing.position_of, chosen)), np.int64)
    work, found = _Work(model.explainer, model.intercepts, wanted, np.unique(rows)), {}
    if len(work.rows) <= _FEW_SETS:
        for row in work.rows.tolist():
            found[row] = work.of_set(sets, row, read_finite(sets, row, row + 1))
    else:
        reader = Reader(sets, client, local_threads(client), progress)
        for _, _, some in reader.each_partition(model.grids, work.rows, work, "sets"):
            found |= some
    return Explanations(
        _described(model, wanted, listing.take([row]), *found[row]) for row in rows.tolist()
    )


@dataclass(frozen=True)
class _Work:
    explainer: Explainer
    intercepts: np.ndarray
    wanted: int | None
    rows: np.ndarray

    def __call__(self, piece: Piece) -> dict[int, tuple]:
        first, sets = piece.sets.start, piece.store
        edges = offsets_of(sets.sizes[first : piece.sets.stop])
        own = self.rows[slice(*self.rows.searchsorted([first, piece.sets.stop]))]
        return {
            row: self.of_set(sets, row, piece.features[slice(*edges[row - first :][:2])])
            for row in own.tolist()
        }

    def of_set(self, sets: Sets, row: int, features: np.ndarray) -> tuple:
        decision = Decision(self.explainer, sets, row, features)
        scores = decision.sums + self.intercepts
        output = 0 if len(scores) == 1 else scores.argmax() if self.wanted is None else self.wanted
        return scores, output, decision.shares([output])[:, 0], extras_of(features).get("positions")


def _class_number(model: Model, towards: Any) -> int | None:
    if towards is None:
        return None
    if model.classes is None:
        raise InputError("A regression has no classes. Drop `towards`.")
    own, (code,) = encode(model.classes, as_column([towards], "towards"))[1]
    if code == NO_CODE or code not in own:
        names = ", ".join(map(repr, model.classes.tolist()[:8]))
        raise InputError(f"The model has no class {towards!r}. It has classes such as {names}.")
    return own.tolist().index(code)


def _described(
    model: Model,
    wanted: int | None,
    listing: Listing,
    scores: np.ndarray,
    output: int,
    shares: np.ndarray,
    positions: np.ndarray | None,
) -> Explanation:
    predicted, towards, sign = float(scores[0]), None, 1
    if model.classes is not None:
        if len(scores) == 1 and wanted == 0:  # the one output favours the second class
            sign = -1
        predicted = model.classes.item(decide(scores[None])[0])
        towards = model.classes.item(output if len(scores) > 1 else int(sign > 0))
    decision, intercept = (sign * float(of[output]) for of in (scores, model.intercepts))
    own = sign * shares + 0.0, positions, listing
    return Explanation(listing.ids.item(0), predicted, towards, decision, intercept, *own)
