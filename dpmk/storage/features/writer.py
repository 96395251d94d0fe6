"""Writing a feature store as a stream, so that neither a failure nor a kill harms stored sets.

Sets are appended in place. Meanwhile the header's `writing` holds `whole_sets`, which is all that
readers are shown, and `saved_sets`, from where the same `job` may go on.
"""

import itertools
import logging
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from dpmk.blocks import offsets_of
from dpmk.columns import COLUMNS, is_blank, register_ids
from dpmk.errors import DpmkError, InputError, StoreError
from dpmk.progress import Progress
from dpmk.pyramid.feature_set import Carried, extras_of
from dpmk.pyramid.sets import (
    carried_by,
    check_carried,
    check_dimension,
    first_non_finite_row,
)
from dpmk.storage.features.editing import Edit, write_edit
from dpmk.storage.features.extraction import Extraction, check_same_extraction, record_carried
from dpmk.storage.features.layouts import (
    ARRAYS,
    PER_FEATURE,
    array_lengths,
    open_first_sets,
    open_store,
)
from dpmk.storage.features.ledger import MEMBER as LEDGER
from dpmk.storage.features.ledger import Ledger
from dpmk.storage.files.arrays import METADATA, open_array
from dpmk.storage.files.growing import GrowingArray, exactly_as
from dpmk.storage.files.location import Location, PathLike, remove_all
from dpmk.storage.publishing.entries import layout_entry
from dpmk.storage.publishing.header import read_header
from dpmk.storage.publishing.publication import Publication, publishing

log = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 5.0
_NARROW = "features.narrow"


@contextmanager
def open_writer(
    path: PathLike, *, append: bool = False, overwrite: bool = False, job: Any = None
) -> Iterator["FeatureWriter"]:
    """A writer that commits when the block ends well.

    With a `job` (any JSON value) it saves checkpoints, and appending as the same job resumes.
    """
    if append and overwrite:
        raise InputError("Choose one of append and overwrite.")
    with publishing(
        Location.of(path), "features", overwrite=overwrite, update=append
    ) as publication:
        if not (append or overwrite) and (publication.header.get("writing") or {}).get(
            "saved_sets"
        ):
            raise StoreError(
                f"{publication.root} holds an unfinished ingest. Go on with `append=True`, or "
                "replace it with `overwrite=True`."
            )
        writer = FeatureWriter(publication, append, job)
        try:
            yield writer
            writer.commit()
        except BaseException as error:
            # After Ctrl-C a write may still be under way in Zarr's thread, so it counts as a kill.
            with suppress(DpmkError):  # the first error is the one to report
                writer.abandon(may_undo=isinstance(error, Exception))
            raise


