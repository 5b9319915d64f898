"""What each encoding provides."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from stream_wkm.core.params import ParamError
from stream_wkm.formats.base import FormatOptions

#: The type of an added field, and whether it is a list of that type.
type Kind = tuple[type, bool]


class Target(NamedTuple):
    """Where the added fields go: under these names, in the object that is reached through `parents`."""

    parents: list[str]
    names: list[str]

    @classmethod
    def of(cls, fields: FormatOptions) -> Target:
        return cls(fields.label_field.split(".")[:-1], [name.split(".")[-1] for name in fields.added_fields])

    def within(self, event: Any) -> dict[str, Any] | None:
        for name in self.parents:
            event = event.get(name) if isinstance(event, dict) else None
        return event if isinstance(event, dict) else None

    def check_names(self, encoding: str) -> None:
        if not (self.names[0].isascii() and self.names[0].isidentifier()):
            raise ParamError("label_field", f"must be letters, digits and '_' to name a field in {encoding}")

    def unreachable(self) -> ValueError:
        place = f"record {'.'.join(self.parents)}" if self.parents else "record of its own at the top"
        return ValueError(f"it has no {place} to take the label; see --label-field and --label-in header")


class Added(NamedTuple):
    """The fields that one event gains."""

    values: dict[str, Any]
    text: bytes  # the same as JSON
    label_type: type


class Extension(NamedTuple):
    """A schema with the added fields."""

    text: str
    record: str  # the name of its type
    #: From a payload, its event as labelled JSON, and what that has gained, to the new payload.
    encode: Callable[[bytes, bytes, Added], bytes]


class Codec(Protocol):
    """Reads the payloads of one schema. A payload is what follows the schema's id.

    Making one, and `decode`, raise ValueError with the cause if messages must be rejected. What `decode` has
    passed can be extended.
    """

    def decode(self, payload: bytes) -> bytes:
        """Give the event as JSON."""

    def variant(self, payload: bytes) -> bytes:
        """Tell apart the payloads that need different extensions."""

    def extend(self, variant: bytes, kinds: Mapping[str, Kind]) -> Extension: ...
