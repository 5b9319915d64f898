"""Draw the pictures of the algorithm and benchmark pages: python docs/images/draw.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from stream_wkm import WeightedKMeans

HERE = Path(__file__).parent
MEANS = np.array([[0, 0], [5, 1], [2, 4.5], [7, 5], [-2.5, 4], [4, -3.5]])
K, EVENTS = 6, 200_000


def events(gap):
    rng, masses = np.random.default_rng(0), 1 / np.arange(1.0, K + 1)
    return gap * MEANS[rng.choice(K, EVENTS, p=masses / masses.sum())] + rng.normal(size=(EVENTS, 2))


def judge(X, **settings):
    """The model, and the events, labels, loads and distortion of the second half."""
    model = WeightedKMeans(K, **settings)
    ids, X = model.learn_predict_many(X)[EVENTS // 2 :], X[EVENTS // 2 :]
    distortion = sum(X[ids == i].var(axis=0).sum() * np.mean(ids == i) for i in range(K))
    return model, X, ids, np.bincount(ids) / len(ids) * K, distortion


def draw_modes():
    figure, axes = plt.subplots(
        2, 3, figsize=(10, 4.4), height_ratios=[3, 1], sharey="row", layout="constrained"
    )
    modes = {"Plain k-means": {"alpha": 0}, "Soft rule": {}, "Exact balance": {"balance": "exact"}}
    colours = plt.get_cmap("tab10")
    for (top, bottom), (title, settings) in zip(axes.T, modes.items(), strict=True):
        model, X, ids, loads, _ = judge(events(1), **settings)
        rank = np.argsort(np.argsort(-loads))
        top.scatter(*X[:9000].T, c=colours(rank[ids[:9000]]), s=2, linewidths=0)
        top.scatter(*model.status().centers.T, c="black", marker="x")
        top.set(title=title, xticks=[], yticks=[])
        bottom.bar(rank, loads, color=colours(rank))
        bottom.axhline(1, color="black", linewidth=1, linestyle="--")
        bottom.set(xticks=[], xlabel=f"highest load {loads.max():.2f}")
        bottom.spines[["top", "right"]].set_visible(False)
    axes[1, 0].set_ylabel("load")
    figure.savefig(HERE / "modes.png", dpi=100)


def draw_cost():
    figure, axes = plt.subplots(1, 2, figsize=(10, 3.4), layout="constrained")
    for axis, (title, gap) in zip(axes, {"Overlapping modes": 0.5, "Far modes": 2}.items(), strict=True):
        X = events(gap)
        plain = judge(X, alpha=0)[4]
        series = {
            "soft rule, α = 0, 0.5, 1, 3 and 8": [{"alpha": alpha} for alpha in (0, 0.5, 1, 3, 8)],
            "exact balance": [{"balance": "exact"}],
        }
        for name, runs in series.items():
            results = [judge(X, **settings)[3:] for settings in runs]
            axis.plot(
                [loads.max() for loads, _ in results], [cost / plain for _, cost in results], "o-", label=name
            )
        axis.set(title=title, xlabel="highest load", ylabel="distortion over plain k-means")
        axis.spines[["top", "right"]].set_visible(False)
    axes[0].legend(frameon=False)
    figure.savefig(HERE / "cost.png", dpi=100)


def draw_loads():
    """From the tables of the benchmark page, so that the figures stand in one place."""
    tables = (HERE.parent / "benchmarks.md").read_text().split("\n| Stream |")[1:4]
    exact, _, others = (
        {name: cells for name, *cells in (line[2:].split(" | ") for line in rows.splitlines()[2:])}
        for rows in (table.partition("\n\n")[0] for table in tables)
    )
    names = [name for name in exact if "drift" not in name and "in order" not in name]
    series = {"exact": [float(exact[name][0].split()[-1]) for name in names]}
    for model, column in {"soft": 0, "MiniBatchKMeans": 3, "river KMeans": 4}.items():
        series[model] = [float(others[name][column].split()[0]) for name in names]
    figure, axis = plt.subplots(figsize=(10, 4), layout="constrained")
    for place, (name, loads) in enumerate(series.items()):
        axis.bar(np.arange(len(names)) + 0.2 * place - 0.3, loads, 0.2, label=name)
    axis.axhline(1, color="black", linewidth=1, linestyle="--")
    axis.set_xticks(range(len(names)), names, rotation=30, ha="right")
    axis.set_ylabel("highest load")
    axis.spines[["top", "right"]].set_visible(False)
    axis.legend(frameon=False)
    figure.savefig(HERE / "loads.png", dpi=100)


draw_modes()
draw_cost()
draw_loads()
