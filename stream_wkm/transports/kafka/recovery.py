"""Where to go on from: the checkpoint, the group's offsets and the input topic must tell one story."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from stream_wkm.checkpoint import Checkpoint, CheckpointError, Folder
from stream_wkm.transports.base import TransportError
from stream_wkm.transports.kafka.cluster import Committed
from stream_wkm.transports.kafka.options import KafkaOptions

log = logging.getLogger(__name__)

# The note stored with the offsets begins with one of these, and goes on to say where their model is.
IN_CHECKPOINT, IN_STATE_TOPIC = "stream-wkm checkpoint ", "stream-wkm state topic "
#: The note of offsets from which a new model starts. No checkpoint has been committed with them.
NEW_MODEL = "stream-wkm new model"
#: A file that names the last checkpoint known to be committed. It matters only once Kafka has forgotten.
CONFIRMED = "committed"


@dataclass(frozen=True)
class Position:
    """How far a model has read."""

    group: str
    topic: str
    topic_id: str | None
    offsets: dict[int, int]
    sent: bool = False  # output depends on the commit of this position

    def to_json(self) -> dict[str, Any]:
        return {"kafka": asdict(self)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> Position | None:
        """None for the position in a file, or for a model from `fit` or Python."""
        if "kafka" not in saved:
            return None
        offsets = {int(partition): offset for partition, offset in saved["kafka"]["offsets"].items()}
        return cls(**saved["kafka"] | {"offsets": offsets})


def gap(options: KafkaOptions, kind: type[Exception], cause: str, remedy: str, otherwise: str) -> None:
    """Stop, or with --accept-gap say what is done `otherwise`."""
    if not options.accept_gap:
        raise kind(f"{cause}; {remedy + ', or ' if remedy else ''}pass --accept-gap once to {otherwise}")
    log.warning("%s; --accept-gap says to %s", cause, otherwise)


def note(options: KafkaOptions, checkpoint: str | None) -> str:
    if options.state_topic:
        return IN_STATE_TOPIC + options.state_topic
    return IN_CHECKPOINT + checkpoint if checkpoint else ""


def noted(committed: Mapping[int, Committed], prefix: str) -> str | None:
    """What follows this prefix in the notes of the offsets."""
    return max(
        (c.note.removeprefix(prefix) for c in committed.values() if c.note.startswith(prefix)), default=None
    )


def refuse_learners_group(options: KafkaOptions, committed: Mapping[int, Committed]) -> None:
    if any(c.note.startswith((IN_CHECKPOINT, IN_STATE_TOPIC, NEW_MODEL)) for c in committed.values()):
        raise CheckpointError(
            f"group {options.group} belongs to a run that learns, whose offsets predict would spoil; "
            "pass another --group and --output-topic"
        )


def find_checkpoint(
    options: KafkaOptions, folder: Folder | None, committed: Mapping[int, Committed]
) -> Checkpoint | None:
    """Load the checkpoint that the offsets name. A newer one belongs to a commit that never happened."""
    group = f"group {options.group}"
    names = folder.names() if folder else []
    fallback = "go on from the group's offsets with " + (
        "the newest model here" if names else "the start model"
    )
    if noted(committed, NEW_MODEL) is not None:  # then only a model from elsewhere can be meant
        newest = folder.newest() if folder else None
        return newest if newest and not Position.from_json(newest.position) else None
    if topic := noted(committed, IN_STATE_TOPIC):
        if topic == options.state_topic:
            cause, remedy = f"state topic {topic} has lost the model of {group}", "restore the topic"
        else:
            cause, remedy = f"{group} keeps its model in state topic {topic}", f"pass --state-topic {topic}"
        gap(options, CheckpointError, cause, remedy, fallback)
    elif name := noted(committed, IN_CHECKPOINT):
        cause = f"the offsets of {group} were committed with checkpoint {name!r}"
        if not folder:
            gap(options, CheckpointError, cause, "pass its folder as --checkpoint", fallback)
        elif name not in names:
            state = "holds only older ones" if names and names[-1] < name else "does not hold it"
            gap(
                options,
                CheckpointError,
                f"{cause}, but {folder.path} {state}",
                "restore that folder",
                fallback,
            )
        else:
            try:
                return folder.load(name)
            except CheckpointError as error:
                gap(options, CheckpointError, str(error), "restore that file", fallback)
    newest = folder.newest() if folder else None
    if folder and newest and not committed:
        _check_confirmed(options, folder, newest)
    return newest


def confirm(folder: Folder, name: str) -> None:
    (folder.path / CONFIRMED).write_text(name)


def _check_confirmed(options: KafkaOptions, folder: Folder, newest: Checkpoint) -> None:
    position, marker = Position.from_json(newest.position), folder.path / CONFIRMED
    if not position or position.group != options.group:
        return
    assert newest.path
    confirmed = marker.read_text() if marker.exists() else None
    last = folder.names()[-1]
    cause = f"group {options.group} has no offsets: they have expired, or were deleted"
    if newest.path.name != last or (position.sent and last != confirmed):
        remedy = f"delete {folder.path / last} if the output lacks its last events"
        gap(options, CheckpointError, f"{cause}, and {last} may not have been committed", remedy, "trust it")
    elif confirmed:
        log.warning("%s; going on from those in checkpoint %s", cause, newest.path)


def start_offsets(
    options: KafkaOptions,
    saved: Position | None,
    committed: Mapping[int, Committed],
    topic_id: str | None,
    first: Mapping[int, int],
    end: Mapping[int, int],
) -> dict[int, int]:
    """Choose the next offset of each partition, which now holds the offsets from `first` to `end`."""
    topic, group = options.input_topic, options.group
    if saved and (saved.group, saved.topic) != (group, topic):
        cause = f"the model has read topic {saved.topic} as group {saved.group}, not {topic} as {group}"
        remedy = "check --input-topic and --group"
        gap(options, CheckpointError, cause, remedy, "keep the model and forget how far it had read")
        saved = None
    if saved and saved.topic_id != topic_id and saved.topic_id and topic_id:
        cause = f"topic {topic} was deleted and created again, so the saved offsets mean nothing in it"
        gap(
            options,
            TransportError,
            cause,
            "check --brokers",
            "read the new topic from its start with this model",
        )
        return dict(first)

    if saved:
        offsets = {p: saved.offsets.get(p, 0) for p in first}  # a new partition is read from its start
        if moved := {
            p: committed[p].offset for p in first if p in committed and committed[p].offset != offsets[p]
        }:
            cause = f"the offsets of group {group} are not where the model stopped ({_spans(offsets, moved)})"
            gap(options, CheckpointError, cause, "set them back", "go on from the group's offsets")
            offsets |= moved
    else:
        offsets = dict(end if options.first_offset == "latest" else first)
        offsets |= {p: committed[p].offset for p in first if p in committed}

    if expired := {p: first[p] for p in first if offsets[p] < first[p]}:
        cause = f"input of topic {topic} expired before it was read (offsets {_spans(offsets, expired)})"
        gap(options, TransportError, cause, "", "skip it, and raise the topic's retention")
    if cut := {p: end[p] for p in first if offsets[p] > end[p]}:
        cause = f"topic {topic} has lost its end, or was created again (offsets {_spans(offsets, cut)})"
        gap(options, TransportError, cause, "restore it", "go on from where it ends now")
    return offsets | expired | cut


def _spans(old: Mapping[int, int], new: Mapping[int, int]) -> str:
    spans = [f"{old[p]} to {new[p]} in partition {p}" for p in sorted(new)]
    return ", ".join(spans[:6]) + (f" and {len(spans) - 6} more" if len(spans) > 6 else "")
