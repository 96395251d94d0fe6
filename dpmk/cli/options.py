"""Options that several commands share, each defined once."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import dpmk
from dpmk.cluster.settings import ClusterSettings
from dpmk.errors import InputError

Text = str | None
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
Store = Annotated[str, Option(metavar="PATH", help="The feature store: a path or a URL.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an earlier result of dpmk's.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only list what would change.")]
Metric = Annotated[Text, Option(metavar="PATH", help="Compare by this metric from `dpmk learn`.")]

Model = Annotated[str, Option(metavar="PATH", help="A model from `dpmk svm --model`.")]
Images = Annotated[Text, Option(metavar="DIR", help="Where the plot's images are now.")]
Files = Annotated[
    list[str] | None,
    Argument(metavar="[FILE]...", help="Files or folders, read as the earlier sets were."),
]
Texts = Annotated[
    list[str] | None, Option("--text", metavar="WORDS", help="A text, in place of files.")
]
NewStore = Annotated[Text, Option(metavar="PATH", help="A feature store, in place of files.")]
Rerank = Annotated[
    Text,
    Option(
        metavar="MEASURE",
        help="Put the neighbours in order by an exact measure: matching or maxsim.",
    ),
]
Features = Annotated[
    list[str] | None,
    Option(metavar="STORE", help="For --rerank, where the searched sets' store is now."),
]

_FIRST = {"store", "gram", "kernel"}  # in --help
_SUIT_ANY_KERNEL = {"seed", "max_features", "use_positions", "mass", "rarity", "pooling"}

_kernel = functools.partial(Option, rich_help_panel="Details of the kernel (rarely needed)")
_cluster = functools.partial(Option, rich_help_panel="Cluster")


def files_or_store(files: list[str] | None, store: Text, texts: list[str] | None) -> Any:
    """What `open_sets` takes."""
    if sum(map(bool, (files, store, texts))) != 1:
        raise InputError("Give the sets either as files or with --store, or give --text.")
    if texts:
        return dpmk.Texts(*texts)
    return files or dpmk.open_store(str(store))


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
    every.sort(key=lambda p: (p.name == "as_json") - (p.name in _FIRST))
    expanded.__signature__ = inspect.Signature(every)  # type: ignore[attr-defined]
    expanded.__annotations__ = {p.name: p.annotation for p in every}
    return expanded


def _kernel_parameters(
    kernel: Annotated[
        Text,
        Option(
            metavar="NAME",
            help="How sets are compared. auto is the best on most data and needs no tuning. dapmk "
            "is the fastest. pmk, vocabulary and spatial are the other published kernels.",
            show_default="dapmk for gram, auto for index, and svm chooses",
        ),
    ] = None,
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
            "--vocabularies",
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
    n_words: Annotated[
        int | None, _kernel("--words", help="Words of a spatial pyramid.", show_default="200")
    ] = None,
    finest_side: Annotated[
        Text, _kernel(metavar="NUMBER", help="Side of the finest bins.", show_default="auto")
    ] = None,
    weights: Annotated[
        Text,
        _kernel(metavar="W0,W1,...", help="One for each level.", show_default="1, 0.5 and so on"),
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
    mass: Annotated[
        Text,
        _kernel(metavar="NAME", help="A bin's worth to a set: count, share, root or presence."),
    ] = None,
    rarity: Annotated[
        float | None, _kernel(metavar="POWER", help="Give more weight to bins that few sets hold.")
    ] = None,
    pooling: Annotated[
        Text,
        _kernel(metavar="SHARE", help="Blend in sets' means and deviations: 0 to 1, or auto."),
    ] = None,
    use_positions: Annotated[
        bool | None,
        _kernel(
            "--use-positions/--ignore-positions",
            help="For auto, whether features match only near the same place.",
            show_default="where that suits the features",
        ),
    ] = None,
    max_features: Annotated[
        int | None, _kernel(help="Use a seeded sample of this many features of a larger set.")
    ] = None,
    seed: Annotated[int | None, _kernel(help="Seed of all sampling.", show_default="0")] = None,
    grids: Annotated[
        Text, _kernel(metavar="GRAM", help="Reuse the fitted kernel of this earlier result.")
    ] = None,
) -> "KernelFlags":
    options = dict(locals())  # each is named as in the kernels' parameters
    given = {name: value for name, value in options.items() if value is not None}
    if given.pop("grids", None):
        from dpmk.storage.publishing.published import open_published

        if given:
            raise InputError("--grids decides the whole kernel. Drop the other kernel options.")
        kinds = "gram", "neighbours", "index"
        return KernelFlags(
            None, {}, open_published(str(grids), lambda of: of.read("grids"), *kinds)
        )
    for name in given.keys() & {"finest_side", "pooling"}:
        given[name] = _number_or_text(given[name])
    if weights:
        given["weights"] = [_number_or_text(weight) for weight in weights.split(",")]
    return KernelFlags(given.pop("kernel", None), given)


@dataclass(frozen=True)
class KernelFlags:
    """The kernel's name and options, or an earlier run's grids, as far as they were given."""

    kind: Text
    options: dict[str, Any]
    grids: Any = None

    def gives_only(self, *names: str) -> bool:
        return not (self.kind or self.grids or self.options.keys() - set(names))

    def request(self, usual: str = "dapmk") -> Any:
        """Parameters, grids, or None if there were no flags.

        Without a kernel's name, it is the `usual` one; but options that shape the bins or scale
        the columns are taken for DAPMK's.
        """
        from dpmk.pyramid.grids.kinds import parameters_class

        if self.grids or not (self.kind or self.options):
            return self.grids
        suits_usual = self.options.keys() <= _SUIT_ANY_KERNEL
        kind = parameters_class(self.kind or (usual if suits_usual else "dapmk"))
        for name in self.options.keys() - {field.name for field in fields(kind)}:
            raise InputError(f"`{name}` does not belong to --kernel {kind.kind}.")
        return kind(**self.options)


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
        Path | None, _cluster(metavar="FILE", help="Run on the scheduler that wrote this file.")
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
Kernel = Annotated[KernelFlags, _kernel_parameters]
