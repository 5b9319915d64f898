"""The client of a schema registry with Confluent's API."""

import json
from typing import Any, NamedTuple
from urllib.parse import quote

from stream_wkm.transports.base import TransportError
from stream_wkm.transports.kafka import tls
from stream_wkm.transports.kafka.options import KafkaOptions
from stream_wkm.transports.kafka.web import Answer, Service

_HEADERS = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
_ABSENT = (40401, 40402, 40403)  # subject, version, schema
_DENIED = (401, 403)
#: Asks for Protobuf as a descriptor. A registry that does not know the word sends the text.
_SERIALIZED = "?format=serialized"


class Schema(NamedTuple):
    kind: str  # AVRO, PROTOBUF or JSON
    text: str
    references: list[dict[str, Any]]
    imports: dict[str, str]  # the text of all that it refers to, by name, each after what it needs


class Registry:
    """An outage raises `Interrupted`, and a refusal `TransportError`."""

    def __init__(self, options: KafkaOptions) -> None:
        self._options, self._url = options, (options.schema_registry or "").rstrip("/")
        self._service()

    def _service(self) -> Service:
        """Made for each request, which picks up changed files."""
        options = self._options
        user = options.schema_registry_username
        return Service(
            f"the schema registry at {self._url}",
            tls.context(options, "schema_registry"),
            "check --schema-registry-ca-file, and --schema-registry-cert-file if it wants a certificate",
            (user, options.password("schema_registry") or "") if user else None,
        )

    def _ask(self, path: str, body: Any = None) -> Answer:
        return self._service().ask(self._url + path, body and json.dumps(body).encode(), _HEADERS)

    def schema(self, number: int) -> Schema:
        """Raise ValueError if the registry has no such schema."""
        found = self._get(f"/schemas/ids/{number}")
        kind, imports = found.get("schemaType", "AVRO"), dict[str, str]()
        if kind == "PROTOBUF":
            found = self._get(f"/schemas/ids/{number}{_SERIALIZED}")
        self._import(found, _SERIALIZED if kind == "PROTOBUF" else "", imports, set())
        return Schema(kind, found["schema"], found.get("references") or [], imports)

    def _import(self, schema: dict[str, Any], query: str, imports: dict[str, str], seen: set[str]) -> None:
        for reference in schema.get("references") or ():
            if (name := reference["name"]) not in seen:
                seen.add(name)
                found = self._get(
                    f"/subjects/{quote(reference['subject'], '')}/versions/{reference['version']}{query}"
                )
                self._import(found, query, imports, seen)
                imports[name] = found["schema"]

    def _get(self, path: str) -> dict[str, Any]:
        status, body = self._ask(path)
        if status == 200 and isinstance(body, dict) and "schema" in body:
            return body
        if isinstance(body, dict) and body.get("error_code") in _ABSENT:
            raise ValueError(f"the registry has no {path}")
        if status in _DENIED:
            raise TransportError(
                f"the schema registry at {self._url} denies access (status {status}); check "
                "--schema-registry-username and its password"
            )
        raise TransportError(
            f"{self._url} does not answer as a schema registry does (status {status} for {path}); "
            "check --schema-registry"
        )

    def register(self, subject: str, schema: Schema) -> int:
        """Give a schema's id under this subject. Finding it there takes fewer rights than adding it."""
        body = {"schemaType": schema.kind, "schema": schema.text, "references": schema.references}
        for path in (f"/subjects/{quote(subject, '')}", f"/subjects/{quote(subject, '')}/versions"):
            status, answer = self._ask(path, body)
            if status == 200 and isinstance(answer, dict) and "id" in answer:
                return answer["id"]
        said = answer.get("message") if isinstance(answer, dict) else None
        remedy = {
            **dict.fromkeys(_DENIED, "allow this user to write that subject"),
            409: "relax that subject's compatibility, or pass --schema-subject topic-record if the topic has "
            "several types of record",
        }.get(status, "see the registry's log")
        raise TransportError(
            f"cannot register the output's schema as {subject} ({said or status!s:.300}); {remedy}, or leave "
            "the value as it is with --label-in header"
        )
