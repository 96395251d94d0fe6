"""Gated attention MIL (Ilse, Tomczak and Welling, 2018), the usual network for slides."""

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import nn

import dpmk

HIDDEN, EPOCHS, LEARNING_RATE = 128, 15, 5e-4


class GatedAttention(nn.Module):
    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(dimension, HIDDEN), nn.ReLU())
        self.content, self.gate = nn.Linear(HIDDEN, HIDDEN), nn.Linear(HIDDEN, HIDDEN)
        self.attend, self.decide = nn.Linear(HIDDEN, 1), nn.Linear(HIDDEN, 1)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        hidden = self.embed(features)
        attention = self.attend(self.content(hidden).tanh() * self.gate(hidden).sigmoid())
        return self.decide((attention.softmax(dim=0) * hidden).sum(dim=0))


def attention_auroc(store: dpmk.FeatureStore, folds: list[int], seed: int) -> float:
    """`folds` has the fold in which each set is tested."""
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    every = torch.tensor(np.asarray(store.read(0, len(store)), np.float32))
    sets = ((every - every.mean(dim=0)) / every.std(dim=0)).split(store.sizes.tolist())
    targets, rng = torch.tensor(store.labels).float()[:, None], np.random.default_rng(seed)
    scores = np.empty(len(sets))
    for fold in set(folds):
        network, is_tested = GatedAttention(store.dimension), np.equal(folds, fold)
        optimiser = torch.optim.Adam(network.parameters(), LEARNING_RATE, weight_decay=1e-4)
        for _ in range(EPOCHS):
            for one in rng.permutation(np.flatnonzero(~is_tested)):
                optimiser.zero_grad()
                logit = network(sets[one])
                nn.functional.binary_cross_entropy_with_logits(logit, targets[one]).backward()
                optimiser.step()
        with torch.no_grad():
            scores[is_tested] = [network(sets[one]).item() for one in np.flatnonzero(is_tested)]
    return float(roc_auc_score(store.labels, scores))
