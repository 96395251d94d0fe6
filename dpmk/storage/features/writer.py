"""Writing a feature store as a stream, so that neither a failure nor a kill harms stored sets.

Sets are appended in place. Meanwhile the header's `writing` holds `whole_sets`, which is all that
readers are shown, and `saved_sets`, from where the same `job` may go on.
"""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from dpmk.errors import DpmkError, InputError, StoreError
from dpmk.progress import Progress
from dpmk.storage.features.editing import Edit, write_edit
from dpmk.storage.features.extraction import Extraction, check_same_extraction, record_carried
from dpmk.storage.features.layouts import (
    open_first_sets,
    open_store,
)
from dpmk.storage.features.ledger import MEMBER as LEDGER
from dpmk.storage.features.ledger import Ledger
from dpmk.storage.features.set_arrays import SetArrays
from dpmk.storage.files.arrays import open_array
from dpmk.storage.files.location import Location, PathLike
from dpmk.storage.publishing.entries import layout_entry
from dpmk.storage.publishing.header import read_header
from dpmk.storage.publishing.publication import Publication, publishing

log = logging.getLogger(__name__)

SECONDS_BETWEEN_CHECKPOINTS = 5.0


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
        writing = publication.header.get("writing") or {}
        if writing.get("saved_sets") and not (append or overwrite):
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


class FeatureWriter(SetArrays):
    """Adds sets to a store, after those that it has if `append` is set."""

    def __init__(self, publication: Publication, append: bool, job: Any) -> None:
        # A replacement is written to a draft, and the old store's header must say nothing of it.
        self._is_in_place = append or publication.is_first
        self._job, header = job if self._is_in_place else None, publication.header if append else {}
        if self._is_in_place:
            publication.use_draft("")
        self.extraction = self._first_extraction = header.get("extraction")
        self._lineage = header.get("lineage") or uuid.uuid4().hex
        writing = header.get("writing") or {}
        n_whole = len(open_store(publication.root)) if append and publication.earlier else 0
        self._n_saved = writing.get("saved_sets", 0)
        if self._n_saved > n_whole and (job is None or job != writing.get("job")):
            log.info("Dropping what an unfinished ingest with other sources or options had added.")
            self._n_saved = 0
        self._n_saved, self._first_next_id = max(self._n_saved, n_whole), header.get("next_id")
        super().__init__(publication, n_whole, self._n_saved, self._first_next_id)
        self._edit: tuple[Edit, Progress] | None = None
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
        self._open_all()
        if not self.n_sets:
            self.extraction = None
        if job is None and self.extraction and not self._ledgers:  # to tell the new sets from these
            self.ledger = Ledger.of_unknown_files(self.ids, self.extraction["sources"])

    def record(self, extraction: Extraction, source: object) -> None:
        """Note how the new sets are made, which must be how the stored ones were."""
        check_same_extraction(extraction, self.extraction, source, self.root)
        if self.extraction is not None:
            sources = [*self.extraction.get("sources", []), *extraction.get("sources", [])]
            self.extraction = {**self.extraction, "sources": list(dict.fromkeys(sources))}
        elif not self.n_sets:
            self.extraction = extraction

    def _after_adding(self) -> None:
        if self._job is not None and self._n_features and time.monotonic() > self._next_checkpoint:
            self._flush()
            self._n_saved = self.n_sets
            if self.news.files:
                self._saved_ledgers = [*self._saved_ledgers, self.news.write(self.root)]
                self.news = Ledger()
            self._save()

    def _before_rewriting(self) -> None:
        self._n_saved = 0
        self._save()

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

    def _save(self) -> None:
        writing = {"whole_sets": self.n_whole, "saved_sets": self._n_saved, "job": self._job}
        writing["ledgers"] = self._saved_ledgers
        if self._is_in_place:
            self._publication.note(
                extraction=self.extraction, writing=writing, lineage=self._lineage
            )
        self._next_checkpoint = time.monotonic() + SECONDS_BETWEEN_CHECKPOINTS
