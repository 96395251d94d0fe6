"""A text's token vectors. A long text goes through the model in windows, so none of it is lost."""

from functools import lru_cache
from typing import Any

import numpy as np

from dpmk.blocks import group_into_blocks
from dpmk.ingest.encoders.models import Encoder, load_model, run, transformers, unit_vectors
from dpmk.ingest.findings import Finding, FoundSet

_WINDOW_TOKENS, _BATCH_TOKENS = 512, 2048


def encode(encoder: Encoder, sets: list[FoundSet]) -> list[list[Finding]]:
    model, tokenizer = load_model(encoder, "input_ids"), _tokenizer(encoder)
    most = min(
        tokenizer.model_max_length,
        getattr(model.config, "max_position_embeddings", _WINDOW_TOKENS),
        _WINDOW_TOKENS,
    )
    windows = tokenizer(
        [found.raw for found in sets],
        truncation=True,
        max_length=most,
        return_overflowing_tokens=True,
        return_special_tokens_mask=True,
    )
    tokens, vectors = windows["input_ids"], {}
    lengths = np.array([len(own) for own in tokens])
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]  # little is padding
    for block in group_into_blocks((lengths[order], _BATCH_TOKENS)):
        batch = order[block]
        mask = np.arange(lengths[batch[0]]) < lengths[batch, np.newaxis]
        ids = np.full(mask.shape, tokenizer.pad_token_id or 0)
        ids[mask] = np.concatenate([tokens[window] for window in batch])
        hidden = unit_vectors(run(model, input_ids=ids, attention_mask=mask.astype(int)))
        for window, own in zip(batch, hidden, strict=True):
            vectors[window] = own[
                np.flatnonzero(np.equal(windows["special_tokens_mask"][window], 0))
            ]
    parts: list[list[np.ndarray]] = [[] for _ in sets]
    for window in sorted(vectors):
        parts[windows["overflow_to_sample_mapping"][window]].append(vectors[window])
    for found, own in zip(sets, parts, strict=True):
        found.features = np.concatenate(own) if own else found.features
    return [[found] for found in sets]


@lru_cache(maxsize=1)
def _tokenizer(encoder: Encoder) -> Any:
    with encoder.loading():
        return transformers.AutoTokenizer.from_pretrained(**encoder.source)
