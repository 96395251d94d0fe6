"""Sharing the steps of one query among threads. A step is too short to start threads for."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np

MOST_THREADS = 4  # handing out more pieces takes longer than they do

Result = TypeVar("Result")


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(MOST_THREADS - 1)


def share(step: Callable[[np.ndarray], Result], items: np.ndarray, n_threads: int) -> list[Result]:
    """The step's results for consecutive pieces of the items, of which there must be some."""
    length = -(-len(items) // min(n_threads, MOST_THREADS))
    rest = [items[start : start + length] for start in range(length, len(items), length)]
    futures = [_pool(os.getpid()).submit(step, piece) for piece in rest]
    try:
        first = step(items[:length])
    finally:  # no piece may outlive the memory that its caller holds for it
        others = [future.result() for future in futures]
    return [first, *others]
