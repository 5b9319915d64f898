"""How many shards a query must search to find its ten nearest neighbours, beside faiss's k-means.

The texts are the first paragraphs of the docstrings of installed packages. The first run downloads
all-MiniLM-L6-v2 and embeds them, which takes some minutes; the vectors are then kept in .cache/.
"""

import ast
import importlib.util
import random
from itertools import batched
from pathlib import Path

import faiss
import numpy as np

from benchmarks.report import row, table
from stream_wkm import WeightedKMeans

CACHE = Path(__file__).parent.parent / ".cache" / "docstrings-minilm.npy"
ENCODER = "Xenova/all-MiniLM-L6-v2"  # sentence-transformers/all-MiniLM-L6-v2, as ONNX
PACKAGES = ("matplotlib", "numba", "numpy", "pandas", "polars", "pyarrow", "river", "scipy", "sklearn")
TEXTS, QUERIES, TOKENS = 20_000, 1_000, 48
K, NEIGHBOURS, SEARCHED, SEEDS = 64, 10, (1, 2, 3, 4, 8, 16), range(3)


def docstrings():
    """Distinct first paragraphs, in a random order."""
    found = set()
    for package in PACKAGES:
        for path in Path(importlib.util.find_spec(package).origin).parent.rglob("*.py"):
            if "tests" in path.parts:
                continue
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                    words = (ast.get_docstring(node) or "").partition("\n\n")[0].split()
                    if len(words) >= 5:
                        found.add(" ".join(words))
    return random.Random(0).sample(sorted(found), min(TEXTS, len(found)))


def embed(texts):
    """Unit vectors, by mean pooling as in sentence-transformers."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json"))
    tokenizer.truncation, tokenizer.padding = Truncation(max_length=TOKENS), None
    compiled = tokenizer.compile()
    tokens = [compiled.encode(text).ids for text in texts]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    encoder = onnxruntime.InferenceSession(hf_hub_download(ENCODER, "onnx/model.onnx"), options)
    vectors = np.empty((len(texts), 384), np.float32)
    lengths = np.array(list(map(len, tokens)))
    for length in np.unique(lengths):  # so that no batch needs padding
        for rows in map(list, batched(np.flatnonzero(lengths == length), 32, strict=False)):
            ids = np.array([tokens[i] for i in rows], np.int64)
            feed = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
            }
            vectors[rows] = encoder.run(None, feed)[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embeddings():
    if not CACHE.exists():
        CACHE.parent.mkdir(exist_ok=True)
        np.save(CACHE, embed(docstrings()))
    return np.load(CACHE)


def ours(documents, queries, seed, **settings):
    """Each document's shard, and each query's shards from best to worst."""
    model = WeightedKMeans(K, metric="cosine", seed=seed, **settings).fit(documents)
    return model.report.ids, model.rank_many(queries, max(SEARCHED))


def theirs(documents, queries, seed):
    kmeans = faiss.Kmeans(documents.shape[1], K, spherical=True, seed=seed, max_points_per_centroid=TEXTS)
    kmeans.train(documents)
    return kmeans.index.search(documents, 1)[1][:, 0], kmeans.index.search(queries, max(SEARCHED))[1]


def judge(shards, ranks, nearest):
    """The largest shard over the mean, then recall and the part of the documents read, by shards searched."""
    sizes = np.bincount(shards, minlength=K) / len(shards)
    found = (shards[nearest][:, :, None] == ranks[:, None, :]).mean(axis=(0, 1)).cumsum()
    read = sizes[ranks].mean(axis=0).cumsum()
    return [K * sizes.max(), *(figure[n - 1] for n in SEARCHED for figure in (found, read))]


def main():
    queries, documents = np.split(embeddings(), [QUERIES])
    nearest = np.argpartition(-queries @ documents.T, NEIGHBOURS)[:, :NEIGHBOURS]
    methods = {
        "stream-wkm, exact": lambda seed: ours(documents, queries, seed, balance="exact"),
        "stream-wkm, soft": lambda seed: ours(documents, queries, seed),
        "faiss k-means": lambda seed: theirs(documents, queries, seed),
    }
    title = f"Recall (and documents read) by shards searched: {len(documents):,} documents, k = {K}"
    table(title, "Method", "Largest shard", *map(str, SEARCHED))
    for name, method in methods.items():
        largest, *figures = np.mean([judge(*method(seed), nearest) for seed in SEEDS], axis=0)
        cells = (f"{found:.0%} ({read:.1%})" for found, read in np.reshape(figures, (-1, 2)))
        row(name, f"{largest:.2f}", *cells)


if __name__ == "__main__":
    main()
