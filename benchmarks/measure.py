"""Timing a fresh process, on chosen cores, with its peak memory."""

import json
import os
import statistics
import subprocess
import sys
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


# A child's peak memory starts at its parent's, so a small process of its own launches it.
_LAUNCHER = """
import os, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
started = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[2], sys.argv[2:]), 0)
print(time.perf_counter() - started, usage.ru_maxrss * 1024)
sys.exit(status != 0)
"""


def python(*arguments: Any, cores: int = 1, environment: Mapping[str, str] | None = None) -> Run:
    """Run Python. If its last line of output is a JSON object, that is the report."""
    program = [sys.executable, "-c", _LAUNCHER, *map(str, (cores, sys.executable, *arguments))]
    variables = {**os.environ, **(environment or {})}
    process = subprocess.run(program, capture_output=True, text=True, env=variables)
    if process.returncode:
        raise RuntimeError(f"{arguments} failed:\n{process.stderr}")
    *_, last_line, usage = "", *process.stdout.splitlines()
    wall, peak_bytes = usage.split()
    return Run(float(wall), int(peak_bytes), json.loads(last_line) if last_line[:1] == "{" else {})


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
