"""What every part of the benchmark is given: folders, sizes, and stores made on demand."""

import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import dpmk
from benchmarks import shapes
from benchmarks.datasets import store_of


@dataclass(frozen=True)
class Bench:
    data: Path
    work: Path
    repeats: int = 1
    scale: float = 1.0
    """Multiplies the number of sets in generated stores."""
    rival: Path | None = None
    only: tuple[str, ...] = ()

    def wants(self, name: str) -> bool:
        return not self.only or name in self.only

    def count(self, usual: int) -> int:
        return max(round(usual * self.scale), 4)

    def real(self, name: str) -> Path:
        return store_of(name, self.data, self.work)

    def generated(self, name: str, make: Callable[[], Iterable[np.ndarray]]) -> Path:
        path = self.work / f"{name}.zarr"
        if not path.exists():
            dpmk.write_store(path, make())
        return path

    def mixed(self, n_sets: int) -> Path:
        source = dpmk.open_store(self.real("eth3280"))
        return self.generated(f"mixed-{n_sets}", lambda: shapes.mixed(source, n_sets)[0])

    def warm(self, store: Path) -> Path:
        """Read a store once, so that whoever goes first does not pay for the disk."""
        for file in store.rglob("*"):
            if file.is_file():
                file.read_bytes()
        return store

    def fresh(self, name: str) -> Path:
        """A place for an output, with nothing left to resume."""
        shutil.rmtree(self.work / name, ignore_errors=True)
        return self.work / name
