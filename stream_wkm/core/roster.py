"""Which clusters there are, under which numbers, and what a change of them moves. It loads no numba."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from stream_wkm.core.params import DEFAULT_CLUSTERS, ROSTER, Label, ParamError, Params


@dataclass(frozen=True)
class Moves:
    """The weight that a change of settings takes from one cluster to another, as measured on the sample."""

    flows: list[tuple[Label, Label, float]]  # from, to, and the part of all weight; the largest first

    @property
    def total(self) -> float:
        return sum(part for _, _, part in self.flows)

    def __str__(self) -> str:
        listed = ", ".join(f"{part:.1%} from {old} to {new}" for old, new, part in self.flows[:8])
        rest = f", and {len(self.flows) - 8:,} smaller moves" * (len(self.flows) > 8)
        return f"{self.total:.1%} of the weight moves" + f": {listed}{rest}" * bool(self.flows)


def changed(params: Params, numbers: Sequence[int], changes: Mapping[str, Any]) -> tuple[Params, list[int]]:
    """The settings with these changes, and each cluster's number. Both list the clusters by number.

    A mapping of shares is the whole roster, and so is a list of labels of a new length. A list of the old
    length renames the clusters. Clusters with no names join and leave at the highest number.
    """
    old, given = params.named or tuple(numbers), {name: changes[name] for name in ROSTER if name in changes}
    by_name = isinstance(given.get("shares"), Mapping)
    k = given.get("n_clusters", DEFAULT_CLUSTERS if by_name else params.n_clusters)
    if by_name:
        k = DEFAULT_CLUSTERS if k == params.n_clusters else k
    elif k != params.n_clusters:
        if params.named and not given.get("labels"):
            raise ParamError(
                "n_clusters", f"is {k}, but the clusters have names; give the new roster as shares"
            )
        if len(set(params.portions)) > 1 and "shares" not in given:
            raise ParamError(
                "n_clusters", f"is {k}, but the {params.n_clusters} shares differ; give new ones"
            )
        by_name = True
    else:
        given = {"shares": params.shares and params.portions, "labels": params.named} | given
    roster = Params(**given | {"n_clusters": k})

    new, size = list(numbers), roster.n_clusters
    if by_name:
        names = roster.named or (*old, *_free(numbers, size))[:size]
        kept = {str(name): number for name, number in zip(old, numbers, strict=True)}
        joining = iter(_free([kept[str(name)] for name in names if str(name) in kept], size))
        new = [kept[str(name)] if str(name) in kept else next(joining) for name in names]
    order = sorted(range(size), key=new.__getitem__)
    shares: Any = roster.shares and [roster.portions[i] for i in order]
    labels: Any = roster.named and [roster.named[i] for i in order]
    if shares and labels and isinstance(changes.get("shares", params.shares), Mapping):
        shares, labels = dict(zip(labels, shares, strict=True)), None
    settings: dict[str, Any] = params.as_dict() | dict(changes)
    settings |= {"n_clusters": size, "shares": shares, "labels": labels}
    if size != params.n_clusters and not isinstance(settings["init"], str) and len(settings["init"]) != size:
        settings["init"] = Params.init
    if "window_start" not in changes and isinstance(settings["window"], int):
        settings["window_start"] = None
    return Params(**settings), sorted(new)


def _free(taken: Sequence[int], wanted: int) -> list[int]:
    """The lowest numbers that are not taken."""
    used = set(taken)
    free = (number for number in count() if number not in used)
    return [next(free) for _ in range(wanted)]
