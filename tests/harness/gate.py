"""Contracts, records that meet them, and a client of `POST /ingest/{contract}`."""

import json
import random
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import requests
import yaml  # type: ignore[import-untyped]

from .api import Json
from .lake import Lake
from .server import Login, Server, serve

INVOICES = Path(__file__).parent.parent / "data" / "contracts" / "invoices.yaml"
# Bytes are sent as they are. A list is sent as JSON Lines, in which a `str` or `bytes` is a line as it is.
Body = bytes | Iterable[Json | str | bytes]


def invoice_contract(name: str = "invoices", **changes: Any) -> Json:
    """The example contract, for the table `lake.billing.NAME`. `changes` replace its top-level keys."""
    return dict(yaml.safe_load(INVOICES.read_text())) | {"name": name, "table": f"lake.billing.{name}"} | changes


def simple_contract(name: str, properties: Json, **changes: Any) -> Json:
    """A contract for `lake.gate.NAME` whose key is the integer `id`, and whose `properties` are optional."""
    schema = {"type": "object", "required": ["id"], "properties": {"id": {"type": "integer"}} | properties}
    return {"name": name, "version": "1.0.0", "table": f"lake.gate.{name}", "key": ["id"], "schema": schema} | changes


def invoices(count: int, start: int = 0, seed: int = 0) -> list[Json]:
    """Conforming invoices numbered from `start`. Each depends only on its number and `seed`."""
    return [_invoice(number, seed) for number in range(start, start + count)]


def _invoice(number: int, seed: int) -> Json:
    chance = random.Random(seed << 32 | number)
    customer = uuid.uuid5(uuid.NAMESPACE_OID, str(chance.randrange(200)))
    issued_at = datetime(2026, 3, 1, tzinfo=timezone.utc) + timedelta(seconds=chance.randrange(30 * 86400))
    return {
        "invoice_id": f"inv_{number:08}",
        "customer_id": str(customer),
        "amount_cents": min(100 + int(chance.lognormvariate(10, 0.7)), 5_000_000),
        "currency": chance.choices(["USD", "EUR", "GBP"], [6, 3, 1])[0],
        "issued_at": issued_at.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "status": chance.choices(["draft", "issued", "paid", "void"], [1, 4, 6, 1])[0],
        "note": f"order {chance.randrange(10_000)}" if chance.random() < 0.3 else None,
    }


def json_lines(records: Iterable[Json | str | bytes]) -> bytes:
    lines = (json.dumps(record) if isinstance(record, dict) else record for record in records)
    return b"".join((line.encode() if isinstance(line, str) else line) + b"\n" for line in lines)


def counts(accepted: int = 0, quarantined: int = 0, duplicates: int = 0) -> Json:
    """The gate's reply."""
    return {"accepted": accepted, "quarantined": quarantined, "duplicates": duplicates}


def write_contracts(folder: Path, *contracts: Json) -> Path:
    """Writes each as `folder/contracts/NAME-VERSION.yaml`, and returns that directory."""
    directory = folder / "contracts"
    directory.mkdir(parents=True, exist_ok=True)
    for contract in contracts:
        path = directory / f"{contract['name']}-{contract['version']}.yaml"
        path.write_text(yaml.safe_dump(contract, sort_keys=False))
    return directory


def gate_config(folder: Path, lake: Lake, *contracts: Json, autonomy: str | None = None, config: str = "") -> str:
    """Writes `contracts`, and returns config that serves them. `autonomy` is every table's `autonomy.ingest`.

    `config` may start with top-level keys.
    """
    policy = f'[[policies]]\ntables = "{lake.name}.*"\nautonomy = {{ ingest = "{autonomy}" }}\n' if autonomy else ""
    return f'contracts_dir = "{write_contracts(folder, *contracts)}"\n{config}\n{lake.config()}{policy}'


@dataclass
class Gate:
    server: Server
    login: Login | None = None

    def send(self, contract: str, body: Body, headers: Mapping[str, str] | None = None) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            session.auth = (self.login.user, self.login.password) if self.login else None
            url = f"http://127.0.0.1:{self.server.ports['http']}/ingest/{contract}"
            data = body if isinstance(body, bytes) else json_lines(body)
            return session.post(url, data=data, headers=headers, timeout=120)

    def post(self, contract: str, body: Body, headers: Mapping[str, str] | None = None) -> Json:
        """Returns the counts, to compare with `counts`."""
        return self._answer(200, self.send(contract, body, headers))

    def refusal(self, status: int, contract: str, body: Body, headers: Mapping[str, str] | None = None) -> str:
        """Returns the SQLSTATE, the message and the hint of the error, which must have `status`."""
        error = self._answer(status, self.send(contract, body, headers))["error"]
        return f"{error['sqlstate']}: {error['message']}\n{error['hint'] or ''}"

    @staticmethod
    def _answer(status: int, response: requests.Response) -> Json:
        if response.status_code != status:
            raise AssertionError(f"POST {response.url}: expected {status}, got {response.status_code} {response.text}")
        return dict(response.json())


@contextmanager
def serve_gate(
    folder: Path, lake: Lake, *contracts: Json, autonomy: str | None = None, config: str = ""
) -> Iterator[Gate]:
    """Serves `gate_config` from `folder`."""
    with serve(folder, gate_config(folder, lake, *contracts, autonomy=autonomy, config=config)) as server:
        yield Gate(server)
