"""How long jobs report on themselves. Notes go to the `dpmk` logger."""

import sys
import threading
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeAlias

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the units done and the units in all."""
ProgressLike: TypeAlias = Progress | bool | None
"""True shows bars in a terminal or a notebook, and False shows nothing."""

SECONDS_BEFORE_BARS = 1.0
_BAR = "{desc:<11}{percentage:3.0f}% |{bar}| {n:,}/{total:,}, {remaining} left"


def silent(stage: str, done: int, total: int) -> None:
    """Report nothing."""


def as_progress(given: ProgressLike) -> Progress:
    if callable(given):
        return given
    return Bars() if given and is_watched() else silent


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook, and not a log."""
    return bool(sys.stderr) and (sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__)


class Bars:
    """A bar for each unfinished stage, once the call has lasted a moment."""

    def __init__(self) -> None:
        self._shown_from = time.monotonic() + SECONDS_BEFORE_BARS
        self._bars: dict[str, Any] = {}

    def __call__(self, stage: str, done: int, total: int) -> None:
        if done >= total:
            if stage in self._bars:
                self._bars.pop(stage).close()
        elif stage in self._bars:
            self._bars[stage].total = total
            self._bars[stage].update(done - self._bars[stage].n)
        elif time.monotonic() >= self._shown_from:
            options = {"leave": False, "bar_format": _BAR, "miniters": 0, "dynamic_ncols": True}
            self._bars[stage] = _bar_class()(desc=stage, total=total, initial=done, **options)

    def close(self) -> None:
        while self._bars:
            self._bars.popitem()[1].close()


def _bar_class() -> Any:
    if find_spec("ipywidgets"):  # without them, this import warns in a notebook
        from tqdm.auto import tqdm as with_widgets

        return with_widgets
    from tqdm import tqdm

    return tqdm


class Tally:
    """Adds up what several threads have done of one stage."""

    def __init__(self, progress: Progress, stage: str, total: int) -> None:
        self._progress, self._stage, self._total = progress, stage, int(total)
        self._done, self._lock = 0, threading.Lock()

    def add(self, count: int) -> None:
        with self._lock:
            self._done += int(count)
            self._progress(self._stage, self._done, self._total)
