"""Timing a fresh process, on chosen cores, with its peak memory."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Run:
    wall: float
    peak_bytes: int
    report: dict[str, Any]

    def seconds(self, stage: str = "total") -> float:
        """As the process itself measured it, so without Python's start-up."""
        return self.report.get("seconds", self.report)[stage]


def python(*arguments: Any, cores: int = 1, environment: Mapping[str, str] | None = None) -> Run:
    """Run Python. If its last line of output is a JSON object, that is the report."""
    allowed = sorted(os.sched_getaffinity(0))[:cores]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdout=out,
            stderr=errors,
            env={**os.environ, **(environment or {})},
            preexec_fn=lambda: os.sched_setaffinity(0, allowed),
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - started, status
        out.seek(0), errors.seek(0)
        if status:
            raise RuntimeError(f"{process.args} failed:\n{errors.read()}")
        last_line = ["", *out.read().splitlines()][-1]
    report = json.loads(last_line) if last_line.startswith("{") else {}
    return Run(wall, usage.ru_maxrss * 1024, report)


def command(*arguments: Any, **options: Any) -> Run:
    return python("-m", "dpmk", *arguments, "--json", **options)


def timed(statement: str, setup: str = "", repeats: int = 1, **options: Any) -> Run:
    """Time a statement after `import dpmk` and a setup. The report has the median."""
    program = (
        f"import dpmk, json, statistics, timeit\n{setup}\n"
        f"times = timeit.repeat({statement!r}, 'import gc; gc.enable()', repeat={repeats}, "
        "number=1, globals=globals())\n"
        "print(json.dumps({'total': statistics.median(times)}))"
    )
    return python("-c", program, **options)


def median_runs(repeats: int, *contenders: Callable[[], Run]) -> list[Run]:
    """Each contender's median figures. They take turns, so that they share the machine's moods."""
    rounds = [[run() for run in contenders] for _ in range(repeats)]
    return [_median(runs) for runs in zip(*rounds, strict=True)]


def _median(runs: tuple[Run, ...]) -> Run:
    stages = [stage for stage in ("signatures", "tiles", "total") if _has(runs[0], stage)]
    seconds = {stage: statistics.median(run.seconds(stage) for run in runs) for stage in stages}
    wall, peak = statistics.median(run.wall for run in runs), max(run.peak_bytes for run in runs)
    return Run(wall, peak, {**runs[0].report, "seconds": seconds})


def _has(run: Run, stage: str) -> bool:
    seconds = run.report.get("seconds", run.report)
    return isinstance(seconds, dict) and stage in seconds


def print_table(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> None:
    """Markdown, row by row as they are measured."""
    names = list(header)
    print("\n| " + " | ".join(names) + " |\n|" + "---|" * len(names))
    for row in rows:
        cells = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row]
        print("| " + " | ".join(cells) + " |", flush=True)


def gigabytes(run: Run) -> str:
    return f"{run.peak_bytes / 1e9:.2f}"
