"""Imported by the parent of forked daemons. A little work of each kind loads the kernels that they need."""

import os
import tempfile

import numpy as np

import stream_wkm.service.http  # noqa: F401
from stream_wkm.core.model import Model
from stream_wkm.core.params import Params
from stream_wkm.core.replicas.replica import Replica
from tests.kafka.process import main
from tests.support import jsonl, points

with tempfile.NamedTemporaryFile() as events:
    events.write(jsonl(20_000))
    events.flush()
    for balance in ("soft", "exact"):
        main(
            ["run", events.name, "--features", "x,y", "--balance", balance, "--quiet", "--output", os.devnull]
        )

for balance in ("soft", "exact"):
    replica = Replica(Model(Params(3, balance=balance), ["x", "y"]))
    for X in np.split(points(10_000), 10):
        replica.record(np.zeros(len(X), int), X, None, replica.learn(X).ids)
        replica.adopt(replica.merge({0: replica.tally(0)}))
    replica.retune({"n_clusters": 4})
