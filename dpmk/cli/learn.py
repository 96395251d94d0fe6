"""`dpmk learn`: a metric from labels or pairs."""

from typing import Annotated, Any

from typer import Option

import dpmk
from dpmk.cli.labels import Labels
from dpmk.cli.options import Json, Overwrite, Text
from dpmk.cli.output import print_result, show_progress
from dpmk.cli.suggestions import command, label_flags, unused_path
from dpmk.errors import InputError


def learn(
    gram: Annotated[str, Option(metavar="PATH", help="A square matrix from `dpmk gram`.")],
    out: Annotated[str, Option(metavar="PATH", help="Where to save the metric.")],
    labels: Labels,
    pairs: Annotated[
        Text, Option(metavar="TABLE", help="Learn from rows of id, id, 1 (similar) or 0.")
    ] = None,
    holdout: Annotated[
        float, Option(metavar="SHARE", help="Leave this share of each class for testing.")
    ] = 0.0,
    max_basis: Annotated[int, Option(help="Learn from at most this many sets.")] = 2048,
    bounds: Annotated[
        tuple[float, float] | None,
        Option(
            metavar="SIMILAR DISSIMILAR",
            help="Squared distances to reach, as multiples of the median.",
            show_default="by validation",
        ),
    ] = None,
    slack: Annotated[
        float | None, Option(help="The cost of missing a bound.", show_default="by validation")
    ] = None,
    n_constraints: Annotated[
        int | None,
        Option("--constraints", help="Use at most this many pairs.", show_default="40 a set"),
    ] = None,
    validate: Annotated[bool, Option(help="Keep a metric only if it beats none.")] = True,
    seed: Annotated[int, Option(help="Seed of all sampling.")] = 0,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Use labels or pairs to learn a better measure of similarity.

    The result is a metric, for the --metric of index, retrieve, map and svm.

    Examples:
        dpmk learn --gram photos.gram.zarr --out photos.metric --holdout 0.3
    """
    options = dict(locals())  # each is named as in `learn_metric`
    del options["as_json"]
    if labels and pairs:
        raise InputError("Give --labels or --pairs, not both.")
    with show_progress() as progress:
        metric = dpmk.learn_metric(**options, progress=progress)
    facts = {name: value for name, value in metric.facts.items() if name != "extraction"}
    setting = "none; it equals the plain kernel"
    if facts["learned"]:
        setting = "bounds {:g} and {:g}, slack {:g}".format(*facts["bounds"], facts["slack"])
    fields = {
        "Metric": metric.location,
        "Sets": f"{facts['n_basis']:,} in the basis; {facts['n_seen']:,} will not be scored",
        "Learned": setting,
        "Validation": _change(facts, "validation"),
        "Held out": _change(facts, "held_out"),
    }
    steps = []
    if facts["learned"] and holdout and not pairs:
        scoring = command("retrieve", gram=gram, metric=out, **label_flags(labels))
        steps.append((scoring, "score the sets that it has not seen"))
    if facts["learned"]:
        store, index = dpmk.open_gram(gram).store_location, unused_path(out, "index.zarr")
        steps.append((command("index", store=store, metric=out, out=index), "search by it"))
    print_result(as_json, {"out": metric.location, **facts}, fields, steps=steps)


def _change(facts: dict[str, Any], name: str) -> Text:
    if (before := facts.get(f"{name}_before")) is None:
        return None
    return f"{facts['measure']} {before:.1%} without it, {facts[f'{name}_after']:.1%} with it"
