"""The commands to suggest next, by what the data is and by what was just found."""

import os
import shlex
import sys
from contextlib import suppress
from itertools import count
from pathlib import PurePath
from typing import Any, TypeAlias

from dpmk.cli.wording import command_line
from dpmk.errors import DpmkError

Step: TypeAlias = tuple[str, str]
"""A command, and what it is for."""

_MOST_SETS_FOR_A_MATRIX = 30_000
_FEWEST_SETS_TO_LEARN, _FEW_QUERIES = 10, 100
_SMALL_SET = 2000  # features; larger sets are slow to match exactly


def command(name: str, *words: Any, **flags: Any) -> str:
    """A flag that is True stands alone, and one that is None or False is left out."""
    parts = ["dpmk", name]
    for flag, value in flags.items():
        if value is not None and value is not False:
            option, text = f"--{flag.replace('_', '-')}", _short(value)
            is_joined = text.startswith("-")  # or it would be taken for a flag
            parts += (
                [option] if value is True else [f"{option}={text}"] if is_joined else [option, text]
            )
    texts = list(map(_short, words))
    return shlex.join([*parts, *["--"] * any(text.startswith("-") for text in texts), *texts])


def _short(value: Any) -> str:
    """A store in the current folder needs no whole path."""
    path = getattr(value, "path", None)
    return os.path.relpath(path) if path and path.is_relative_to(os.getcwd()) else str(value)


def unused_path(source: Any, ending: str) -> str:
    """In the current folder, as the source's own may be remote or read-only."""
    stem = PurePath(str(source)).name.removesuffix(".zarr").removesuffix(".gram")
    first, dot, rest = ending.partition(".")
    if not dot:
        paths = (f"{stem}{n if n > 1 else ''}.{ending}" for n in count(1))
    else:
        paths = (f"{stem}.{first}{n if n > 1 else ''}.{rest}" for n in count(1))
    return next(path for path in paths if not os.path.lexists(path))


def label_flags(labels: Any) -> dict[str, Any]:
    """Those that gave this table of labels."""
    given = vars(labels) if labels else {}
    return {"labels" if name == "path" else name: value for name, value in given.items()}


def _can_learn(labels: Any) -> bool:
    from dpmk.columns import as_numbers, count_values, encode

    counts = count_values(labels)
    if len(counts) < 2 or sum(counts.values()) < _FEWEST_SETS_TO_LEARN:
        return False
    return 2 * len(counts) <= len(labels) or as_numbers(encode(labels)[0]) is not None


def _has_classes(labels: Any) -> bool:
    from dpmk.columns import count_values

    return 2 <= len(counts := count_values(labels)) <= sum(counts.values()) / 2


def updates_of(store: Any, program: Any) -> list[Step]:
    """The jobs that bring the results in their usual places up to date with a changed store."""
    from dpmk.storage.results.gram import open_result

    steps = []
    with suppress(DpmkError):
        job, settings = open_result(store.location.beside("gram")).rerun()
        steps.append((command_line(job, settings, program), "update its Gram"))
    if store.location.beside("index").zarr_mark():
        steps.append((command("index", store=store.location), "update its index"))
    return steps


def after_ingest(store: Any, program: Any) -> list[Step]:
    if updates := updates_of(store, program):
        return updates
    place, steps = store.location, []
    if _can_learn(store.labels):
        model = unused_path(place, "model")
        steps.append((command("svm", store=place, model=model), "predict the labels"))
    if (store.extraction or {}).get("method") != "precomputed" or not steps:
        steps.append((command("index", store=place), "search the sets"))
    top_k = 10 if len(store) > _MOST_SETS_FOR_A_MATRIX else None
    gram = command("gram", store=place, kernel="auto", top_k=top_k)
    return [*steps, (gram, "find each one's neighbours" if top_k else "compare all pairs")][:2]


def after_gram(result: Any) -> list[Step]:
    place, steps = result.location, []
    if _has_classes(result.labels) and result.column_labels is not None:
        steps.append((command("retrieve", gram=place), "score it against mean pooling"))
    elif _can_learn(result.labels) and result.is_square and not result.plan.top_k:
        steps.append((command("svm", gram=place), "predict the labels"))
    else:
        steps.append((command("retrieve", gram=place, query=result.ids[0]), "list neighbours"))
    if result.is_square and result.plan.parameters["normalize"] and len(result) >= 4:
        steps.append((command("map", gram=place, plot=unused_path("map", "png")), "draw a map"))
    return steps


def after_ranking(ranking: Any, plot: str | None) -> list[Step]:
    if not plot and ranking.queries.image(0):
        return again_with("see them", plot=unused_path("found", "png"))
    result = ranking.result
    if not result.is_square or not ranking.ids.size or not result.store_location.zarr_mark():
        return []
    step = command("match", ranking.query_ids[0], ranking.ids[0, 0], store=result.store_location)
    return [(step, "see what the best one shares with it")]


def after_training(model: Any, validation: Any, store: Any) -> list[Step]:
    """Explain the set for which the model is surest, or else its first."""
    set_id = None
    if validation is not None:
        predictions = validation.predictions
        set_id = predictions.ids[predictions.scores.max(axis=1).argmax()]
    plot = None if set_id is None else unused_path("why", "png")
    step = command("explain", model=model, store=store, id=set_id, plot=plot)
    return [(step, "see which features decide")]


def after_predicting(model: Any, predictions: Any, store: Any) -> list[Step]:
    if store is None or predictions.probabilities is None or not len(predictions):
        return []
    set_id = predictions.ids[predictions.probabilities.max(axis=1).argmin()]
    step = command("explain", model=model, store=store, id=set_id, plot=unused_path("why", "png"))
    return [(step, "look at the least certain one")]


def after_index(index: Any, store: Any) -> list[Step]:
    from dpmk.ingest.listing import Listing
    from dpmk.ingest.sources import is_of_texts

    place = index.location
    if image := Listing.of(index).image(0):
        plot = unused_path("found", "png")
        return [(command("search", os.path.relpath(image), index=place, plot=plot), "find photos")]
    if is_of_texts(index.extraction):
        return [(command("search", index=place, text="a few words", rerank="maxsim"), "find texts")]
    out = unused_path("neighbours", "csv")
    return [(command("search", index=place, store=store, out=out), "list each set's neighbours")]


def after_search(index: Any, sizes: Any) -> list[Step]:
    """MaxSim suits an encoder's tokens. The exact matching is quick for a few small sets."""
    from dpmk.ingest.sources import is_of_texts

    is_quick = 0 < len(sizes) <= _FEW_QUERIES and sizes.max() <= _SMALL_SET
    measure = "maxsim" if is_of_texts(index.extraction) else "matching" if is_quick else None
    return again_with("order them feature by feature", rerank=measure) if measure else []


def again_with(purpose: str, **flags: Any) -> list[Step]:
    """The command as it was typed, with further flags."""
    name, *typed = sys.argv[1:]
    return [(f"{command(name, **flags)} {shlex.join(typed)}", purpose)]
