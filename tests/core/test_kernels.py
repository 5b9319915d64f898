import numpy as np
import pytest
from scipy.optimize import linprog

from stream_wkm.core.assign.points import Shortlist
from stream_wkm.core.batch.flow import Quotas, transport
from stream_wkm.core.model import Model
from stream_wkm.core.params import METRICS, Params
from tests.core import reference


def draw(rng, metric, n, d):
    return (
        rng.uniform([-90, -180], [90, 180], (n, 2)) if metric == "haversine" else rng.normal(size=(n, d)) + 1
    )


@pytest.mark.parametrize(
    ("metric", "d"),
    [*((metric, 2) for metric in METRICS), ("euclidean", 67), ("cosine", 19), ("manhattan", 19)],
)
def test_the_online_step_follows_the_equations(metric, d):
    rng = np.random.default_rng(d)
    X, w = draw(rng, metric, 1500, d), rng.choice([0, 0.5, 1, 4], 1500)
    settings = {"alpha": 2.5, "beta": 0.8, "half_life": 5000, "batch_size": 100, "metric": metric}
    start = draw(rng, metric, 5, d)
    model = Model(Params(5, init=start, **settings), range(d))
    labels, centers, counts, factors = reference.online(X, w, start, **settings)
    assert model.learn(X, w).ids.tolist() == labels.tolist()
    status = model.status()
    for ours, theirs in (
        (status.centers, centers),
        (status.counts, counts),
        (status.scaling_factors, factors),
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def test_a_tie_goes_to_the_lowest_id():
    model = Model(Params(4, init=[[2], [1], [-1], [1]]), [0])
    assert model.predict(np.tile([[0.0], [1.0], [1.5]], (30, 1))).ids.tolist() == [1, 1, 0] * 30


@pytest.mark.parametrize("metric", METRICS)
def test_distances_and_margins_are_those_of_the_metric(metric):
    rng = np.random.default_rng(0)
    X, centers = draw(rng, metric, 200, 9), draw(rng, metric, 4, 9)
    found = Model(Params(4, init=centers, metric=metric), range(X.shape[1])).predict(X, details=True)
    ranked = np.sort([reference.DISTANCES[metric](x, centers) for x in X])
    np.testing.assert_allclose(found.distance, ranked[:, 0], rtol=1e-9)
    np.testing.assert_allclose(found.margin, 1 - ranked[:, 0] / ranked[:, 1], atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("low", "high", "give"), [(1, 1, 0), (0, 1.2, 0), (0.8, 1.3, 0), (0, 6, 0.4)])
def test_transport_finds_the_optimum_of_the_linear_program(seed, low, high, give):
    rng = np.random.default_rng(seed)
    n, k = 300, 6
    costs = rng.random((n, k)) + 3 * rng.random(k)
    weights = np.ones(n) if seed % 2 else rng.uniform(0.5, 1.5, n)
    aim = rng.multinomial(n, np.full(k, 1 / k)) * weights.mean()
    prices, everyone = rng.normal(size=k), Shortlist(np.tile(np.arange(k, dtype=np.int32), (n, 1)), costs)
    ids, parts, surplus = transport(
        everyone, np.ones(k), weights, Quotas(low * aim, aim, high * aim, give), prices
    )

    # The unknowns are each row's weight in each cluster, and each cluster's weight over and under its aim.
    rows = np.block(
        [
            [np.kron(np.eye(n), np.ones(k)), np.zeros((n, 2 * k))],
            [np.tile(np.eye(k), n), -np.eye(k), np.eye(k)],
        ]
    )
    room = [(0, None)] * (n * k) + [(0, r) for r in (*(high - 1) * aim, *(1 - low) * aim)]
    optimum = linprog([*costs.ravel(), *[give] * 2 * k], A_eq=rows, b_eq=[*weights, *aim], bounds=room).fun
    charges = np.maximum(prices - give, 0) @ ((high - 1) * aim) + np.maximum(-prices - give, 0) @ (
        (1 - low) * aim
    )
    assert weights @ (costs + prices).min(axis=1) - aim @ prices - charges == pytest.approx(optimum)
    np.testing.assert_allclose((costs + prices)[np.arange(n), ids], (costs + prices).min(axis=1))
    np.testing.assert_allclose(surplus, 0, atol=1e-6)
    masses = np.bincount(ids, weights, k)
    assert (masses >= low * aim - 3).all()
    assert (masses <= high * aim + 3).all()
    assert (parts < 1 - 1e-9).sum() < k


def test_the_sample_stands_for_the_events_that_the_model_remembers():
    rng, n = np.random.default_rng(0), 400_000
    X, w = np.linspace(0, 1, n)[:, None], rng.lognormal(0, 1.5, n)
    model = Model(Params(1, half_life=100_000), [0])
    model.learn(X + 10 * (np.arange(n) % 2)[:, None], w)
    points, weights = model.sample()
    remembered = np.average(X[:, 0], weights=2 ** (np.arange(n) / 100_000))
    assert len(points) == 2048
    assert np.average(points[:, 0] % 10, weights=weights) == pytest.approx(remembered, abs=0.02)
