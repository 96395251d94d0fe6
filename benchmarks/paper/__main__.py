"""Reproduce the paper, and measure the kernels' quality. Prints the tables of the docs.

    python -m benchmarks.paper DATA                      everything
    python -m benchmarks.paper DATA bounds figures       the paper alone
    python -m benchmarks.paper DATA side --work FOLDER   keep stores and results, to go on later

docs/choosing.md says what DATA holds. Everything runs on one thread.
"""

import argparse
import tempfile
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.paper import accuracy, figures, rivals, side, text
from benchmarks.paper.study import Study

PARTS = {
    "bounds": figures.report_bounds,
    "figures": figures.report_retrieval,
    "defaults": accuracy.report_defaults,
    "best": accuracy.report_best,
    "side": side.report,
    "rivals": rivals.report,
    "text": text.report,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part", help=", ".join(PARTS))
    parser.add_argument("--work", type=Path, help="results found here are not measured again")
    parser.add_argument("--images", type=Path, default=Path(), help="the folder for the plots")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    if args.seeds < 1:
        parser.error("--seeds must be 1 or more")
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        study = Study(args.data, args.work or Path(scratch), args.images, range(args.seeds))
        for part in args.parts or PARTS:
            PARTS[part](study)


if __name__ == "__main__":
    main()
