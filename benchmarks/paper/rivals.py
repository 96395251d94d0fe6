"""dpmk's kernels beside their rivals, in quality and in time."""

import math
import time
from collections.abc import Callable, Iterator, Mapping

import dpmk
from benchmarks.paper import methods
from benchmarks.paper.scores import N_MATCHED_PAIRS, Collection, exact_cost, score
from benchmarks.paper.study import Method, Study, method_of, print_table, shown

OURS = {
    "DAPMK": method_of(dpmk.DAPMK()),
    "PMK": method_of(dpmk.PMK()),
    "Vocabulary": method_of(dpmk.VocabularyPMK()),
    "Vocabulary, binarized": method_of(dpmk.VocabularyPMK(binarize=True)),
}
RIVALS = {
    "Bag of words": methods.bag_of_words,
    "VLAD": methods.vlad,
    "VLAD, binarized": methods.binarized_vlad,
    "Mean pooling + RBF": methods.mean_and_rbf,
    "Sliced Wasserstein": methods.sliced_wasserstein,
}
UNSEEDED = (methods.mean_and_rbf, methods.mean_and_cosine, methods.max_sim)
_SETS_TO_WARM_UP = 20


def report(study: Study) -> None:
    measures = ("map", "accuracy", "correlation")
    rows = [*compare(study, "eth400", lambda: study.collection("eth400"), OURS | RIVALS, measures)]
    seconds = study.once(["seconds", "eth400", "exact"], _exact_seconds, study)
    rows.append(["Exact matching", "", "", "-1", f"{seconds:,.0f} (from a sample of pairs)"])
    header = ["Method", "Mean average precision", "SVM accuracy", "Rank correlation", "Seconds"]
    print_table("The rivals on eth400", header, rows)


def compare(
    study: Study,
    name: str,
    load: Callable[[], Collection],
    entrants: Mapping[str, Method],
    measures: tuple[str, ...],
) -> Iterator[list[str]]:
    """A table's row for each method."""

    def quality(method: Method, seed: int) -> dict[str, float]:
        return score(load(), method(load().sets, seed))

    def seconds(method: Method) -> float:
        sets = load().sets
        method(sets[:_SETS_TO_WARM_UP], 0)
        start = time.perf_counter()
        method(sets, 0)
        return time.perf_counter() - start

    for title, method in entrants.items():
        seeds = study.seeds[: 1 if method in UNSEEDED else None]
        runs = [study.once([name, title, seed], quality, method, seed) for seed in seeds]
        took = study.once(["seconds", name, title], seconds, method)
        yield [title, *(shown(runs, measure) for measure in measures), f"{took:.2f}"]


def _exact_seconds(study: Study) -> float:
    eth400 = study.collection("eth400")
    start = time.perf_counter()
    for one, other in zip(*eth400.pairs, strict=True):
        exact_cost(eth400.sets[one], eth400.sets[other])
    return (time.perf_counter() - start) / N_MATCHED_PAIRS * math.comb(len(eth400.sets), 2)
