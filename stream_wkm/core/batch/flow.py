"""Optimal transport from points to the clusters on their shortlists, by successive shortest paths.

Clusters are the nodes. An edge from one to another keeps a heap of the points that could cross it, cheapest
first. One more node, the pool, stands for quotas that may give: what a cluster hands to it raises its quota.
"""

from typing import NamedTuple

import numpy as np

from stream_wkm.core.assign.points import Shortlist
from stream_wkm.jit import direct, helper, index, inline, kernel

NONE = -1
LOOSENINGS = 24
#: A node of a pairing heap. On an edge it is a point, whose weight would go from one place of the shortlists
#: to another. In the search it is a cluster, `to`.
_NODE = np.dtype(
    [("key", float), ("child", np.int32), ("next", np.int32), ("start", np.int32), ("to", np.int32)]
)
#: An edge's toll is at most that of its cheapest point, which may have left since.
_EDGE = np.dtype(
    [("toll", float), ("start", np.int32), ("to", np.int32), ("heap", np.int32), ("next", np.int32)]
)
_CLUSTER = np.dtype(
    [
        ("quota", float),
        ("surplus", float),  # weight held beyond the quota
        ("ceiling", float),  # of its price. Weight that cannot leave for less stays as its surplus
        ("horizon", float),  # a point that would not leave at this price is left off the edges
        ("reach", float),  # in the search
        ("via", np.int32),  # the point that it was reached by, or NONE for the pool's edge
        ("before", np.int32),  # and from where
        ("done", np.int32),
        ("edges", np.int32),  # the first of its own
        ("seen", np.int32),  # entry n is the n-th cluster that the search reached
        ("slot", np.int32),  # its edge from the cluster whose edges are being built
    ]
)
_USED = np.dtype([("nodes", np.int64), ("edges", np.int64)])


class Quotas(NamedTuple):
    """The weight that each cluster is to hold.

    It may leave its aim, as far as `low` or `high`, rather than have a price beyond ±`give`. With no give,
    those are simply a least and a greatest size.
    """

    low: np.ndarray
    aim: np.ndarray
    high: np.ndarray
    give: float = 0.0

    def miss(self, masses: np.ndarray) -> float:
        """The most by which any of these weights is beyond its limits, as a part of its aim."""
        return float((np.maximum(masses - self.high, self.low - masses) / np.maximum(self.aim, 1e-300)).max())

    def charge(self, prices: np.ndarray) -> float:
        """What these prices come to on the quotas that suit them best."""
        over, under = (prices - self.give).clip(0), (-prices - self.give).clip(0)
        return float(
            (prices * self.aim + over * (self.high - self.aim) + under * (self.aim - self.low)).sum()
        )


class _Network(NamedTuple):
    ids: np.ndarray  # (n · m,): the shortlists, end to end
    scores: np.ndarray  # before prices
    held: np.ndarray  # the weight that each place holds
    m: int
    prices: np.ndarray  # (k + 1,)
    clusters: np.ndarray  # (k + 1,) _CLUSTER
    nodes: np.ndarray  # _NODE
    edges: np.ndarray  # _EDGE
    used: np.ndarray  # (1,) _USED


