"""Where a JSON event keeps its features. The first usable event settles that, unless a model already has."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse
from typing import Any, NamedTuple

from stream_wkm.core.params import MAX_FEATURES
from stream_wkm.formats import fields
from stream_wkm.formats.base import FormatOptions, InputError
from stream_wkm.formats.framing import BOM
from stream_wkm.formats.json_paths import elements_of, fields_of, path_of, vectors_in, walk
from stream_wkm.formats.number_text import is_blank, read_number

log = logging.getLogger("stream_wkm")

_MAX_SLIPS = 50  # names for which a near match is sought
PATIENCE = 1000  # events at the start that may lack a field before its name counts as wrong
#: Of a GeoJSON point, whose longitude comes first.
LATITUDE_AND_LONGITUDE = ("geometry.coordinates[1]", "geometry.coordinates[0]")


class Layout(NamedTuple):
    features: list[str | int]
    paths: list[str]  # where each feature is
    lengths: dict[str, int]  # of the vectors, by path
    bare: bool  # events are arrays, not objects


def lay_out(
    wanted: Sequence[str] | None, aside: Sequence[str], lengths: dict[str, int], bare: bool
) -> Layout:
    """`wanted` is None for all of a bare array but the positions `aside`."""
    features: list[str | int] = []
    if wanted is None:
        features += (i for i in range(lengths[""]) if str(i) not in aside)
    for name in wanted or ():
        if bare:
            features.append(int(name))
        else:
            features += elements_of(name, lengths.get(name, 0))
    return Layout(features, list(map(path_of, features)), lengths, bare)


def layout_of_model(known: Sequence[str | int], options: FormatOptions) -> Layout:
    """The layout that gives a model's features, or else the one that the options ask for."""
    wanted, aside = options.features, options.side_fields
    if tuple(known) == LATITUDE_AND_LONGITUDE and wanted == ("geometry.coordinates",):
        wanted = None
    if all(isinstance(feature, str) for feature in known):
        vectors = vectors_in(known)
        wanted = wanted or tuple(fields_of(known))
        return lay_out(wanted, aside, {name: vectors[name] for name in wanted if name in vectors}, False)
    if wanted is None:
        bare = fields.are_positions(aside)
        whole = lay_out(None, aside, {"": len(known) + len(aside)}, bare)
        return whole if whole.features == list(known) else lay_out(list(map(str, known)), aside, {}, bare)
    if len(wanted) == 1 and not fields.are_positions(wanted):  # a vector, for a model fitted on an array
        return lay_out(wanted, aside, {wanted[0]: len(known)}, False)._replace(features=list(known))
    return lay_out(wanted, aside, {}, fields.are_positions([*wanted, *aside]))


class Inspector:
    """Looks at the first events, and stops the run where they show that the options are wrong."""

    def __init__(self, options: FormatOptions, wanted: Sequence[str] | None, state: dict[str, Any]) -> None:
        self._wanted, self._weight, self._aside = wanted, options.weight, options.side_fields
        self._missing_ok = options.missing == "ignore"
        self.seen: int = state.get("seen", 0)
        self.lacking: int = state.get("lacking", 0)  # how many of the events seen lacked a field

    def inspect(self, line: bytes, strict: bool) -> Layout | None:
        """The layout of this event, if it is usable."""
        try:
            event = json.loads(line.removeprefix(BOM).decode(), parse_int=float)
            values = dict(walk(event))
        except ValueError, RecursionError:
            return None
        bare = isinstance(event, list)
        if not event or not (bare or isinstance(event, dict)):
            return None
        if bare:
            values = {"": event} | {str(i): value for i, value in enumerate(event[:MAX_FEATURES])}
        elif event.keys() == {"schema", "payload"} and isinstance(event["payload"], dict):
            inner = dict(walk(event["payload"]))
            values = inner | values if any(name in values for name in self._wanted or ()) else inner
        wanted = self._wanted
        if values.get("type") == "Feature" and "geometry" in values:
            flat = wanted == ("geometry.coordinates",) and "geometry.coordinates[2]" not in values
            wanted = LATITUDE_AND_LONGITUDE if wanted is None or flat else wanted
        absent = self._check_names(values, wanted, bare) if strict else []

        cells, lengths = [], {}
        for name in wanted or [""]:
            value = values.get(name)
            if isinstance(value, list) and value and not (bare and wanted):
                cells += [cell for i, cell in enumerate(value) if name or str(i) not in self._aside]
                lengths[name] = len(value)
            else:
                cells.append(value)
        if len(cells) > MAX_FEATURES and not strict:
            return None
        fields.check_feature_count(len(cells))
        if self._missing_ok:
            cells = [
                cell for cell in cells if not (cell is None or (isinstance(cell, str) and is_blank(cell)))
            ]
        if not _is_numeric(cells) or (self._weight and not _is_number(values.get(self._weight))):
            return None
        if not all(name in values for name in self._aside):
            return None
        if absent:
            log.warning("the first event lacks %s; a wrong name would be ignored too", fields.listing(absent))
        layout = lay_out(wanted, self._aside, lengths, bare)
        return layout if layout.features else None

    def _check_names(self, values: dict[str, Any], wanted: Sequence[str] | None, bare: bool) -> list[str]:
        """Return the fields that the event lacks."""
        self.seen += 1
        present = [path for path in values if path and "[" not in path]
        required = [*(wanted or ()), *self._aside]
        absent = [name for name in required if name not in values]
        if self.seen == 1 and (absent or (wanted is None and not bare)):
            _refuse_event_as_text(values, absent)
        if wanted is None and not bare and self.seen == 1:
            raise fields.features_needed([path for path in present if _is_numeric(values[path])])
        self.lacking += bool(absent)
        if absent and self.lacking == PATIENCE:
            raise fields.unknown_field(f"after {PATIENCE:,} events, the input", absent[0], present, required)
        if absent and self.seen == 1:
            others = list(filterfalse(set(required).__contains__, present))
            slips = [name for name in absent[:_MAX_SLIPS] if fields.nearest(name, others)]
            # An event of another kind, such as a heartbeat, seldom has a near match for all that it lacks.
            if slips and (self._missing_ok or slips == absent[:_MAX_SLIPS]):
                raise fields.unknown_field("the first event", slips[0], present, required)
        return absent


def _refuse_event_as_text(values: dict[str, Any], absent: list[str]) -> None:
    for path, value in values.items():
        if isinstance(value, str) and value.lstrip().startswith("{"):
            with suppress(ValueError, RecursionError):
                inner = dict(walk(json.loads(value)))
                if all(name.removeprefix(f"{path}.") in inner for name in absent):
                    raise InputError(fields.event_as_text(path))


def _is_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, str) and read_number(value, ".") is not None)


def _is_numeric(value: Any) -> bool:
    return all(map(_is_number, value)) if isinstance(value, list) and value else _is_number(value)
