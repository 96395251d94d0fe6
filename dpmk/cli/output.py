"""Results go to standard output; progress and notes go to standard error."""

import json
import math
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from dpmk.progress import Bars, Progress, is_watched
from dpmk.units import duration

SECONDS_BETWEEN_LINES = 10
_NAMES_SHOWN = 3


def print_result(
    as_json: bool,
    data: Mapping[str, Any],
    fields: Mapping[str, Any],
    below: Iterable[str] = (),
    steps: Sequence[tuple[str, str]] = (),
) -> None:
    """Print `data` as JSON, or else the `fields` that are not None and then the lines `below`.

    `steps` are the commands to suggest next, each with what it is for.
    """
    if as_json:
        print_json(data)
        return
    shown = [(name, value) for name, value in fields.items() if value is not None]
    for line in (*table_lines(shown, "<<"), *below, *[""] * bool(steps)):
        print(line)
    for number, (command, purpose) in enumerate(steps):
        print(f"{'' if number else 'Next':<4}  {printable(command)}  # {printable(purpose)}")


def print_note(text: str) -> None:
    if tqdm := sys.modules.get("tqdm"):  # which keeps its bars below the note
        tqdm.tqdm.write(text, sys.stderr)
    else:
        print(text, file=sys.stderr, flush=True)


def listed(names: Sequence[Any]) -> str:
    """How many there are, and the first few."""
    shown = ", ".join([*map(str, names[:_NAMES_SHOWN]), *["..."] * (len(names) > _NAMES_SHOWN)])
    return f"{len(names):,}: {shown}" if names else "0"


def update_field(n_added: int, n_removed: int, n_sets: int) -> str | None:
    if not n_removed and n_added in (0, n_sets):
        return None
    return f"{n_added:,} new or changed sets came in, and {n_removed:,} old ones went out"


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps(_plain(result)))


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None  # JSON has no NaN
    return value if value is None or isinstance(value, str | int | float) else str(value)


def printable(value: Any) -> str:
    """Users' text with control characters spelled out, so that it cannot steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def table_lines(rows: Iterable[Sequence[Any]], align: str) -> Iterator[str]:
    """`align` has "<" or ">" for each column."""
    texts = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        cells = zip(row, align, widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Bars with the time left on a terminal, and plain lines elsewhere."""
    if not is_watched():
        yield _PlainLines()
        return
    with closing(Bars()) as bars:
        yield bars


class _PlainLines:
    def __init__(self) -> None:
        self._starts: dict[str, tuple[float, int]] = {}
        self._last_printed = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now, is_new = time.monotonic(), stage not in self._starts
        started, done_at_start = self._starts.setdefault(stage, (now, done))
        if not is_new and done < total and now - self._last_printed < SECONDS_BETWEEN_LINES:
            return
        line = f"{stage}: {done}/{total}"
        if done_at_start < done < total:
            line += f", {duration((now - started) * (total - done) / (done - done_at_start))} left"
        print(line, file=sys.stderr, flush=True)
        self._last_printed = now
