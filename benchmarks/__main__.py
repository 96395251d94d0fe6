"""Time dpmk beside library-only baselines. Needs Linux, and a machine with nothing else to do.

    python -m benchmarks DATA [PART...]

benchmarks/datasets.py describes the DATA folder. Tables go to standard output, as Markdown.
"""

import argparse
from pathlib import Path

from benchmarks import gram, limits, machines, scale, stages, words
from benchmarks.bench import Bench

PARTS = {
    "real": gram.real,
    "shapes": gram.other_shapes,
    "words": words.words,
    "auto": words.auto_at_scale,
    "slides": machines.slides,
    "classes": machines.classes,
    "latency": gram.latency,
    "stages": stages.stages,
    "limits": limits.limits,
    "cluster": scale.cluster,
    "overhead": scale.overhead,
    "top-k": scale.top_k,
    "large-sets": scale.large_sets,
    "tenfold": gram.tenfold,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--work", type=Path, default=Path("benchmark-work"), help="needs 40 GB")
    parser.add_argument("--repeats", type=int, default=1, help="report the median of this many")
    parser.add_argument("--scale", type=float, default=1, help="multiply the generated sets")
    parser.add_argument("--only", nargs="+", default=(), help="names of data sets or shapes")
    parser.add_argument("--rival", type=Path, help="a script to time as benchmarks/baseline.py is")
    options = vars(parser.parse_args())
    names = options.pop("parts") or list(PARTS)
    if unknown := set(names) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    bench = Bench(**options)
    bench.work.mkdir(parents=True, exist_ok=True)
    for name in names:
        print(f"\n## {name}\n\n{PARTS[name].__doc__}")
        PARTS[name](bench)


if __name__ == "__main__":
    main()
