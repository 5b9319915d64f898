import io
import subprocess
import sys

import numpy as np
import pytest

from stream_wkm.core.model import Model
from stream_wkm.core.params import Params
from stream_wkm.plotting import MAX_POINTS, plot


def blobs(centers, n=900):
    rng = np.random.default_rng(0)
    centers = np.array(centers, float)
    return centers[np.arange(n) % len(centers)] + rng.normal(0, 0.1, (n, centers.shape[1]))


def trained(X, features=None, **params):
    model = Model(Params(**{"n_clusters": 3} | params), features or range(X.shape[1]))
    model.learn(X)
    return model


def marks(figure):
    """The places of the points, the centres and any start centres."""
    return [np.asarray(collection.get_offsets()) for collection in figure.axes[0].collections]


def test_points_take_the_colour_of_their_clusters_bar():
    X = blobs([[0, 0], [5, 0], [0, 5]])
    model = trained(X, ["x", "y"], shares=(2, 1, 1))
    figure = plot(model, X)
    points, centers = marks(figure)
    bars = figure.axes[1].patches
    assert sorted(points.tolist()) == sorted(X.tolist())
    np.testing.assert_array_equal(centers, model.status().centers)
    np.testing.assert_array_equal([bar.get_width() for bar in bars], model.status().loads)
    colors = np.array([bar.get_facecolor()[:3] for bar in bars])
    assert len(np.unique(colors, axis=0)) == 3
    shown = figure.axes[0].collections[0].get_facecolors()[:, :3]
    np.testing.assert_array_equal(shown, colors[model.predict(points).ids])


def test_each_territory_holds_the_points_of_its_colour_after_the_roster_changes():
    X = blobs([[0, 0], [5, 0], [0, 5], [5, 5]])
    model = trained(X, ["x", "y"], n_clusters=4, shares=dict.fromkeys("abcd", 1))
    model.retune({"shares": {"b": 1, "c": 0, "d": 1}})
    axes = plot(model, X).axes[0]
    places, colors = axes.collections[0].get_offsets(), axes.collections[0].get_facecolors()[:, :3]
    assert len(axes.patches) == 2
    for patch in axes.patches:
        own = (colors == patch.get_facecolor()[:3]).all(axis=1)
        assert np.mean(patch.get_path().contains_points(places) == own) > 0.995


def test_without_points_it_draws_the_sample_and_start_centres_on_request():
    model = trained(blobs([[0, 0], [5, 0], [0, 5]]))
    points, _, starts = marks(plot(model, start_centers=True))
    assert sorted(points.tolist()) == sorted(model.sample()[0].tolist())
    np.testing.assert_array_equal(starts, model.status().start_centers)


def test_a_projection_keeps_three_centres_as_far_apart_as_they_are():
    model = trained(blobs(np.eye(20)[:3] * [[3], [4], [9]]))
    drawn, real = marks(plot(model))[1], model.status().centers
    np.testing.assert_allclose(*(np.linalg.norm(c - np.roll(c, 1, axis=0), axis=1) for c in (drawn, real)))


def test_a_map_has_north_up_and_stays_whole_across_longitude_180():
    model = trained(blobs([[-17, 178], [-18, -178]]), ["lat", "lon"], n_clusters=2, metric="haversine")
    figure = plot(model)
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == ("lon", "lat")
    assert np.ptp(marks(figure)[0][:, 0]) < 6


@pytest.mark.parametrize(("n", "d", "k"), [(1, 3, 1), (300, 1, 3), (900, 2, 100)])
def test_odd_shapes_are_drawn(n, d, k):
    figure = plot(trained(blobs(np.eye(d), n), n_clusters=k), start_centers=True)
    figure.savefig(io.BytesIO(), dpi=30)
    assert np.isfinite(np.vstack(marks(figure))).all()
    assert len(marks(figure)[1]) == k


def test_unusable_and_surplus_points_are_left_out():
    model = trained(blobs([[0, 0], [5, 0]]))
    assert marks(plot(model, [[1, 2], [np.inf, 0]]))[0].tolist() == [[1, 2]]
    assert len(marks(plot(model, blobs([[0, 0]], MAX_POINTS + 1)))[0]) == MAX_POINTS


def test_names_stay_text():
    model = trained(blobs([[0, 0], [5, 0]]), ["$a^$", "b"], labels=("$\\frac$", "<b>", "c\x00"))
    image = io.StringIO()
    plot(model).savefig(image, format="svg")
    assert all(text in image.getvalue() for text in ("$\\frac$", "$a^$", "&lt;b&gt;"))
    assert "\x00" not in image.getvalue()


def test_a_model_without_events_is_refused():
    with pytest.raises(ValueError, match="no event"):
        plot(Model(Params()))


def test_without_matplotlib_the_error_names_the_extra():
    code = "import sys; sys.modules['matplotlib'] = None; import stream_wkm.plotting"
    assert (
        "[plot] extra" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
