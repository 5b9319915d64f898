"""One of several processes that label from a shared model.

A replica labels from the latest published model, and records what each of its input partitions would teach.
One replica merges all partitions' records into the model, and publishes the next version.

A replica may see one region only, so its own loads say nothing. The backlog that presses on its labels is the
shared one, less what it has done about that since.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from stream_wkm.core.assign.points import Shortlist, shortlist
from stream_wkm.core.balance.backlog import STRENGTH, Backlog, pressure
from stream_wkm.core.balance.window import NEVER
from stream_wkm.core.geometry.distance import Rule
from stream_wkm.core.labels import Labels
from stream_wkm.core.model import Model
from stream_wkm.core.online import sample
from stream_wkm.core.params import FIXED, ParamError
from stream_wkm.core.replicas.merge import Merger
from stream_wkm.core.replicas.reports import Ledger, unpack
from stream_wkm.core.snapshot import Export
from stream_wkm.jit import kernel

FIRST_CREDIT = 1024
CREDIT = 0.12  # all replicas together may run this share of the model's events ahead of it
#: A backlog is allowed this part of the events that pass before an answer to it is seen. Less makes it swing.
LEEWAY = 0.15
CHOICES, WINDOW_CHOICES = 3, 16  # the best clusters, among which pressure may move an event


@kernel
def _relieve(
    found: Shortlist,
    rule: Rule,
    backlog: Backlog,
    weights: np.ndarray,
    boost: float,
    ids: np.ndarray,
    felt: np.ndarray,
) -> None:
    """Label under pressure. Each event that it moves counts `boost` times, for those that the others move."""
    for i in range(len(felt)):
        felt[i] = pressure(backlog, i) / 2
    for row in range(len(ids)):
        best = home = found.ids[row, 0]
        lowest = np.inf
        for place in range(found.ids.shape[1]):
            i = found.ids[row, place]
            score = rule.gains[i] * found.costs[row, place] + rule.prices[i] + pressure(backlog, i)
            if score < lowest:
                best, lowest = i, score
        if best != home:
            backlog.clusters[best].backlog += boost * weights[row]
            backlog.clusters[home].backlog -= boost * weights[row]
        ids[row] = best
    for i in range(len(felt)):
        felt[i] += pressure(backlog, i) / 2


class Replica:
    """Works on `model` in place. Everything that passes between replicas is an `Export`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.version = 0
        self.unsent: set[int] = set()  # the partitions with something new for `tally`
        self._merged: dict[int, int] = {}  # how many reports of each partition the model holds
        self._ledgers: dict[int, Ledger] = {}
        self._merger = Merger()
        self._stopgap: Model | None = None  # labels the first events, while the shared model is empty
        self._pressed: tuple[np.ndarray, np.ndarray] | None = None  # the last events' homes, and the pressure

    def learn(
        self,
        X: np.ndarray,
        w: np.ndarray | None = None,
        details: bool = False,
        t: np.ndarray | None = None,
        top: int = 0,
    ) -> Labels:
        """Label events. They teach nothing until they are recorded, merged and published."""
        model, state, self._pressed = self.model, self.model.state, None
        terms, k = state.parts.backlog.terms[0], len(state.targets)
        if len(X) and not state.pace["seeded"]:
            self._stopgap = self._stopgap or deepcopy(model)
            return self._stopgap.learn(X, w, details, t, top)
        if not (len(X) and terms["goal"] and terms["cost"]):
            return model.predict(X, details, top)
        backlog = Backlog(*(array.copy() for array in state.parts.backlog))
        for ledger in self._ledgers.values():
            for report in ledger.reports:
                if report.epoch >= state.watch["roster_epoch"]:
                    backlog.clusters["backlog"] += report.relief[0] / self._part
        if not terms["windowed"]:
            steepest = STRENGTH * terms["cost"] / (1 + LEEWAY * terms["delay"] * state.targets) ** 3
            for side in ("over", "under"):
                backlog.clusters[side] = np.minimum(backlog.clusters[side], steepest)
        choices = min(k, WINDOW_CHOICES if terms["windowed"] else CHOICES)
        found = shortlist(state.space, model.embed(X), state.rule, choices)
        ids, felt = np.empty(len(X), np.int32), np.empty(k)
        _relieve(found, state.rule, backlog, self._weights(X, w), 1 / self._part, ids, felt)
        self._pressed = found.ids[:, 0], felt
        return model.describe(X, state.number_of[ids], details, top)

    def _weights(self, X: np.ndarray, w: np.ndarray | None) -> np.ndarray:
        return np.ones(len(X)) if w is None else np.minimum(w, self.model.state.pace["heaviest"])

    def record(
        self,
        partitions: np.ndarray,
        X: np.ndarray,
        w: np.ndarray | None,
        ids: np.ndarray,
        t: np.ndarray | None = None,
    ) -> None:
        """Note the events that were last labelled, under the partition that each came from."""
        if not len(X):
            return
        state, k = self.model.state, len(self.model.state.targets)
        self.model.checked(X, w)
        points, weights, times = self.model.embed(X), self._weights(X, w), self.model.checked_times(t, len(X))
        ids = np.searchsorted(state.number_of, ids).astype(np.int32)
        homes, felt = self._pressed or (ids, np.zeros(k))
        for p in np.flatnonzero(np.bincount(partitions)).tolist():
            rows = np.flatnonzero(partitions == p)
            if p not in self._ledgers:
                self._ledgers[p] = Ledger(p, self._merged.get(p, 0), None)
            own, time = (
                weights[rows],
                int(np.sort(times[rows])[(len(rows) - 1) // 2]) if len(times) else -NEVER,
            )
            relief = np.array(
                [np.bincount(ids[rows], own, k) - np.bincount(homes[rows], own, k), felt * own.sum()]
            )
            self._ledgers[p].record(
                state, self._epoch, points.take(rows, axis=0), own, ids[rows], relief, time
            )
            self.unsent.add(p)

    def tally(self, partition: int) -> Export:
        """All of a partition's statistics that the model lacks. Store it together with the offset."""
        self.unsent.discard(partition)
        meta, arrays = self._ledgers[partition].offer()
        return meta | {"features": list(self.model.features)}, arrays

    def own(self, tallies: Mapping[int, Export | None]) -> None:
        """Own exactly these partitions, each from its last stored tally, and forget any later events."""
        self._ledgers = {p: Ledger(p, self._merged.get(p, 0), tally) for p, tally in tallies.items()}
        self.unsent = set()
        self._acknowledge()

    @property
    def _part(self) -> float:
        """Of the partitions, that this replica owns."""
        return max(1, len(self._ledgers)) / max(1, len({*self._merged, *self._ledgers}))

    @property
    def credit(self) -> int:
        """How many more events to label before a newer model arrives, so that a young one is not outrun."""
        allowed = self._part * max(FIRST_CREDIT, CREDIT * self.model.events)
        if not self.model.state.pace["seeded"]:  # stopgap labels mean nothing to the others, so keep them few
            allowed = 4 * self.model.params.n_clusters
        return max(64, int(allowed)) - sum(ledger.events for ledger in self._ledgers.values())

    def publish(self) -> Export:
        """The shared model, without what only the merging replica needs."""
        meta, arrays = self.model.export(whole=False)
        merged = sorted(map(list, self._merged.items()))
        return {
            "model": meta,
            "version": self.version,
            "merged": merged,
            "merger": self._merger.memory,
        }, arrays

    def merge(
        self, tallies: Mapping[int, Export], waiting: Mapping[int, float] | None = None
    ) -> Export | None:
        """The next version, given each partition's newest tally, or None if they hold nothing new.

        `waiting` estimates the events that each partition has yet to deliver.
        """
        fresh = {}
        for p, (meta, arrays) in sorted(tallies.items()):
            start = max(0, self._merged.get(p, 0) - meta["first"])
            if start < meta["sealed"]:
                self._take_features(meta["features"])
                fresh[p] = unpack(meta, arrays, start, meta["sealed"])
        if not fresh:
            return None
        unread = {int(p): max(0.0, float(count)) for p, count in (waiting or {}).items()}
        self._merger.merge(self.model.state, fresh, unread)
        self._merged |= {p: tallies[p][0]["first"] + tallies[p][0]["sealed"] for p in fresh}
        return self._next_version()

    def retune(self, changes: Mapping[str, Any]) -> Export:
        """As the merging replica, make the next version one with these settings."""
        self.model.retune(changes)
        return self._next_version()

    def _next_version(self) -> Export:
        self.version, self._stopgap = self.version + 1, None
        return self.publish()

    def adopt(self, published: Export) -> None:
        """Label from this version from now on, with its settings."""
        (meta, arrays), own = published, self.model
        merged = dict(meta["merged"])
        if not self.version or (meta["version"], merged, meta["model"]["events"]) != (
            self.version,
            self._merged,
            own.events,
        ):
            model = Model.restore(meta["model"], arrays, own.params.metric)
            for name in FIXED:
                if (value := getattr(own.params, name)) != (shared := getattr(model.params, name)):
                    raise ParamError(name, f"is {value!r}, but the other replicas use {shared!r}")
            self._take_features(model.features)
            if not model.features:
                model.add_features(own.features)
            # The sample is not published. What is here, less events taken back, saves refilling it.
            rows, kept = sample.held(own.state.parts.sample), model.state.parts.sample
            rows = rows[rows[:, sample.BORN] < model.events]
            if len(rows) and np.array_equal(own.state.space.scales, model.state.space.scales):
                sample.refill(kept, rows, kept.terms[0]["weight"], model.state.rng())
            own.use(model.state)
            self.version, self._merged, self._merger = meta["version"], merged, Merger(meta["merger"])
            self._stopgap = None
        self._acknowledge()

    def _take_features(self, features: list[str | int]) -> None:
        if not self.model.features:
            self.model.add_features(features)
        elif features and features != self.model.features:
            raise ParamError("features", f"are {self.model.features}, but the other replicas use {features}")

    @property
    def _epoch(self) -> int:
        return int(self.model.state.watch["epoch"]) if self.model.state.pace["seeded"] else -1

    def _acknowledge(self) -> None:
        for p, ledger in self._ledgers.items():
            ledger.acknowledge(self._merged.get(p, 0))
            if ledger.can_seal:
                self.unsent.add(p)
