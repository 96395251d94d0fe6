"""Explaining a model's decisions for stored sets or files, as a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.cluster.pieces import Piece
from dpmk.cluster.settings import local_threads
from dpmk.columns import NO_CODE, as_column, encode
from dpmk.errors import InputError
from dpmk.evaluate.svm.explainer import Decision, Explainer
from dpmk.evaluate.svm.measures import decide
from dpmk.evaluate.svm.model import Model, open_model
from dpmk.evaluate.svm.reading import Reader
from dpmk.ingest.listing import Listing
from dpmk.progress import ProgressLike, as_progress
from dpmk.pyramid.feature_set import extras_of
from dpmk.pyramid.sets import Sets, read_finite
from dpmk.storage.files.location import PathLike
from dpmk.storage.spreadsheet import Exportable
from dpmk.tables import Table, table_of

if TYPE_CHECKING:
    from dpmk.cluster.connect import ClientLike

_FEW_SETS = 16  # which are quicker to explain here than a cluster is to start


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(Exportable):
    """One set's `decision` is the `intercept` plus its features' `shares`.

    A positive share speaks for the class `towards` or, if that is None, for a larger quantity.
    """

    id: Any
    predicted: Any
    towards: Any
    decision: float
    intercept: float
    shares: np.ndarray
    positions: np.ndarray | None
    listing: Listing  # of this set alone

    def __repr__(self) -> str:
        verdict = f"predicted {self.predicted!r}, decision {self.decision:.3g}"
        return f"<Explanation of {self.id!r}: {verdict}, highest rows {self.highest(3).tolist()}>"

    def highest(self, count: int) -> np.ndarray:
        """The rows with the highest shares, highest first."""
        return np.argsort(-self.shares, kind="stable")[:count]

    def table(self) -> Table:
        count, places = len(self.shares), () if self.positions is None else self.positions.T
        return table_of(
            id=self.listing.ids.repeat(count),
            row=np.arange(count),
            **dict(zip("xyz", places, strict=False)),
            towards=None if self.towards is None else as_column([self.towards], "").repeat(count),
            share=self.shares,
        )

    def _inputs(self) -> list[Any]:
        return [self.listing]


class Explanations(list[Explanation], Exportable):
    """A list with an `Explanation` for each set. Its table has a row for each feature."""

    def __repr__(self) -> str:
        first = f"; the first: {self[0]}" if self else ""
        return f"<Explanations of {len(self):,} set(s){first}>"

    def table(self) -> Table:
        if not (tables := [one.table() for one in self if len(one.shares)]):
            return dict.fromkeys(("id", "row", "share"), np.empty(0))
        return {name: np.concatenate([own[name] for own in tables]) for name in tables[0]}

    def _inputs(self) -> list[Any]:
        return [one.listing for one in self[:1]]


def explain(
    model: "PathLike | Model",
    sets: Any,
    ids: Sequence[Any] | None = None,
    client: "ClientLike" = None,
    *,
    towards: Any = None,
    progress: ProgressLike = True,
) -> Explanations:
    """Find each feature's share of a model's decision, and return `Explanations`.

    Parameters
    ----------
    model
        A `Model`, its path, or a fitted `SetClassifier` or `SetRegressor`.
    sets
        A list of (m, d) arrays, a feature store, or the path of one or of files.
    ids
        The sets to explain. By default all.
    client
        A Dask client or `ClusterSettings`. By default the active client, or else this machine's
        cores.
    towards
        The class that a positive share speaks for. By default the second of two classes, and
        otherwise the predicted one.
    progress
        Whether to show progress bars, or a function to report to.
    """
    model, progress = open_model(model), as_progress(progress)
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
