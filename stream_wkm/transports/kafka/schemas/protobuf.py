"""Protobuf. Two messages end to end read as their union, so the label is added without touching the rest."""

import base64
import binascii
import contextlib
import io
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import confluent_kafka.schema_registry.protobuf  # noqa: F401  # loads the files that registries take for granted
import grpc_tools  # noqa: F401
import orjson
from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto as File
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message import DecodeError

from stream_wkm.transports.kafka.schemas.base import Added, Extension, Kind, Target
from stream_wkm.transports.kafka.schemas.registry import Schema
from stream_wkm.transports.kafka.varints import read_zigzag

_TYPES = {bool: Field.TYPE_BOOL, int: Field.TYPE_INT64, float: Field.TYPE_DOUBLE, str: Field.TYPE_STRING}
#: Added fields are numbered from here: far above a schema's own, so they keep their numbers as it grows.
FIRST_NUMBER = 18_000
_MAIN = "stream-wkm-input.proto"
_IMPORT = re.compile(r"""\bimport\s+(?:public\s+|weak\s+)?["']([^"']+)["']""")


class Codec:
    """A payload begins with the indexes of its message's type in the schema."""

    def __init__(self, schema: Schema, target: Target | None, time: str | None) -> None:
        self._target = target
        self._files: dict[str, File] = {}
        self._classes: dict[bytes, Any] = {}
        try:
            for name, text in {**schema.imports, _MAIN: schema.text}.items():
                self._add(name, text)
            self._pool = _pool([*self._files.values()])
        except (KeyError, TypeError) as error:
            raise ValueError(f"the schema is not valid Protobuf, or lacks an import ({error})") from None
        if target:
            target.check_names("Protobuf")

    def _add(self, name: str, text: str) -> None:
        try:
            file = File.FromString(base64.b64decode(text, validate=True))
        except binascii.Error, ValueError, DecodeError:
            for needed in _IMPORT.findall(text):
                with contextlib.suppress(KeyError):  # it may be in a comment
                    self._add_builtin(needed)
            file = _compiled(text, [*self._files.values()])
        for needed in file.dependency:
            self._add_builtin(needed)
        self._files.setdefault(name, File()).CopyFrom(file)
        self._files[name].name = name

    def _add_builtin(self, name: str) -> None:
        if name not in self._files:
            file = File.FromString(descriptor_pool.Default().FindFileByName(name).serialized_pb)
            for needed in file.dependency:
                self._add_builtin(needed)
            self._files[name] = file

    def variant(self, payload: bytes) -> bytes:
        if payload[:1] == b"\0":
            return b"\0"
        source = io.BytesIO(payload)
        _indexes(source)
        return payload[: source.tell()]

    def _class(self, variant: bytes) -> Any:
        if variant not in self._classes:
            descriptor = self._pool.FindMessageTypeByName(_type_name(self._files[_MAIN], variant))
            if self._target:
                _home(descriptor, self._target)
            self._classes[variant] = message_factory.GetMessageClass(descriptor)
        return self._classes[variant]

    def decode(self, payload: bytes) -> bytes:
        variant = self.variant(payload)
        try:
            event = _plain(self._class(variant).FromString(payload[len(variant) :]))
        except DecodeError:
            raise ValueError("it is cut short or damaged") from None
        if self._target and self._target.within(event) is None:
            raise self._target.unreachable()
        return orjson.dumps(event, lambda _: None)

    def extend(self, variant: bytes, kinds: Mapping[str, Kind]) -> Extension:
        assert self._target
        parents, descriptor = self._target.parents, self._class(variant).DESCRIPTOR
        file = File.FromString(self._files[_MAIN].SerializeToString())
        home = _definition(file, _home(descriptor, self._target))
        number = max([FIRST_NUMBER, *(field.number + 1 for field in home.field if field.number < 19_000)])
        for offset, (name, (kind, many)) in enumerate(kinds.items()):
            label = Field.LABEL_REPEATED if many else Field.LABEL_OPTIONAL
            home.field.add(name=name, number=number + offset, type=_TYPES[kind], label=label)
        pool = _pool([*{**self._files, _MAIN: file}.values()])
        extended = message_factory.GetMessageClass(pool.FindMessageTypeByName(descriptor.full_name))

        def encode(payload: bytes, _: bytes, added: Added) -> bytes:
            values = added.values
            for name in reversed(parents):
                values = {name: values}
            return payload + extended(**values).SerializePartialToString()

        return Extension(base64.b64encode(file.SerializeToString()).decode(), descriptor.full_name, encode)


def _pool(files: Sequence[File]) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.Add(file)
    return pool


def _compiled(text: str, imports: Sequence[File]) -> File:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / _MAIN).write_text(text, "utf-8")
        (folder / "in").write_bytes(FileDescriptorSet(file=imports).SerializeToString())
        flags = [
            f"-I{folder}",
            f"--descriptor_set_in={folder / 'in'}",
            f"--descriptor_set_out={folder / 'out'}",
        ]
        done = subprocess.run(
            [sys.executable, "-Pm", "grpc_tools.protoc", *flags, _MAIN], capture_output=True
        )
        if done.returncode:
            raise ValueError(
                f"the schema is not valid Protobuf ({done.stderr.decode(errors='replace').strip():.200})"
            )
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]


def _indexes(source: io.BytesIO) -> list[int]:
    return [read_zigzag(source) for _ in range(read_zigzag(source))] or [0]


def _type_name(file: File, variant: bytes) -> str:
    types, names = file.message_type, [file.package] if file.package else []
    for index in _indexes(io.BytesIO(variant)):
        if not 0 <= index < len(types):
            raise ValueError("it names a type of message that the schema lacks")
        names.append(types[index].name)
        types = types[index].nested_type
    return ".".join(names)


def _home(descriptor: Any, target: Target) -> Any:
    """The type that takes the label."""
    for name in target.parents:
        field = descriptor.fields_by_name.get(name)
        if not field or field.is_repeated or not field.message_type or field.message_type.file.name != _MAIN:
            raise target.unreachable()
        descriptor = field.message_type
    return descriptor


def _definition(file: File, descriptor: Any) -> Any:
    outer = descriptor.containing_type
    types = _definition(file, outer).nested_type if outer else file.message_type
    return next(each for each in types if each.name == descriptor.name)


def _plain(message: Any) -> Any:
    """A message as JSON values. Unlike json_format, this keeps numbers as numbers, and is quick."""
    descriptor = message.DESCRIPTOR
    if descriptor.full_name == "google.protobuf.Timestamp":
        with contextlib.suppress(ValueError):
            return message.ToJsonString()
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        return message.value
    return {
        name: None if optional and not message.HasField(name) else convert(getattr(message, name))
        for name, optional, convert in _fields(descriptor)
    }


@cache
def _fields(descriptor: Any) -> list[tuple[str, bool, Any]]:
    return [(f.name, f.has_presence and not f.has_default_value, _converter(f)) for f in descriptor.fields]


def _converter(field: Any) -> Any:
    inner = field.message_type
    if inner and inner.GetOptions().map_entry:
        convert = _converter(inner.fields_by_name["value"])
        return lambda entries: {str(key): convert(value) for key, value in entries.items()}
    if field.is_repeated:
        return (lambda items: [*map(_plain, items)]) if inner else list
    return _plain if inner else lambda value: value
