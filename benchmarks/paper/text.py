"""Learned embeddings: each post of 20 Newsgroups as the set of its tokens' vectors.

Needs onnxruntime, tokenizers 1.0 or later, and huggingface_hub, which fetches the encoder.
"""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

import numpy as np

import dpmk
from benchmarks.paper import methods
from benchmarks.paper.rivals import OURS, compare
from benchmarks.paper.scores import Collection
from benchmarks.paper.study import Study, print_table

ENCODER = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers/all-MiniLM-L6-v2, as ONNX
POSTS_PER_GROUP = 30
MOST_TOKENS = 128
RIVALS = {
    "Mean pooling + cosine": methods.mean_and_cosine,
    "Mean pooling + RBF": methods.mean_and_rbf,
    "VLAD": methods.vlad,
    "Exact MaxSim": methods.max_sim,
}


def report(study: Study) -> None:
    @cache
    def load() -> Collection:
        store = study.work / "newsgroups.zarr"
        if not store.exists():
            labels, posts = _draw_posts(study.data / "text" / "20newsgroups-train.tab")
            dpmk.write_store(store, list(_encode(posts)), labels=labels)
        return Collection.of("newsgroups", dpmk.open_store(store))

    rows = compare(study, "newsgroups", load, OURS | RIVALS, ("map", "accuracy"))
    header = ["Method", "Mean average precision", "SVM accuracy", "Seconds"]
    print_table("Token vectors of 20 Newsgroups", header, rows)


def _draw_posts(table: Path) -> tuple[list[str], list[str]]:
    by_group: dict[str, list[str]] = {}
    for line in table.read_text(encoding="utf-8").splitlines()[3:]:  # past the column headers
        group, _, post = line.partition("\t")
        if post.strip():
            by_group.setdefault(group, []).append(post)
    rng = np.random.default_rng(0)
    drawn = [
        (group, posts[index])
        for group, posts in sorted(by_group.items())
        for index in rng.choice(len(posts), POSTS_PER_GROUP, replace=False)
    ]
    return [group for group, _ in drawn], [post for _, post in drawn]


def _encode(posts: list[str]) -> Iterator[np.ndarray]:
    """Each post's token vectors, at unit length as MaxSim wants them."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json"))
    tokenizer.padding, tokenizer.truncation = None, Truncation(MOST_TOKENS)
    encode = tokenizer.compile().encode
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    encoder = onnxruntime.InferenceSession(
        hf_hub_download(ENCODER, "onnx/model.onnx"), options, providers=["CPUExecutionProvider"]
    )
    for post in posts:
        ids = np.array([encode(post).ids], np.int64)
        inputs = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        vectors = encoder.run(["last_hidden_state"], {"input_ids": ids, **inputs})[0][0]
        yield vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
