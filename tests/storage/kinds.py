"""Every kind of store behind one interface: two versions to write, and their answers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import dpmk
from dpmk.pyramid.feature_set import extras_of
from tests.samples import clustered_sets, labels_of

KERNEL, ALONE = dpmk.DAPMK(3, 2, 3), dpmk.ClusterSettings(workers=1)
SETS = clustered_sets(10, most=6)
# The second version has sets of the same sizes, so that nothing but their values tells it apart.
VERSIONS = (SETS, [-features for features in SETS])
IDS = tuple([f"{version}-{number}" for number in range(len(SETS))] for version in "ab")
GROUPS = (np.arange(len(SETS)), None)  # so that a replacement has a column to drop


@dataclass
class Kind:
    write: Callable
    """Takes a version's inputs, the path and `overwrite`."""
    open: Callable
    answers: Callable

    def read(self, path):
        return self.listed(self.open(path))

    def listed(self, handle):
        return [np.asarray(answer).tolist() for answer in self.answers(handle)]


@dataclass
class Inputs:
    store: dpmk.FeatureStore
    gram: dpmk.Gram
    model: dpmk.Model
    metric: dpmk.Metric

    @classmethod
    def make(cls, folder, version):
        store = dpmk.write_store(
            folder / "sets", VERSIONS[version], IDS[version], labels_of(10), GROUPS[version]
        )
        gram = dpmk.compute_gram(store, kernel=KERNEL)
        metric = dpmk.learn_metric(gram, folder / "metric", validate=False)
        return cls(store, gram, dpmk.train_svm(gram, C=1), metric)


def _extras(of):
    """Both versions have positions, and a replacement has weights to drop."""
    features = of.store.read(0, len(of.store))
    weights = None if of.store.groups is None else abs(features[:, 0])
    return {"positions": features[:, :2], "weights": weights}


def _signatures(result):
    return [field.tolist() for part in result.signatures() for field in part]


def _searches(index):
    return [index.ids, *index.search(SETS, 2, "exact"), *index.search(SETS, 2, "hash")]


KINDS = {
    "features": Kind(
        lambda of, path, **how: dpmk.write_store(
            path, of.store, of.store.ids, of.store.labels, of.store.groups, **_extras(of), **how
        ),
        dpmk.open_store,
        lambda store: [
            store.ids,
            store.labels,
            store.groups,
            *store,
            *extras_of(store.read(0, len(store))).values(),
        ],
    ),
    "gram": Kind(
        lambda of, path, **how: dpmk.compute_gram(
            of.store, path, KERNEL, ALONE, tile_size=6, **how
        ),
        dpmk.open_gram,
        lambda gram: [
            gram.ids,
            gram.labels,
            gram.groups,
            gram.to_numpy(),
            gram.grids.digest,
            *_signatures(gram),
        ],
    ),
    "neighbours": Kind(
        lambda of, path, **how: dpmk.compute_neighbours(of.store, path, KERNEL, ALONE, k=2, **how),
        dpmk.open_neighbours,
        lambda top: [top.ids, top.positions, top.scores, top.grids.digest, *_signatures(top)],
    ),
    "model": Kind(
        lambda of, path, **how: of.model.save(path, **how),
        dpmk.open_model,
        lambda model: [model.support_ids, model.predict(SETS), model.decision_function(SETS)],
    ),
    "metric": Kind(
        lambda of, path, **how: dpmk.learn_metric(of.gram, path, validate=False, **how),
        dpmk.open_metric,
        lambda metric: [metric.record.digest, *metric.embed(metric.record.basis)],
    ),
    "index": Kind(
        lambda of, path, **how: dpmk.build_index(
            of.store, path, None, ALONE, metric=of.metric, n_bits=64, **how
        ),
        dpmk.open_index,
        _searches,
    ),
}
