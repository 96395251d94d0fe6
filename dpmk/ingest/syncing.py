"""What a sync does to the stored sets, once the sources have been compared with them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dpmk.errors import InputError
from dpmk.ingest.comparing import UNKNOWN, Comparison, namesakes
from dpmk.ingest.sources import SourceFile
from dpmk.storage.features.editing import Edit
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
    """A set is removed only if its source was given, and its file is gone or no longer has it.

    `folders` are the sources that were given whole.
    """

    def __init__(self, found: Comparison, files: Sequence[SourceFile], folders: set[str]) -> None:
        self._found, self._stored, self._folders = found, found.stored, folders
        self._paths, self._roots = {file.path for file in files}, {file.root for file in files}
        self._old_ids = self._stored.ids[: self._stored.n_whole]
        self.gone = {set_id for set_id in self._unseen if self._is_gone(set_id)}
        self._check_sources()
        self._check_labels()

    def changes(self) -> Changes:
        found, stored, old = self._found, self._stored, set(self._old_ids)
        rewritten = found.rewritten | set(stored.ids[stored.n_whole :])
        moved = {new: before for new, before in found.moved.items() if before in self.gone}
        return Changes(
            added=[one for one in found.paths if one not in old and one not in moved],
            replaced=[one for one in self._old_ids if one in rewritten and one not in self.gone],
            relabelled=[one for one in self._relabelled if one not in rewritten],
            moved=moved,
            removed=_in_order(self._old_ids, self.gone - set(moved.values())),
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
                is_as_written &= name in writer.columns() and not self._is_renamed
        if is_as_written:
            return None
        ids = np.array(list(places), object)
        kept = np.array([one not in self.gone for one in self._old_ids], bool)
        return Edit(order, {"ids": ids, **columns}, kept)

    def notes(self) -> Iterator[str]:
        if left := [one for one in self._unseen if one not in self.gone]:
            yield (
                f"{len(left):,} stored set(s), such as {left[0]!r}, stay as they are: their files "
                "were not given or could not be read. `remove_sets` takes them out."
            )

    @cached_property
    def moved_roots(self) -> set[str]:
        """Sources that were not given, but most of whose sets are in those that were."""
        found, votes = self._found, Counter[str]()
        for one in found.owners.keys() & self._stored.places.keys():
            votes[self._root_of(one)] += (
                1 if one in found.paths and one not in found.rewritten else -1
            )
        return {root for root, vote in votes.items() if vote > 0 and root not in self._roots}

    @cached_property
    def _unseen(self) -> list[str]:
        return [one for one in self._stored.places if one not in self._found.paths]

    @cached_property
    def _relabelled(self) -> list[str]:
        namings, stored = self._found.namings, self._stored
        return [one for one in self._old_ids if namings.get(one) not in (None, stored.naming(one))]

    @cached_property
    def _is_renamed(self) -> bool:
        namings, stored = self._found.namings, self._stored
        return any(namings.get(one) not in (None, stored.naming(one)) for one in stored.places)

    def _root_of(self, set_id: str) -> str:
        return self._stored.ledger.files[self._found.owners[set_id]].root

    def _is_gone(self, set_id: str) -> bool:
        checker = self._found.checker
        if (path := self._found.owners.get(set_id)) is None or path in checker.unreadable:
            return False
        if path in self._paths:
            return True
        if (root := self._root_of(set_id)) in self.moved_roots or path == UNKNOWN:
            are_all_given = root in self.moved_roots or self._folders >= set(self._stored.roots)
            return are_all_given and bool(self._folders) and not checker.unreadable
        return root in self._roots and not os.path.lexists(path)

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

    def _check_labels(self) -> None:
        """An older store does not know which table gave its labels."""
        unknown = {one for one in self._old_ids if self._found.owners.get(one) == UNKNOWN}
        lost = [one for one in self._relabelled if one in unknown and any(self._stored.naming(one))]
        if 2 * len(lost) > len(unknown) and not self._found.checker.options.labels:
            raise InputError(
                f"The sources would relabel most sets of {self._stored.name}, such as {lost[0]!r}. "
                "If the labels came from a table, give it again with `labels`. If not, start "
                "afresh with `overwrite=True`."
            )


def _in_order(ids: list[str], chosen: set[str]) -> list[str]:
    return [one for one in ids if one in chosen]
