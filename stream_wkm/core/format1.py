"""What checkpoint format 1 stored, in the terms of the present one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from stream_wkm.core.online.parts import TALLY
from stream_wkm.core.state import FROZEN


def model(
    meta: dict[str, Any], old: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """All that lasts. The working state is left to be rebuilt."""
    centers, received, history = old["centers"], old["cluster_received"], meta["history"]
    start = old["history_start_centers"]
    arrays = {
        **{name: old[name] for name in ("centers", "gains", "prices", "scales", "sums")},
        **{name: old[f"cluster_{name}"] for name in ("count", "factor", "received")},
        **{f"open_{name}": old[f"tally_{name}"][0] for name in ("mass", "received")},
        **{name: old[f"scalar_{name}"] for name in ("events", "open", "seeded", "diverted")},
        **{name: np.array([history[name]]) for name in ("started", "refits", "revived", "distortion")},
        "epoch": np.array([history["refits"]]),
        **dict.fromkeys(("outliers", "roster_epoch"), np.zeros(1)),
        "owed": old["cluster_target"] * received.sum(),
        "varied": np.where(old["history_frozen"] > 0, FROZEN, 0),
        "homes": centers[:0],
        "start_centers": start if start.shape == centers.shape else np.zeros(centers.shape),
        "sample": rows(old["sample"]),
    }
    return meta | {"numbers": list(range(len(centers))), "layout": None}, arrays


def rows(sampled: np.ndarray) -> np.ndarray:
    """Those had an importance between the weight and the birth."""
    return np.delete(sampled, -2, axis=1)


def tallies(values: np.ndarray) -> np.ndarray:
    """A replica's. They began as the present ones do, and had a fifth sum that is no longer kept."""
    padded = np.zeros((len(values) // 5, TALLY.itemsize // 8))
    padded[:, :4] = values.reshape(-1, 5)[:, :4]
    return padded.reshape(-1)
