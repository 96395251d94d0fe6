"""Options that several commands share, each defined once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from dpmk.cluster.settings import ClusterSettings
from dpmk.errors import InputError

Text = str | None
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Store = Annotated[str, Option(metavar="PATH", help="The feature store: a path or a URL.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result of dpmk's.")]
Metric = Annotated[Text, Option(metavar="PATH", help="Compare by this metric from `dpmk learn`.")]

_kernel = functools.partial(Option, rich_help_panel="Kernel")
_cluster = functools.partial(Option, rich_help_panel="Cluster")


def expand_groups(command: Callable) -> Callable:
    """Replace each parameter of the type `Annotated[..., build]` with a group of options.

    The options are the parameters of the function `build`. The command gets what it returns.
    """
    own, groups = [], {}
    for name, parameter in inspect.signature(command).parameters.items():
        build = getattr(parameter.annotation, "__metadata__", [None])[0]
        if inspect.isfunction(build):
            groups[name] = build, inspect.signature(build).parameters
        else:
            own.append(parameter)

    @functools.wraps(command)
    def expanded(**given: Any) -> Any:
        for name, (build, options) in groups.items():
            given[name] = build(**{option: given.pop(option) for option in options})
        return command(**given)

    grouped = [option for _, options in groups.values() for option in options.values()]
    every = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *grouped)]
    expanded.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in every}
    return expanded


def _kernel_parameters(
    kernel: Annotated[Text, _kernel(metavar="dapmk|pmk|vocabulary", show_default="dapmk")] = None,
    n_components: Annotated[
        int | None,
        _kernel("--components", help="Dimension k of each projection.", show_default="30"),
    ] = None,
    n_pyramids: Annotated[
        int | None,
        _kernel(
            "--projections",
            "--shifts",
            "--trees",
            help="Number H of pyramids to average. For pmk, 0 is one unshifted grid.",
            show_default="10",
        ),
    ] = None,
    n_levels: Annotated[
        int | None, _kernel("--levels", help="Levels L of a pyramid.", show_default="6")
    ] = None,
    branching: Annotated[
        int | None, _kernel(help="Parts that a vocabulary's bin splits into.", show_default="5")
    ] = None,
    finest_side: Annotated[
        Text, _kernel(metavar="NUMBER", help="Side of the finest bins.", show_default="auto")
    ] = None,
    weights: Annotated[
        Text,
        _kernel(metavar="W0,W1,...", help="One for each level.", show_default="1,0.5,0.25,..."),
    ] = None,
    normalize: Annotated[
        bool | None,
        _kernel("--normalize/--no-normalize", help="Score each set 1 against itself (default)."),
    ] = None,
    standardize: Annotated[
        bool | None, _kernel("--standardize", help="Give each column mean 0 and deviation 1.")
    ] = None,
    unit_length: Annotated[
        bool | None, _kernel("--unit-length", help="Scale each feature to length 1.")
    ] = None,
    binarize: Annotated[
        bool | None,
        _kernel("--binarize", help="For a vocabulary, cut each column at its median."),
    ] = None,
    balance: Annotated[
        float | None,
        _kernel(help="For a vocabulary, even out the columns' spreads: 0 to 1.", show_default="0"),
    ] = None,
    max_features: Annotated[
        int | None, _kernel(help="Use a seeded sample of this many features of a larger set.")
    ] = None,
    seed: Annotated[int | None, _kernel(help="Seed of all sampling.", show_default="0")] = None,
    grids: Annotated[Text, _kernel(metavar="GRAM", help="Use this earlier run's grids.")] = None,
) -> Any:
    options = dict(locals())  # each is named as in the kernels' parameters
    given = {name: value for name, value in options.items() if value is not None}
    if given.pop("grids", None):
        from dpmk.storage.results.gram import open_result

        if given:
            raise InputError("--grids decides the whole kernel. Drop the other kernel options.")
        return open_result(str(grids)).grids
    if not given.pop("kernel", None) and not given:
        return None
    if finest_side:
        given["finest_side"] = _number_or_text(finest_side)
    if weights:
        given["weights"] = [_number_or_text(weight) for weight in weights.split(",")]
    from dpmk.pyramid.grids.kinds import parameters_class

    kind = parameters_class(kernel or "dapmk")
    for name in given.keys() - {field.name for field in fields(kind)}:
        raise InputError(f"`{name}` does not belong to --kernel {kind.kind}.")
    return kind(**given)


def _number_or_text(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text  # "auto", or a mistake that the parameters' own check will name


def _cluster_settings(
    scheduler: Annotated[
        Text, _cluster(metavar="ADDRESS", help="Run on this Dask scheduler.")
    ] = None,
    scheduler_file: Annotated[
        Path | None, _cluster(help="Run on the scheduler that wrote this file.")
    ] = None,
    workers: Annotated[
        int | None, _cluster(help="Run here, on this many cores.", show_default="all")
    ] = None,
    wait_for_workers: Annotated[int, _cluster(help="Start once this many have joined.")] = 1,
    wait_timeout: Annotated[
        float, _cluster(metavar="SECONDS", help="Give up after this long without workers.")
    ] = ClusterSettings.wait_timeout,
) -> ClusterSettings:
    return ClusterSettings(scheduler, scheduler_file, workers, wait_for_workers, wait_timeout)


Cluster = Annotated[ClusterSettings, _cluster_settings]
Kernel = Annotated[Any, _kernel_parameters]
"""A kernel's parameters, an earlier run's grids, or None if the command got no such flag."""