class FeatureWriter:
    """Adds sets to a store, after those that it has if `append` is set."""

    def __init__(self, publication: Publication, append: bool, job: Any) -> None:
        self._publication, self.root = publication, publication.root
        # A replacement is written to a draft, and the old store's header must say nothing of it.
        self._is_in_place = append or publication.is_first
        self._job, header = job if self._is_in_place else None, publication.header if append else {}
        if self._is_in_place:
            publication.use_draft("")
        self.extraction = self._first_extraction = header.get("extraction")
        self._lineage = header.get("lineage") or uuid.uuid4().hex
        writing = header.get("writing") or {}
        self.n_whole = len(open_store(self.root)) if append and publication.earlier else 0
        self._n_saved = writing.get("saved_sets", 0)
        if self._n_saved > self.n_whole and (job is None or job != writing.get("job")):
            log.info("Dropping what an unfinished ingest with other sources or options had added.")
            self._n_saved = 0
        self.n_sets = self._n_saved = self._n_at_start = max(self._n_saved, self.n_whole)
        self._arrays: dict[str, GrowingArray] = {}
        self._dimension = 0
        self._edit: tuple[Edit, Progress] | None = None
        self._next_id = self._first_next_id = header.get("next_id")
        self._ledgers = [header["manifest"][LEDGER]] if LEDGER in header.get("manifest", ()) else []
        self.old_ledger = Ledger.read(self.root, self._ledgers if job is not None else [])
        self._saved_ledgers = writing.get("ledgers", []) if self.n_sets > self.n_whole else []
        self.saved_ledger = Ledger.read(self.root, self._saved_ledgers)
        """Of the files that a killed run of this job had read."""
        self.news = Ledger()
        """Of the files whose sets were added since the last checkpoint."""
        self.ledger: Ledger | None = None
        """To be committed in place of the old one."""
        self._save()  # before anything that an old checkpoint counts on is cut away
        if self.n_sets:
            self._reopen()
        else:
            self._start()
        self.ids = {id_: position for position, id_ in enumerate(self.column("ids"))}
        """The position of each set that has an id. One that was added again has the later."""
        if job is None and self.extraction and not self._ledgers:  # to tell the new sets from these
            self.ledger = Ledger.of_unknown_files(self.ids, self.extraction["sources"])

    def _start(self) -> None:
        remove_all([self._publication.draft / name for name in ARRAYS])
        self.extraction, self._n_features = None, 0
        self._create("offsets", np.dtype(np.int64)).extend(np.zeros(1, np.int64))

    def _create(self, name: str, dtype: np.dtype, *row_shape: int) -> GrowingArray:
        is_large = name in (*PER_FEATURE, _NARROW)
        GrowingArray.create(self._publication.draft / name, dtype, *row_shape, is_large=is_large)
        self._arrays[name] = self._open(name)
        return self._arrays[name]

    def _open(self, name: str) -> GrowingArray:
        return GrowingArray(self._publication.draft / name, self._publication.ticket.check)

    def _reopen(self) -> None:
        """Cut every array back to the sets that are known to be good."""
        self._n_features = int(self._open("offsets").read(self.n_sets, self.n_sets + 1)[0])
        lengths = array_lengths(self.n_sets, self._n_features)
        self._arrays = {}
        for name in (name for name in ARRAYS if (self.root / name / METADATA).exists()):
            array, length = self._open(name), lengths[name]
            if name in (*COLUMNS, "weights") and len(array) < length and not self.n_whole:
                array.location.remove()  # it first appeared after the checkpoint
                continue
            array.truncate(length)
            array.read(max(length - 1, 0), length)  # Zarr would refill a missing chunk with zeros
            self._arrays[name] = array

    def columns(self) -> set[str]:
        return self._arrays.keys() & COLUMNS

    def column(self, name: str) -> list[Any]:
        """The ids, labels or groups so far; empty if the store has none."""
        return self._arrays[name].read(0, self.n_sets).tolist() if name in self._arrays else []

    @property
    def carried(self) -> Carried | None:
        """The extras that new features must have, or None if the first are still to come."""
        if not (self._n_features or self.n_whole):
            return None
        positions = self._arrays.get("positions")
        return 0 if positions is None else positions.row_shape[0], "weights" in self._arrays

    def change_carried(self, n_coordinates: int, is_weighted: bool) -> None:
        """In a store that no reader has seen, drop the positions so far or add weights of 1."""
        if not n_coordinates and "positions" in self._arrays:
            self._publication.ticket.check()
            place = self._arrays.pop("positions").location
            (place / METADATA).remove()  # first, so that a kill leaves no array with holes
            place.remove()
        if is_weighted and "weights" not in self._arrays:
            weights = self._create("weights", np.dtype(np.float64))
            for start in range(0, self._n_features, weights.chunk_rows):
                weights.extend(np.ones(min(weights.chunk_rows, self._n_features - start)))
            weights.flush()

    def record(self, extraction: Extraction, source: object) -> None:
        """Note how the new sets are made, which must be how the stored ones were."""
        check_same_extraction(extraction, self.extraction, source, self.root)
        if self.extraction is not None:
            sources = [*self.extraction.get("sources", []), *extraction.get("sources", [])]
            self.extraction = {**self.extraction, "sources": list(dict.fromkeys(sources))}
        elif not self.n_sets:
            self.extraction = extraction

    def add(
        self,
        features: np.ndarray,
        sizes: Sequence[int] | np.ndarray,
        columns: Mapping[str, np.ndarray],
        may_repeat: bool = False,
    ) -> None:
        """Add sets whose features lie end to end, with their ids, labels and groups.

        If ids `may_repeat`, an `edit` must drop the earlier sets.
        """
        offsets = offsets_of(np.asarray(sizes))

        def name(row: int) -> tuple[str, int]:
            place = min(int(np.searchsorted(offsets, row, side="right")), len(sizes)) - 1
            count = self.n_sets - self._n_at_start + place
            known = columns["ids"].tolist()[place] if "ids" in columns else count
            return f"set {known!r}", row - offsets[place]

        if (row := first_non_finite_row(features)) is not None:
            raise InputError(
                "{}, row {} holds NaN or an infinite value. ".format(*name(row))
                + "Drop or fill that feature."
            )
        self._dimension = self._dimension or features.shape[1]
        if len(features):
            self._add_features(np.asarray(features), name(0)[0])
            self._add_extras(features, name(0)[0])
        if "ids" in columns or self._next_id is None:
            self._next_id = None
        else:  # the ids were positions until sets were removed, and none is used again
            columns = {**columns, "ids": self._next_id + np.arange(len(sizes))}
            self._next_id += len(sizes)
        for column in COLUMNS:
            self._add_column(column, columns.get(column), len(sizes), may_repeat)
        self._arrays["offsets"].extend(self._n_features + offsets[1:])
        self._n_features += len(features)
        self.n_sets += len(sizes)
        if self._job is not None and self._n_features and time.monotonic() > self._next_checkpoint:
            self._flush()
            self._n_saved = self.n_sets
            if self.news.files:
                self._saved_ledgers = [*self._saved_ledgers, self.news.write(self.root)]
                self.news = Ledger()
            self._save()

    def _add_features(self, features: np.ndarray, name: str) -> None:
        if not self._n_features and not self.n_whole:
            self._create("features", features.dtype, features.shape[1])
        array = self._arrays["features"]
        check_dimension(features.shape[1], array.row_shape[0], name)
        if (cast := exactly_as(features, array.dtype)) is None:
            wider = np.promote_types(array.dtype, features.dtype)
            cast = None if self.n_whole else exactly_as(features, wider)
            if cast is None or not self._widen(wider):
                raise InputError(
                    f"{name} has {features.dtype} values, which the {array.dtype} of the sets "
                    "before it cannot hold exactly. Convert it, or write all sets to a new store."
                )
        self._arrays["features"].extend(cast)

    def _add_extras(self, features: np.ndarray, name: str) -> None:
        if self.carried:
            check_carried(carried_by(features), self.carried, name)
        for extra, values in extras_of(features).items():
            if extra not in self._arrays:
                self._create(extra, values.dtype, *values.shape[1:])
            array = self._arrays[extra]
            if (cast := exactly_as(values, array.dtype)) is None:  # plain Zarr wrote that array
                raise InputError(
                    f"The {extra} of {self.root} are {array.dtype}, which cannot hold those of "
                    f"{name} exactly. Write all sets to a new store."
                )
            array.extend(cast)

    def _widen(self, dtype: np.dtype) -> bool:
        """Rewrite the features of a store that no reader has seen, if they all stay the same."""
        self._n_saved = 0
        self._save()
        array = self._arrays["features"]
        for name in (_NARROW, "features"):  # there and back, since object stores cannot rename
            copy = self._create(name, dtype, *array.row_shape)
            for start in range(0, len(array), array.chunk_rows):
                if (rows := exactly_as(array.read(start, start + array.chunk_rows), dtype)) is None:
                    return False
                copy.extend(rows)
            array = copy
        self._arrays.pop(_NARROW).location.remove()
        return True

    def _add_column(
        self, name: str, values: np.ndarray | None, count: int, may_repeat: bool
    ) -> None:
        if name not in self._arrays:
            if values is None or (values.dtype.kind == "O" and is_blank(values).all()):
                return
            if self.n_whole:
                raise InputError(f"The new sets have {name}, but those in {self.root} have none.")
            self._create(name, values.dtype).extend(np.full(self.n_sets, "", dtype=object))
        array = self._arrays[name]
        if values is None:
            raise InputError(f"The sets in {self.root} have {name}, so the new ones need them too.")
        if (values.dtype.kind == "O") != (array.dtype.kind == "O"):
            cast = values.astype(str).astype(object) if values.dtype.kind in "iu" else None
        else:
            cast = exactly_as(values, array.dtype)
        if cast is None:
            kind = "text" if array.dtype.kind == "O" else array.dtype
            raise InputError(
                f"The {name} of {self.root} are {kind}, which cannot hold "
                f"{values.tolist()[0]!r}. Write all sets to a new store."
            )
        if name == "ids":
            for place in np.flatnonzero(is_blank(cast)):
                raise InputError(f"The new set {self.n_sets - self._n_at_start + place} has no id.")
            if may_repeat:
                self.ids.update(zip(cast.tolist(), itertools.count(self.n_sets)))
            else:
                register_ids(cast.tolist(), self.ids, self.root)
        array.extend(cast)

    def edit(self, edit: Edit, progress: Progress) -> None:
        """Have the commit choose among the sets so far."""
        self._edit = edit, progress

    def commit(self) -> None:
        if not self.n_sets:
            raise InputError("There are no sets to write.")
        if "features" not in self._arrays:
            if not self._dimension:
                raise InputError("Every set is empty, so the features have no dimension.")
            self._create("features", np.dtype(np.float32), self._dimension)
        self._flush()
        for name, array in self._arrays.items():
            self._publication.manifest[name] = layout_entry(open_array(array.location))
        if self._edit:
            self._lineage = uuid.uuid4().hex
            write_edit(self._publication, open_first_sets(self.root, self.n_sets), *self._edit)
        for blob in [self.ledger.write(self.root)] if self.ledger else self._ledgers:
            self._publication.manifest[LEDGER] = blob
        if self.extraction is not None and self.carried:
            self.extraction = record_carried(self.extraction, self.carried)
        # The manifest has no checksum of the sets, so the writer's name tells generations apart.
        written = {"lineage": self._lineage, "writer": self._publication.ticket.name}
        written |= {} if self._next_id is None else {"next_id": self._next_id}
        self._publication.commit(extraction=self.extraction, writing=None, **written)

    def forget_checkpoint(self) -> None:
        """For sets that have turned out to be wrong, so that no run goes on from them."""
        if self._n_saved > self.n_whole:
            self._n_saved, self._saved_ledgers = self.n_whole, []
            self._save()

    def abandon(self, may_undo: bool) -> None:
        """Put the store back as it was, unless there is a checkpoint to go on from."""
        if self._n_saved > self.n_whole:
            self._publication.has_checkpoint = True
            log.info(f"{self._n_saved:,} sets are saved. Run again with `append=True` to go on.")
        elif may_undo and self.n_whole and (read_header(self.root) or {}).get("writing"):
            self._publication.ticket.check()
            self.n_sets, self.extraction = self.n_whole, self._first_extraction
            self._edit, self.ledger, self._next_id = None, None, self._first_next_id
            self._publication.use_draft("")
            self._publication.manifest.clear()
            self._reopen()
            self.commit()

    def _flush(self) -> None:
        for array in self._arrays.values():
            array.flush()

    def _save(self) -> None:
        writing = {"whole_sets": self.n_whole, "saved_sets": self._n_saved, "job": self._job}
        writing["ledgers"] = self._saved_ledgers
        if self._is_in_place:
            self._publication.note(
                extraction=self.extraction, writing=writing, lineage=self._lineage
            )
        self._next_checkpoint = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
