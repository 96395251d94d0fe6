"""`dpmk demo`: the real job, on data that comes with scikit-learn."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option

import dpmk
from dpmk.cli.options import Cluster, Json
from dpmk.cli.output import print_result, printable, show_progress
from dpmk.errors import StoreError


def demo(
    cluster: Cluster,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("dpmk-demo"),
    as_json: Json = False,
) -> None:
    """Classify handwritten digits as sets of patches. Needs no download."""
    import numpy as np
    from sklearn.model_selection import StratifiedKFold, cross_val_score
    from sklearn.svm import SVC

    sets, labels = dpmk.load_digit_sets()
    path = out / "digits.zarr"
    try:
        store = dpmk.open_store(path)
    except StoreError:  # not there, or cut off; the writer refuses anything else
        store = dpmk.write_store(path, sets, labels=labels)
    if not np.array_equal(store.sizes[: len(sets)], [len(features) for features in sets]):
        raise StoreError(f"{path} holds other data than the demo's. Choose another --out.")
    with show_progress() as progress:
        gram = dpmk.compute_gram(store, client=cluster, progress=progress)
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    svm = SVC(kernel="precomputed", C=10)
    accuracy = cross_val_score(svm, gram.to_numpy(), gram.labels, cv=folds).mean()

    data = {"store": store.location, "gram": gram.location, "n_sets": len(store)}
    fields = {
        "Sets": f"{len(store):,} digits of {store.sizes.min()} to {store.sizes.max()} patches",
        "Accuracy": f"{accuracy:.1%} (SVM, 5-fold cross-validation)",
    }
    features, matrix = _as_argument(path), _as_argument(out / "digits.gram.zarr")
    suggestions = [
        "\nTry next:",
        f"  dpmk info {matrix}",
        f"  dpmk retrieve --gram {matrix} --query 42",
        f"  dpmk svm --gram {matrix}",
        f"  dpmk gram --store {features} --top-k 10",
    ]
    print_result(as_json, data | {"accuracy": accuracy}, fields, suggestions)


def _as_argument(path: Path) -> str:
    text = f"./{path}" if str(path).startswith("-") else str(path)
    return printable(shlex.quote(text))
