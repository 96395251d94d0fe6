"""Telling copies of a set by their fingerprints, so that they count as one group.

A set is a copy of another if it has the same features, in any order or dtype, or has them rounded
to float32 or float16. Stores of format 1 have only the first hash of each fingerprint.
"""

import numpy as np

from dpmk.columns import number_groups


def are_copies(fingerprints: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Which sets are copies of any of the others. An empty set is no copy."""
    own, other = _comparable(fingerprints, others)
    found = np.isin(own[:, 0], other) | np.isin(own, other[:, 0]).any(axis=1)
    return found & (own[:, 0] != 0)


def whole_groups(groups: np.ndarray | None, fingerprints: np.ndarray) -> np.ndarray:
    """A number for each set, from 0 up, which it shares with its group and with its copies.

    Two groups that hold copies of one set become one.
    """
    (hashes,) = _comparable(fingerprints)
    numbers = number_groups(groups, len(hashes))[1]
    filled = np.flatnonzero(hashes[:, 0])
    known, firsts = np.unique(hashes[filled, 0], return_index=True)
    if len(known):
        originals = filled[firsts]
        places = known.searchsorted(hashes).clip(max=len(known) - 1)
        copies, forms = np.nonzero(known[places] == hashes)
        numbers = _merged(numbers, numbers[copies], numbers[originals[places[copies, forms]]])
    return np.unique(numbers, return_inverse=True)[1]


def _merged(numbers: np.ndarray, some: np.ndarray, others: np.ndarray) -> np.ndarray:
    if (some == others).all():
        return numbers
    from scipy.sparse import coo_array, csgraph  # slow to import, and rarely needed

    links = coo_array((np.ones(len(some)), (some, others)), shape=(numbers.max() + 1,) * 2)
    return csgraph.connected_components(links, directed=False)[1][numbers]


def _comparable(*fingerprints: np.ndarray) -> list[np.ndarray]:
    """The best hashes that all have: first that of the values as they are, then any rounded."""
    tables = [np.column_stack([table]) for table in fingerprints]
    are_whole = all(table.shape[1] > 1 for table in tables)
    return [table[:, 1:] if are_whole else table[:, :1] for table in tables]
