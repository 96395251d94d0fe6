"""The checks that hold between sets: one dimension, and the same columns and extras."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from dpmk.errors import InputError
from dpmk.ingest.extras import CommonExtras
from dpmk.ingest.findings import Bad, Finding, FoundSet, Note, Verdict, names_option, unclear
from dpmk.ingest.labels import Labeller
from dpmk.ingest.options import Options
from dpmk.ingest.source_file import SourceFile
from dpmk.ingest.watching import ColumnWatch, PaddingWatch
from dpmk.storage.features.extraction import Extraction


class SetChecker:
    """Lets through the sets that fit those before them, and keeps account of the rest.

    `dimension` and `columns` start as a store's, or are taken from the first set. `skip_bad` is
    None where the user has no such choice.
    """

    def __init__(
        self, options: Options, skip_bad: bool | None, files: Sequence[SourceFile]
    ) -> None:
        self.dimension = 0
        self.columns: tuple[str, ...] | None = None
        self.skipped: list[str] = []
        self.incomplete: set[str] = set()
        """The paths of the files that had a set skipped."""
        self.unreadable: set[str] = set()
        """Those of them in which the reader itself found a fault."""
        self.refused: set[str] = set()
        """The ids of the other skipped sets."""
        self.notes: dict[str, None] = {}
        self.extras = CommonExtras(options)
        self.labeller = Labeller(options, [file.id for file in files])
        self.options, self._skip_bad = options, skip_bad
        self._padding = PaddingWatch()
        self.column_watch: ColumnWatch | None = None
        """Only for a new store: later sets must have its columns, whatever they hold."""

    def expect(self, extraction: Extraction | None) -> None:
        """Hold the sets to what a store's record says of its own."""
        if extraction:
            self.dimension = extraction.get("dimension", self.dimension)
            self.columns = tuple(extraction.get("columns", ())) or self.columns

    def accept(
        self, findings: Iterable[tuple[SourceFile, Finding]]
    ) -> Iterator[tuple[SourceFile, FoundSet]]:
        for file, finding in findings:
            if isinstance(finding, Note):
                self.notes[finding.text] = None
            elif isinstance(finding, Bad):
                self._refuse(file, finding.reason, **finding.cure)
                self.unreadable.add(file.path)
            elif isinstance(finding, FoundSet):
                try:
                    self._fit(file, finding)
                except Verdict:
                    raise
                except InputError as error:
                    self._refuse(file, str(error))
                    self.refused.add(finding.id)
                    continue
                self._padding.watch(file, finding)
                if self.column_watch:
                    self.column_watch.watch(finding)
                yield file, finding
        self._padding.check()
        if self.column_watch:
            self.column_watch.check()

    def _refuse(self, file: SourceFile, reason: str, **settings: Any) -> None:
        if not self._skip_bad:
            has_cure = names_option(reason) or self._skip_bad is None
            cure = "" if has_cure else " To go on without it, give `skip_bad=True`."
            is_ingest = self._skip_bad is not None
            raise unclear(f"{file.path}: {reason}{cure}", **(settings if is_ingest else {}))
        self.skipped.append(f"{file.path}: {reason}")
        self.incomplete.add(file.path)

    def _fit(self, file: SourceFile, found: FoundSet) -> None:
        if self.options.file_in_id and not found.id.startswith(file.id):
            found.id = f"{file.id}:{found.id}"
        found.as_read = [found.id, found.label or "", found.group]
        self.labeller.apply(found)
        if found.columns and self.columns and found.columns != self.columns:
            found.features = found.features[:, _order_of(found.columns, self.columns)]
        if not len(found.features):
            return
        dimension = found.features.shape[1]
        if not self.dimension:
            self.dimension, self.columns = dimension, self.columns or found.columns
        if dimension != self.dimension:
            raise InputError(
                f"set {found.id!r} has features of dimension {dimension}, but the other sets have "
                f"{self.dimension}. Choose files with `include`; if features are stored as "
                "columns, give `transpose=True`."
            )
        self.extras.admit(found)


def _order_of(found: tuple[str, ...], expected: tuple[str, ...]) -> list[int]:
    """Where a table keeps each of the columns that the other sets have."""
    places = {name: place for place, name in enumerate(found)}
    for name in (name for name in expected if name not in places):
        raise InputError(f"there is no feature column {name!r}, which the other sets have.")
    for name in sorted(places.keys() - set(expected)):
        raise InputError(f"the other sets have no column {name!r}. Name it in `ignore_columns`.")
    return [places[name] for name in expected]
