"""Work on this process's threads. It pays where the work is compiled, and so frees the GIL."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_threads: int
) -> list[Result]:
    items = list(items)
    if min(n_threads, len(items)) <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(n_threads) as pool:
        return list(pool.map(function, items))


def one_blas_thread(is_wanted: bool = True) -> AbstractContextManager[Any]:
    """For work that has threads of its own.

    NumPy and SciPy each bring a BLAS, whose idle threads spin and take the cores from all others.
    """
    return _libraries().limit(limits=1) if is_wanted else nullcontext()


@cache
def _libraries() -> Any:
    import scipy.linalg  # noqa: F401 (so that its BLAS is found too)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
