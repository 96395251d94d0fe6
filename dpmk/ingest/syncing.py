"""What a sync does to the stored sets, once the sources have been compared with them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from dpmk.errors import InputError
from dpmk.ingest.comparing import Comparison, namesakes
from dpmk.ingest.source_file import SourceFile
from dpmk.ingest.sources import lies_below
from dpmk.storage.features.editing import Edit
from dpmk.storage.features.ledger import UNKNOWN
from dpmk.storage.features.writer import FeatureWriter


@dataclass(frozen=True)
class Changes:
    """The ids of the sets that a run has changed, or would. `moved` gives each one's old id."""

    added: list[str]
    replaced: list[str] = field(default_factory=list)
    relabelled: list[str] = field(default_factory=list)
    moved: dict[str, str] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)


class Sync:
    """A set is removed only if its source was given, and its file is gone or no longer has it."""

    def __init__(self, found: Comparison, files: Sequence[SourceFile], sources: list[Path]) -> None:
        self._found, self._stored, self._files = found, found.stored, files
        self._paths, self._roots = {file.path for file in files}, {file.root for file in files}
        self._folders = [str(path) for path in sources if path.is_dir()]
        self._old_ids = self._stored.ids[: self._stored.n_whole]
        self._unseen = [one for one in self._stored.places if one not in found.paths]
        self.gone = set(filter(self._is_gone, self._unseen))
        self._check_sources()

    def changes(self) -> Changes:
        found, stored, old = self._found, self._stored, set(self._old_ids)
        rewritten = found.rewritten | set(stored.ids[stored.n_whole :])
        moved = {new: before for new, before in found.moved.items() if before in self.gone}
        removed = self.gone - set(moved.values())
        return Changes(
            added=[one for one in found.paths if one not in old and one not in moved],
            replaced=[one for one in self._old_ids if one in rewritten and one not in self.gone],
            relabelled=[one for one in self._relabelled if one not in rewritten],
            moved=moved,
            removed=[one for one in self._old_ids if one in removed],
        )

    def edit(self, writer: FeatureWriter) -> Edit | None:
        """None if sets were only appended. A replaced set keeps its place."""
        places = {str(one): place for one, place in writer.ids.items() if str(one) not in self.gone}
        order, namings = np.array(list(places.values())), self._found.namings
        rows = [namings.get(one) or self._stored.naming(one) for one in places]
        is_as_written, columns = np.array_equal(order, np.arange(writer.n_sets)), {}
        for name, values in zip(("labels", "groups"), zip(*rows, strict=True), strict=True):
            if any(values) or name in writer.columns():
                columns[name] = np.array(values, object)
                is_as_written &= name in writer.columns() and not self._relabelled
        if is_as_written:
            return None
        kept = np.array([one not in self.gone for one in self._old_ids], bool)
        return Edit(order, {"ids": np.array(list(places), object), **columns}, kept)

    def notes(self) -> Iterator[str]:
        if left := [one for one in self._unseen if one not in self.gone]:
            yield (
                f"{len(left):,} stored set(s), such as {left[0]!r}, stay as they are: they were "
                "skipped, or may be from other files. `remove_sets` takes them out."
            )
        if kept := self._found.with_own_labels:
            yield (
                f"{len(kept):,} set(s), such as {kept[0]!r}, keep labels or groups that their "
                "files do not give. If those came from a table, give it with `labels`."
            )

    @cached_property
    def moved_roots(self) -> set[str]:
        """Sources whose files are gone, and most of whose sets are in those that were given."""
        found, votes = self._found, Counter[str]()
        for one in found.owners.keys() & self._stored.places.keys():
            is_found = one in found.paths and one not in found.rewritten
            votes[self._root_of(one)] += 1 if is_found else -1
        roots = {root for root, vote in votes.items() if vote > 0} - self._roots - {""}
        return {root for root in roots if not (os.path.isdir(root) and os.listdir(root))}

    @cached_property
    def _relabelled(self) -> list[str]:
        namings, stored = self._found.namings, self._stored
        return [one for one in stored.places if namings.get(one) not in (None, stored.naming(one))]

    @cached_property
    def _whole_folders(self) -> list[str]:
        """Those that were given, and those whose files of one kind all were, as by a wildcard."""
        named = {os.path.dirname(file.path): file.suffix for file in self._files}
        inputs, whole = {*self._paths, self._found.checker.options.labels}, []
        for folder, suffix in named.items():
            alike = (name for name in os.listdir(folder) if name.lower().endswith(suffix))
            if all(os.path.join(folder, name) in inputs for name in alike):
                whole.append(folder)
        return whole

    def _root_of(self, set_id: str) -> str:
        return self._stored.ledger.files[self._found.owners[set_id]].root

    def _is_gone(self, set_id: str) -> bool:
        checker, path = self._found.checker, self._found.owners.get(set_id)
        if path is None or path in checker.unreadable or set_id in checker.refused:
            return False
        if path in self._paths:
            return True
        if self._root_of(set_id) in self.moved_roots:
            return bool(self._folders) and not checker.unreadable
        if path == UNKNOWN:
            return self._sees_all_old_files and self._may_be_from_a_file(set_id)
        is_given = any(lies_below(path, folder) for folder in self._folders)
        is_given |= len(self._files) > 1 and os.path.dirname(path) in self._whole_folders
        return is_given and not _may_exist(Path(path))

    @cached_property
    def _sees_all_old_files(self) -> bool:
        checker, roots = self._found.checker, set(self._stored.roots)
        given = self._folders or self._whole_folders
        return roots <= set(given) and not checker.unreadable and not checker.options.include

    def _may_be_from_a_file(self, set_id: str) -> bool:
        first = self._files[0]
        return first.id not in self._found.paths or bool(os.path.splitext(set_id)[1])

    def _check_sources(self) -> None:
        found, given = self._found, self._roots | self.moved_roots | {""}
        for one in sorted(found.rewritten & found.owners.keys()):
            if self._root_of(one) not in given:
                raise namesakes(found.owners[one], found.paths[one], one, is_files_own=True)
        kept = (found.owners.keys() & self._stored.places.keys()) - self.gone
        surviving = {self._root_of(one) for one in (*kept, *found.moved.values())}
        for root in sorted({self._root_of(one) for one in self.gone} - surviving):
            raise InputError(
                f"{root or 'The sources'} no longer has any of its sets in {self._stored.name}. Is "
                "a disk not mounted? To start afresh, give `overwrite=True`."
            )


def _may_exist(path: Path) -> bool:
    """As it may behind a link to a disk that is not mounted."""
    nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
    return nearest == path or not nearest.exists()
