"""`dpmk demo`: the real job, on data that comes with scikit-learn."""

from pathlib import Path
from typing import Annotated

from typer import Option

import dpmk
from dpmk.cli.options import Cluster, Json
from dpmk.cli.output import print_result, show_progress
from dpmk.cli.suggestions import command
from dpmk.errors import StoreError


def demo(
    cluster: Cluster,
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("dpmk-demo"),
    as_json: Json = False,
) -> None:
    """Try dpmk on handwritten digits, with no download.

    It writes a feature store and its Gram, on which to try the other commands.

    Examples:
        dpmk demo
    """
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
    steps = [
        (command("retrieve", gram=gram.location, query=42), "list neighbours"),
        (command("svm", gram=gram.location), "validate an SVM"),
        (command("info", gram.location), "describe the result"),
    ]
    print_result(as_json, data | {"accuracy": accuracy}, fields, steps=steps)
