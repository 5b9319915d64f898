"""A picture of a model: points coloured by cluster, their centres, and loads against targets."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_wkm.core.model import Model
from stream_wkm.core.status import Status
from stream_wkm.territories import FOR_SCREENS, territories
from stream_wkm.territories.frame import Frame

try:
    from matplotlib import colormaps, patheffects, rc_context, ticker
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.patches import PathPatch
    from matplotlib.path import Path
except ImportError as error:
    raise ImportError("plots need matplotlib; install stream-wkm with its [plot] extra") from error

MAX_POINTS = 20_000  # more add nothing to the picture
MAX_NAMED = 60  # clusters, above which their names would hide each other
_MAX_BASIS = 500  # rows from which a projection is worked out
_MARGIN = 0.02
_INK = "#222222"


class _View(NamedTuple):
    """How points, (n, d), are put on the page, (n, 2)."""

    place: Callable[[np.ndarray], np.ndarray]
    titles: tuple[str, str]
    frame: Frame | None = None  # where territories can be drawn


def plot(model: Model, points: np.ndarray | None = None, start_centers: bool = False) -> Figure:
    """Draw `points`, or else the model's own sample of the stream, as the model would label them now."""
    if not model.events:
        raise ValueError("the model has learnt no event yet, so there is nothing to draw")
    status = model.status()
    points = model.sample()[0] if points is None else np.asarray(points, float)
    points = np.delete(points, [row for row, _, _ in model.faults(points)], axis=0)
    # In random order, so that no cluster hides another just by coming last.
    points = points[np.random.default_rng(0).permutation(len(points))[:MAX_POINTS]]
    row_of = np.zeros(len(model.names), int)  # by cluster number
    row_of[list(status.numbers)] = range(len(status.names))
    rows = row_of[model.predict(points).ids]
    view = _view(model, points, status.centers[~status.paused])
    centers = view.place(status.centers)
    starts = view.place(status.start_centers) if start_centers else None
    places = view.place(points)
    if len(status.features) == 1:  # give each cluster a row of its own
        places[:, 1] = rows + np.random.default_rng(0).uniform(-0.3, 0.3, len(rows))
        for each in (centers,) if starts is None else (centers, starts):
            each[:, 1] = np.arange(len(each))
    colors = _colors(centers)

    with rc_context({"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}):
        figure = Figure(figsize=(12, 6), dpi=120, layout="constrained")
        left, right = figure.subplots(1, 2, width_ratios=(2, 1))
        size = np.clip(40_000 / max(len(places), 1), 3, 25)
        left.scatter(
            places[:, 0], places[:, 1], s=size, c=colors[rows], alpha=0.7, linewidths=0, rasterized=True
        )
        left.set(xlabel=view.titles[0], ylabel=view.titles[1])
        left.set_title(f"k = {len(centers):,}, after event {status.events:,}", loc="left")
        if len(status.features) == 1:
            left.yaxis.set_major_locator(ticker.NullLocator())
        elif model.params.metric == "haversine":
            left.set_aspect(1 / np.cos(np.radians(min(abs(np.nanmean(centers[:, 1])), 60))))
            left.xaxis.set_major_formatter(lambda degrees, _: f"{(degrees + 180) % 360 - 180:g}")
        elif len(places) and np.ptp(places, axis=0).max() < 5 * np.ptp(places, axis=0).min():
            left.set_aspect("equal")
        if view.frame:
            _draw_territories(left, model, view.frame, colors[row_of])
        _draw_centers(left, status, centers, starts)
        _draw_loads(right, status, colors, model.params.max_load)
    return figure


def _view(model: Model, points: np.ndarray, centers: np.ndarray) -> _View:
    names = [_shown(name if isinstance(name, str) else f"column {name}") for name in model.features]
    if len(names) == 1:
        return _View(lambda X: np.column_stack([X[:, 0], np.zeros(len(X))]), (names[0], ""))
    if len(names) == 2 and model.params.metric != "cosine":
        frame = Frame.around(model, _MARGIN, points=points)
        return _View(frame.places, (names[frame.columns[0]], names[frame.columns[1]]), frame)
    # The plane in which the centres spread most keeps clusters apart. Fewer than three span no plane.
    basis = model.embed((centers if len(centers) > 2 else np.vstack([centers, points]))[:_MAX_BASIS])
    middle = basis.mean(axis=0)
    axes = np.linalg.svd(np.vstack([basis - middle, 0 * middle]), full_matrices=False).Vh[:2]
    return _View(
        lambda X: (model.embed(X) - middle) @ axes.T,
        (f"first principal axis of {len(names):,} features", "second principal axis"),
    )


def _colors(centers: np.ndarray) -> np.ndarray:
    """Each cluster takes the colour whose nearest user is farthest away, so that neighbours differ."""
    palette = colormaps["tab20"](
        [*range(0, 14, 2), 16, 18, *range(1, 14, 2), 17, 19]
    )  # strong first; no grey
    chosen = np.empty(len(centers), int)
    centers = np.nan_to_num(centers)  # one that was always paused has no place
    scaled = centers / (np.ptp(centers, axis=0) + 1e-300)
    for i, center in enumerate(scaled):
        nearest = np.full(len(palette), np.inf)
        np.minimum.at(nearest, chosen[:i], np.hypot(*(scaled[:i] - center).T))
        chosen[i] = nearest.argmax()
    return palette[chosen]


def _draw_territories(axes: Axes, model: Model, frame: Frame, colors: np.ndarray) -> None:
    for number, polygons in territories(model, frame, FOR_SCREENS).items():
        outline = Path.make_compound_path(*(Path(ring, closed=True) for rings in polygons for ring in rings))
        fill = (*colors[number, :3], 0.12)
        axes.add_patch(PathPatch(outline, facecolor=fill, edgecolor="grey", linewidth=0.5, zorder=0))
    axes.set(xlim=(frame.low[0], frame.high[0]), ylim=(frame.low[1], frame.high[1]))


def _draw_centers(axes: Axes, status: Status, centers: np.ndarray, starts: np.ndarray | None) -> None:
    named = len(centers) <= MAX_NAMED
    size = 45 if named else 12
    axes.scatter(
        centers[:, 0],
        centers[:, 1],
        s=size,
        c=_INK,
        marker="X",
        edgecolors="white",
        linewidths=0.5,
        label="centre",
        zorder=3,
    )
    if starts is not None:
        axes.plot(*np.stack([starts, centers]).transpose(2, 0, 1), color=_INK, linewidth=0.6)
        axes.scatter(
            starts[:, 0],
            starts[:, 1],
            s=size * 0.7,
            c="white",
            edgecolors=_INK,
            label="start centre",
            zorder=2,
        )
    halo = [patheffects.withStroke(linewidth=2.5, foreground="white")]
    for name, (x, y) in zip(status.names, centers if named else (), strict=False):
        axes.annotate(_shown(name), (x, y), (4, 4), textcoords="offset points", size=8, path_effects=halo)
    _add_legend(axes)


def _draw_loads(axes: Axes, status: Status, colors: np.ndarray, max_load: float | None) -> None:
    k = len(status.names)
    if k <= MAX_NAMED:
        axes.barh(range(k), status.loads, color=colors)
        axes.set_yticks(range(k), [_shown(name) for name in status.names], size=9 if k <= 30 else 6)
    else:
        axes.hlines(range(k), 0, status.loads, colors=colors.tolist(), linewidths=max(300 / k, 0.3))
        axes.set_ylabel("cluster id")
    axes.axvline(1, color=_INK, linewidth=1.2, label="target")
    if max_load is not None:
        axes.axvline(max_load, color=_INK, linewidth=1.2, linestyle=":", label="cap")
    axes.set(xlabel="recent load over target", ylim=(k - 0.4, -0.6))
    axes.set_title(f"Loads {status.loads[~status.paused].min():.2f} to {status.loads.max():.2f}", loc="left")
    _add_legend(axes)


def _add_legend(axes: Axes) -> None:
    """Put it beside the title, where it hides no data."""
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0, fontsize=9)


def _shown(name: object) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= 24 else text[:23] + "…"
