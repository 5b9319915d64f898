"""Write events out again with text around them."""

import numpy as np

from stream_wkm.formats.kernels.common import SPACE
from stream_wkm.formats.kernels.interpreter import unhurried
from stream_wkm.formats.kernels.machine import address_of, byte, copy
from stream_wkm.jit import kernel


@unhurried(lambda text, starts, *_: 4 * len(starts))
@kernel
def splice(
    text: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    reopen: bool,
    affixes: np.ndarray,
    bounds: np.ndarray,
    choices: np.ndarray,
    out: np.ndarray,
    at: int,
    ends: np.ndarray,
) -> int:
    """Write each event to `out[at:]`, between a prefix and the suffix of its choice. Return the new `at`.

    `affixes` holds the prefix, up to `bounds[0]`, and suffix i from `bounds[i]` to `bounds[i + 1]`.
    With `reopen`, an event loses its closing brace, so that the suffix can add fields.
    """
    source, affix, origin = address_of(text), address_of(affixes), address_of(out)
    p = origin + at
    for i in range(len(choices)):
        stop, choice = stops[i], choices[i]
        if reopen:
            while byte(source + stop - 1) <= SPACE:
                stop -= 1
            stop -= 1
        if bounds[0]:
            p = copy(p, affix, bounds[0])
        p = copy(p, source + starts[i], stop - starts[i])
        p = copy(p, affix + bounds[choice], bounds[choice + 1] - bounds[choice])
        ends[i] = p - origin
    return p - origin
