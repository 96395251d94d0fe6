"""`ingest_files` with an encoder against a plain batched loop, each with its model already loaded.

    python benchmarks/encoding.py images FOLDER --encoder facebook/dinov2-small
    python benchmarks/encoding.py texts TABLE.csv --encoder sentence-transformers/all-MiniLM-L6-v2

The table has a column "text". The loop stores nothing, and is timed with its best batch size.
"""

import argparse
import csv
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

import dpmk

MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def pixels_of(paths: list[Path]) -> dict[str, Any]:
    images = np.stack([cv2.resize(cv2.imread(str(path)), (224, 224))[..., ::-1] for path in paths])
    pixels = (images.astype(np.float32) / 255 - MEAN) / SPREAD
    return {"pixel_values": torch.from_numpy(pixels).permute(0, 3, 1, 2)}


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=["images", "texts"])
    parser.add_argument("source", type=Path)
    parser.add_argument("--encoder", required=True)
    options = parser.parse_args()
    model, flags = AutoModel.from_pretrained(options.encoder).eval(), {"encoder": options.encoder}
    if options.what == "images":
        items, prepare = sorted(options.source.rglob("*.jpg")), pixels_of
    else:
        with options.source.open(newline="") as file:
            items = [row["text"] for row in csv.DictReader(file)]
        tokenizer, flags["text_column"] = AutoTokenizer.from_pretrained(options.encoder), "text"

        def prepare(texts: list[str]) -> Any:
            return tokenizer(texts, padding=True, truncation=True, return_tensors="pt")

    @torch.inference_mode()
    def loop(size: int) -> None:
        for first in range(0, len(items), size):
            model(**prepare(items[first : first + size])).last_hidden_state.numpy()

    with tempfile.TemporaryDirectory() as folder:

        def ingest() -> None:
            dpmk.ingest_files(options.source, Path(folder, "s.zarr"), overwrite=True, **flags)

        ingest()
        plain, ours = min(seconds_of(lambda n=n: loop(n)) for n in (8, 32)), seconds_of(ingest)
    print(f"{len(items):,} sets: dpmk {ours:.1f} s, loop {plain:.1f} s, ratio {plain / ours:.2f}")


if __name__ == "__main__":
    main()