def transport(
    found: Shortlist,
    gains: np.ndarray,
    weights: np.ndarray,
    quotas: Quotas,
    prices: np.ndarray,
    rise: float = np.inf,
    loosen: bool = False,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Meet the quotas at the least cost, as far as the shortlists allow.

    `prices` is a first guess, and each goes up by `rise` at most. A tie goes to the last place on a list.
    Returns each point's place, the part of its weight that is there (up to k − 1 are divided), and each
    cluster's surplus.
    """
    (n, m), k = found.ids.shape, len(prices)
    scores = found.costs if (gains == 1).all() else found.costs * gains[found.ids]
    places, parts, clusters, room = np.empty(n, np.int32), np.empty(n), np.zeros(k + 1, _CLUSTER), n * m
    quotas, all_prices = quotas._replace(give=float(quotas.give)), np.append(prices, 0.0)
    clusters["ceiling"] = np.append(prices + rise, np.inf)
    # Where quotas give, the pool's searches raise prices with no ceiling.
    spare = rise / 2 if (quotas.low == quotas.high).all() else np.inf
    clusters["horizon"] = clusters["ceiling"] + spare
    while True:
        room += room // 2 + 2 * (m + 4) * (k + 1)  # pages that are never used cost nothing
        pools = np.empty(3 * room, _NODE), np.empty(min(2 * room, k * k), _EDGE)
        lists = found.ids.reshape(-1), scores.reshape(-1), np.zeros(n * m), m
        net = _Network(*lists, all_prices, clusters, *pools, np.zeros(1, _USED))
        arguments = net, weights, quotas, places, parts, spare / LOOSENINGS if loosen else 0.0
        if direct(_solve, 0, arguments)(*arguments):
            prices[:] = all_prices[:k] - all_prices[k]
            return places, parts, clusters["surplus"][:k]


@inline
def _meld(nodes: np.ndarray, a: int, b: int) -> int:
    if a == NONE:
        return b
    if nodes[b].key < nodes[a].key:
        a, b = b, a
    nodes[b].next, nodes[a].child = nodes[a].child, b
    return a


@inline
def _push(nodes: np.ndarray, at: int, heap: int, key: float, start: int, to: int) -> int:
    node = nodes[at]
    node.key, node.child, node.next, node.start, node.to = key, NONE, NONE, start, to
    return _meld(nodes, index(heap), index(at))


@helper
def _pop(nodes: np.ndarray, heap: int) -> int:
    """The heap without its top: its children are melded in pairs, and then the pairs."""
    child, pairs = index(nodes[heap].child), index(NONE)
    while child != NONE:
        pair, other = child, index(nodes[child].next)
        child = index(NONE)
        if other != NONE:
            child = index(nodes[other].next)
            pair = _meld(nodes, pair, other)
        nodes[pair].next, pairs = pairs, pair
    heap = index(NONE)
    while pairs != NONE:
        pair, pairs = pairs, index(nodes[pairs].next)
        heap = _meld(nodes, heap, pair)
    return heap


@inline
def _offer(net: _Network, start: int, building: bool) -> None:
    """Put the point that has weight at this place on the edges to its other clusters."""
    ids, clusters, edges, used = net.ids, net.clusters, net.edges, net.used[0]
    first, owner = start - start % net.m, clusters[ids[start]]
    for to in range(first, first + net.m):
        j = ids[to]
        toll = net.scores[to] - net.scores[start]
        if to == start or j == NONE or toll + net.prices[j] > owner.horizon:
            continue
        e = clusters[j].slot if building else owner.edges
        while e != NONE and edges[e].to != j:
            e = edges[e].next
        if e == NONE:
            e = clusters[j].slot = used.edges
            edges[e].to, edges[e].heap, edges[e].next, edges[e].toll = j, NONE, owner.edges, np.inf
            edges[e].start, owner.edges, used.edges = ids[start], e, e + 1
        edges[e].heap = _push(net.nodes, used.nodes, edges[e].heap, toll, start, to)
        edges[e].toll, used.nodes = min(edges[e].toll, toll), used.nodes + 1


@inline
def _cheapest(net: _Network, e: int) -> int:
    """The top of an edge's heap, once the points that have left are off it."""
    edge = net.edges[e]
    while edge.heap != NONE and not net.held[net.nodes[edge.heap].start] > 0:
        edge.heap = _pop(net.nodes, index(edge.heap))
    edge.toll = net.nodes[edge.heap].key if edge.heap != NONE else np.inf
    return index(edge.heap)


@inline
def _pool_edge(net: _Network, quotas: Quotas, i: int, raising: bool) -> tuple[float, float]:
    """The toll on raising or lowering a cluster's quota, and how far it can go at that toll."""
    quota, aim, give = net.clusters[i].quota, quotas.aim[i], quotas.give
    if raising:
        return (-give, aim - quota) if quota < aim else (give, quotas.high[i] - quota)
    return (-give, quota - aim) if quota > aim else (give, quota - quotas.low[i])


@helper
def _route(net: _Network, quotas: Quotas, source: int, crumb: float) -> bool:
    """Search for clusters that are short, raise prices so that the ways there are free, and send weight.

    A cluster's search ends at the nearest, or at the pool. The pool's takes in and serves them all.
    """
    clusters, nodes, prices, pool = net.clusters, net.nodes, net.prices, len(net.prices) - 1
    top, seen, sink, nearest, level = index(net.used[0].nodes), 1, index(NONE), np.inf, 0.0
    clusters[source].reach, clusters[0].seen = 0.0, source
    heap = _push(nodes, top, NONE, 0.0, 0, source)
    while heap != NONE and nodes[heap].key < nearest:
        i, distance = index(nodes[heap].to), nodes[heap].key
        heap = _pop(nodes, heap)
        if clusters[i].done:
            continue
        if clusters[i].surplus < -crumb:
            sink, level = i, distance
        way = max(distance, distance + clusters[i].ceiling - prices[i])
        if source != pool and way < nearest:
            sink, nearest, level = i, way, way
        clusters[i].done, e, j = 1, index(clusters[i].edges), index(0 if i == pool else pool)
        base = distance - prices[i]
        while e != NONE or j <= pool - (i == pool):
            via, to, toll = index(NONE), j, np.inf
            if e != NONE:
                edge, last = net.edges[np.uint64(e)], e
                to, e = index(np.uint32(edge.to)), index(edge.next)
                if max(distance, base + edge.toll + prices[to]) >= min(clusters[to].reach, nearest):
                    continue
                via = _cheapest(net, last)
                toll = edge.toll
            else:
                toll, room = _pool_edge(net, quotas, j if i == pool else i, i != pool)
                toll, j = toll if room > crumb else np.inf, j + 1
            way, c = max(distance, base + toll + prices[to]), clusters[to]
            if way < min(c.reach, nearest):
                if c.reach == np.inf:
                    clusters[seen].seen, seen = to, seen + 1
                c.reach, c.via, c.before = way, via, i
                if source != pool and (to == pool or c.surplus < -crumb):
                    sink, nearest, level = to, way, way
                else:
                    top += 1
                    heap = _push(nodes, top, heap, way, 0, to)
    for n in range(seen):
        i = index(clusters[n].seen)
        prices[i] += max(0.0, level - clusters[i].reach)
        clusters[i].reach, clusters[i].done = np.inf, 0
        if (i == sink and i != source) or (source == pool and clusters[i].surplus < -crumb):
            _send(net, quotas, source, i, crumb)
    return sink != NONE and sink != source


@inline
def _send(net: _Network, quotas: Quotas, source: int, sink: int, crumb: float) -> None:
    """Move as much as can go along the way that the search found."""
    clusters, pool = net.clusters, len(net.prices) - 1
    short = -clusters[sink].surplus if sink != pool and clusters[sink].surplus < -crumb else np.inf
    amount, j = min(clusters[source].surplus, short), sink
    while j != source:
        i, via = index(clusters[j].before), clusters[j].via
        room = (
            _pool_edge(net, quotas, min(i, j), j == pool)[1]
            if via == NONE
            else net.held[net.nodes[via].start]
        )
        amount, j = min(amount, room), i
    if not amount > 0:
        return
    clusters[source].surplus -= amount
    clusters[sink].surplus += amount
    j = sink
    while j != source:
        i, via = index(clusters[j].before), clusters[j].via
        if via == NONE:
            c, aim = clusters[min(i, j)], quotas.aim[min(i, j)]
            c.quota += amount if j == pool else -amount
            c.quota = aim if abs(c.quota - aim) < 1e-12 * aim else c.quota
        else:
            start, to = net.nodes[via].start, index(net.nodes[via].to)
            if not net.held[to] > 0:
                _offer(net, to, False)
            net.held[start] -= amount
            net.held[to] += amount
        j = i


@inline
def _best_place(net: _Network, row: int) -> int:
    best, lowest = 0, np.inf
    for place in range(net.m):
        i, score = net.ids[row * net.m + place], net.scores[row * net.m + place]
        blur = 1e-13 * (score + abs(net.prices[i]))  # lets copies stay where they were
        if i != NONE and score + net.prices[i] - blur <= lowest:
            best, lowest = place, score + net.prices[i]
    return best


@helper
def _build(net: _Network, weights: np.ndarray, quotas: Quotas, places: np.ndarray, links: np.ndarray) -> None:
    """Give each point to its best cluster at the present prices, and set the quotas that go with those."""
    ids, clusters, prices, m, pool = net.ids, net.clusters, net.prices, net.m, len(net.prices) - 1
    for c in clusters:
        c.surplus, c.reach, c.done, c.edges, c.slot, c.before = 0.0, np.inf, 0, NONE, NONE, NONE
    for row in range(len(weights)):
        best = _best_place(net, row)
        c, places[row] = clusters[ids[row * m + best]], best
        net.held[row * m + best] = weights[row]
        c.surplus += weights[row]
        links[row], c.before = c.before, row
    for i in range(pool):
        c, row = clusters[i], index(clusters[i].before)
        while row != NONE:
            if weights[row] > 0:
                _offer(net, row * m + places[row], True)
            row = index(links[row])
        e = c.edges
        while e != NONE:
            clusters[net.edges[e].to].slot, e = NONE, net.edges[e].next
        price, low, high = prices[i] - prices[pool], quotas.low[i], quotas.high[i]
        low = high if price > quotas.give else quotas.aim[i] if price > -quotas.give else low
        high = quotas.low[i] if price < -quotas.give else quotas.aim[i] if price < quotas.give else high
        c.quota = min(max(c.surplus, low), high)
        c.surplus -= c.quota
        clusters[pool].surplus -= c.surplus


@helper
def _loosen(net: _Network, step: float) -> None:
    """Move each price inside the range that keeps the labels, so that no border lies on a point."""
    clusters, prices, k = net.clusters, net.prices, len(net.prices) - 1
    edges = net.edges[: net.used[0].edges]
    for e in range(len(edges)):
        _cheapest(net, e)
    for _ in range(LOOSENINGS):
        for c in clusters:
            c.reach = c.quota = step  # how far it can rise, and fall
        for edge in edges:
            start, to = clusters[edge.start], clusters[edge.to]
            slack = edge.toll + prices[edge.to] - prices[edge.start]
            start.reach, to.quota = min(start.reach, slack), min(to.quota, slack)
        for i in range(k):
            if clusters[i].reach + clusters[i].quota < np.inf:
                prices[i] += 0.4 * (clusters[i].reach - clusters[i].quota)


@kernel
def _solve(
    net: _Network, weights: np.ndarray, quotas: Quotas, places: np.ndarray, parts: np.ndarray, loosen: float
) -> bool:
    """Returns False if it ran out of nodes. The prices are then a better first guess."""
    _build(net, weights, quotas, places, parts)
    clusters, m, crumb = net.clusters, net.m, 0.0
    for aim in quotas.aim:
        crumb += 1e-9 * aim / len(clusters)
    for source in range(len(clusters)):
        for _ in range(4 * len(net.ids) + 64):  # a bound that only rounding could reach
            # A search may use a node for each edge, and each point that moves one for each of its places.
            if net.used[0].nodes + net.used[0].edges + (m + 2) * len(clusters) > len(net.nodes) - len(
                net.ids
            ):
                return False
            if clusters[source].surplus <= crumb or not _route(net, quotas, index(source), crumb):
                break
    for row in range(len(weights)):
        places[row] = places[row] if weights[row] > 0 else _best_place(net, row)
        for place in range(m):
            if net.held[row * m + place] > net.held[row * m + places[row]]:
                places[row] = place
        parts[row] = net.held[row * m + places[row]] / weights[row] if weights[row] > 0 else 1.0
    if loosen:
        _loosen(net, loosen)
    return True
