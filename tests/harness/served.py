"""The catalog that a server serves, through PyIceberg and through plain HTTP."""

import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import requests
from pyiceberg.catalog.rest import RestCatalog

from .server import Login, Server

Json = dict[str, Any]

SCHEMA: Json = {"type": "struct", "fields": [{"id": 1, "name": "id", "required": False, "type": "long"}]}


@dataclass(frozen=True)
class Served:
    server: Server
    login: Login | None = None

    @property
    def uri(self) -> str:
        return f"http://127.0.0.1:{self.server.ports['http']}/iceberg"

    def pyiceberg(self, **properties: str) -> RestCatalog:
        if self.login:
            properties["credential"] = f"{self.login.user}:{self.login.password}"
            properties["oauth2-server-uri"] = f"{self.uri}/v1/oauth/tokens"
        return RestCatalog("served", uri=self.uri, **properties)

    def send(self, method: str, path: str, body: Json | None = None, **options: Any) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            session.auth = (self.login.user, self.login.password) if self.login else None
            return session.request(method, f"{self.uri}/v1/{path}", json=body, timeout=60, **options)

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Returns the answer to a call that must succeed."""
        response = self.send(method, path, body)
        if not response.ok:
            raise AssertionError(f"{method} {path}: {response.status_code} {response.text}")
        return dict(response.json()) if response.content else {}

    def refusal(self, status: int, method: str, path: str, body: Json | None = None, **options: Any) -> str:
        """Returns the type and the message of the error, which must have `status`."""
        response = self.send(method, path, body, **options)
        if response.status_code != status or response.json()["error"]["code"] != status:
            raise AssertionError(f"{method} {path}: expected {status}, got {response.status_code} {response.text}")
        return "{type}: {message}".format(**response.json()["error"])

    def new_namespace(self) -> str:
        name = f"n{uuid.uuid4().hex[:8]}"
        self.call("POST", "namespaces", {"namespace": [name]})
        return name

    def new_table(self, **request: Any) -> str:
        """Creates `t` in a namespace of its own, and returns its path."""
        tables = f"namespaces/{self.new_namespace()}/tables"
        self.call("POST", tables, {"name": "t", "schema": SCHEMA} | request)
        return f"{tables}/t"

    def commit(self, path: str, *updates: Json, requirements: Iterable[Json] = ()) -> Json:
        """Returns the table's new metadata."""
        return dict(self.call("POST", path, commit(*updates, requirements=requirements))["metadata"])


def commit(*updates: Json, requirements: Iterable[Json] = ()) -> Json:
    return {"requirements": list(requirements), "updates": list(updates)}


def update(action: str, **fields: Any) -> Json:
    return {"action": action} | dashed(fields)


def add_snapshot(snapshot_id: int, **fields: Any) -> Json:
    """Its manifest list doesn't exist, and its sequence number is its id unless given."""
    own = {"snapshot_id": snapshot_id, "sequence_number": snapshot_id, "timestamp_ms": int(time.time() * 1000)}
    files = {"manifest_list": f"file:///nowhere/{snapshot_id}.avro", "summary": {"operation": "append"}}
    return update("add-snapshot", snapshot=dashed(own | files | fields))


def set_ref(name: str, snapshot_id: int, kind: str = "branch", **fields: Any) -> Json:
    return update("set-snapshot-ref", ref_name=name, snapshot_id=snapshot_id, type=kind, **fields)


def dashed(fields: Mapping[str, Any]) -> Json:
    return {key.replace("_", "-"): value for key, value in fields.items()}
