"""The benchmarks' data: public sets from a data folder, and generated point clouds.

    DATA/eth80/<class>/<object>-<view>.jpg
    DATA/caltech101/<class>/*.jpg
    DATA/mil/musk1.csv, elephant.csv        no header; label, bag, features

docs/choosing.md says where to get them.
"""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

import dpmk

# The paper does not name its five views. Only the other two fives serve to choose parameters.
ETH_VIEWS = {
    "eth400": ("090-000", "090-045", "090-090", "066-153", "035-045"),
    "eth400-b": ("090-180", "090-225", "090-270", "066-333", "035-225"),
    "eth400-c": ("090-135", "090-315", "090-022", "066-063", "035-135"),
}
BAGS = ("musk1", "elephant")
CLOUDS = ("clouds-coarse", "clouds-fine")
CLOUD_POINTS = 2000
CLOUDS_PER_CLASS = 20


def store_of(name: str, data_folder: Path, work_folder: Path) -> Path:
    """The feature store of a data set, which is made in the work folder unless it is there."""
    data_folder, store = Path(data_folder), Path(work_folder) / f"{name}.zarr"
    if not store.exists():
        # A store that was cut short must not be taken for a whole one.
        unfinished = store.with_suffix(".unfinished")
        store.parent.mkdir(parents=True, exist_ok=True)
        _make_store(name, data_folder, unfinished)
        unfinished.rename(store)
    return store


def _make_store(name: str, data: Path, store: Path) -> None:
    if name in CLOUDS:
        clouds, labels = make_clouds(name)
        dpmk.write_store(store, clouds, labels=labels, overwrite=True)
    elif name in BAGS:
        columns = {"header": False, "label_column": 0, "id_column": 1}
        dpmk.ingest_files(data / "mil" / f"{name}.csv", store, overwrite=True, **columns)
    elif name == "caltech":
        dense = {"grid_step": 8, "position_weight": 1500}
        dpmk.ingest_files(data / "caltech101", store, overwrite=True, **dense)
    elif name == "eth3280":
        dpmk.ingest_files(data / "eth80", store, overwrite=True, group_pattern="^[^-]+")
    elif name in ETH_VIEWS:
        every = dpmk.open_store(store_of("eth3280", data, store.parent))
        views = re.compile(rf"-({'|'.join(ETH_VIEWS[name])})\.\w+$")
        kept = np.flatnonzero([bool(views.search(set_id)) for set_id in every.ids])
        columns = {column: getattr(every, column)[kept] for column in ("ids", "labels", "groups")}
        dpmk.write_store(store, every[kept], overwrite=True, **columns)
    else:
        raise ValueError(f"Put the store {name}.zarr in the work folder. It cannot be made here.")


def make_clouds(name: str, seed: int = 0) -> tuple[list[np.ndarray], np.ndarray]:
    """Five classes of noisy 3-D surfaces, each cloud with points of its own."""
    rng = np.random.default_rng(seed)
    make: Callable = _rounded_box if name == "clouds-coarse" else _rippled_sphere
    labels = np.repeat(np.arange(5), CLOUDS_PER_CLASS)
    clouds = []
    for label in labels:
        directions = rng.normal(size=(CLOUD_POINTS, 3))
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        clouds.append(make(directions, label, rng).astype(np.float32))
    return clouds, labels


def _rounded_box(directions: np.ndarray, label: int, rng: np.random.Generator) -> np.ndarray:
    """Classes differ in their proportions by 40%; each cloud is also stretched and moved."""
    proportions = np.array([(1, 1, 1), (1.4, 1, 1), (1, 1.4, 1), (1, 1, 1.4), (1.4, 1.4, 1)])[label]
    surface = directions / np.linalg.norm(directions, ord=4, axis=1, keepdims=True)
    placed = surface * proportions * rng.normal(1, 0.07, 3) + rng.normal(0, 0.07, 3)
    return placed + rng.normal(0, 0.01, directions.shape)


def _rippled_sphere(directions: np.ndarray, label: int, rng: np.random.Generator) -> np.ndarray:
    """Classes differ only in the frequency of ripples that are 2% of the radius high."""
    ripples = np.sin(directions * (8 + 3 * label)).sum(axis=1, keepdims=True) / np.sqrt(3)
    return directions * (1 + 0.02 * ripples) + rng.normal(0, 0.005, directions.shape)
