"""Measure dpmk's untuned answers beside tuned rivals. Prints the tables of docs/choosing.md.

    python -m benchmarks.panel STORES --work FOLDER             everything
    python -m benchmarks.panel STORES classes --only musk1 news

That page says which feature stores the folder STORES holds. Everything runs on one thread. The
rivals need faiss, and the slides' rival needs PyTorch.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.panel import parts
from benchmarks.panel.shuffled import report_shuffled
from benchmarks.paper.study import Study

PARTS = {
    "classes": parts.report_classes,
    "slides": parts.report_slides,
    "retrieval": parts.report_retrieval,
    "images": parts.report_images,
    "search": parts.report_search,
    "shuffled": report_shuffled,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stores", type=Path)
    parser.add_argument("parts", nargs="*", metavar="part", help=", ".join(PARTS))
    parser.add_argument("--only", nargs="+", default=parts.CLASSIFIED, help="stores to classify")
    parser.add_argument("--work", type=Path, help="results found here are not measured again")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if unknown := [part for part in args.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]!r}; choose from {', '.join(PARTS)}")
    chosen = PARTS | {"classes": partial(parts.report_classes, names=tuple(args.only))}
    with tempfile.TemporaryDirectory() as scratch, threadpool_limits(1):
        study = Study(args.stores, args.work or Path(scratch), Path(), range(args.seeds))
        for part in args.parts or PARTS:
            chosen[part](study)


if __name__ == "__main__":
    main()
