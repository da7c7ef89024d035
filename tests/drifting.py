"""A producer of invoices whose records change shape, and what its table and its quarantine hold."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime

from .harness.gate import Gate, counts, invoice_contract, invoices
from .harness.lake import Lake
from .harness.pipeline import SETTLED, incidents, timeline
from .harness.wait import wait_for

HISTORY, BATCH = 200, 60
TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


def same(record):
    return record


def adding(**fields):
    return lambda record: record | fields


def without(name):
    return lambda record: {key: value for key, value in record.items() if key != name}


def changing(name, change=same, to=None):
    """Gives a field another value, another name or both."""
    return lambda record: without(name)(record) | {to or name: change(record[name])}


def both(first, second):
    return lambda record: second(first(record))


def epoch(text):
    return int(datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp())


RENAMED = changing("customer_id", to="client_id")
AS_TEXT = changing("amount_cents", str)
HUNDREDFOLD = changing("amount_cents", lambda cents: cents * 100)
UNKNOWN_CURRENCY = adding(currency="XXX")


def ambiguous(record):
    """Two fields hold customers, and `payer_id` is the one who is billed."""
    [other] = invoices(1, int(record["invoice_id"][4:]), seed=1)
    return changing("customer_id", to="payer_id")(record) | {"payee_id": other["customer_id"]}


def contract_with(name, required=None, healing=None, **properties):
    """The example contract with other properties, of which `None` takes one away."""
    contract = invoice_contract(name)
    schema = contract["schema"]
    schema["properties"] = {key: value for key, value in (schema["properties"] | properties).items() if value}
    schema["required"] = required or schema["required"]
    return contract | {"healing": contract["healing"] | (healing or {})}


def policy(tables, level):
    return f'[[policies]]\ntables = "{tables}"\nautonomy = {{ ingest = "{level}" }}\n'


@dataclass
class Batch:
    rows: list
    """As the table should have them."""
    sent: list


@dataclass
class Feed:
    """It sends a history in the `usual` shape, and then a batch with the `drift`."""

    contract: dict
    drift: object
    usual: object = same
    healed: object = same
    """Makes the row that a drifted record should become, of the usual record."""
    count: int = BATCH
    next_number: int = 0
    gate: Gate = field(init=False)
    lake: Lake = field(init=False)

    @property
    def name(self):
        return self.contract["name"]

    @property
    def table(self):
        return self.contract["table"]

    def start(self, gate, lake):
        self.gate, self.lake = gate, lake
        self.history, self.drifted = self.batch(count=HISTORY), self.drifting(self.count)
        assert self.post(self.history) == counts(accepted=HISTORY)
        self.reply = self.post(self.drifted)
        return self

    def batch(self, change=same, healed=same, count=BATCH):
        records = list(map(self.usual, invoices(count, self.next_number)))
        self.next_number += count
        return Batch(list(map(healed, records)), list(map(change, records)))

    def drifting(self, count=BATCH):
        return self.batch(self.drift, self.healed, count)

    def post(self, *batches):
        return self.gate.post(self.name, [record for batch in batches for record in batch.sent])

    def read(self, suffix=""):
        """As PyIceberg does."""
        return self.lake.catalog.load_table(self.table.partition(".")[2] + suffix).scan().to_arrow().to_pylist()

    def rows(self):
        return plain(row | {"issued_at": row["issued_at"].strftime(TIME_FORMAT)} for row in self.read())

    def held(self):
        return sorted(row["raw"] for row in self.read("_quarantine"))

    def assert_holds(self, *batches, held=()):
        """The table has its history and `batches`, the quarantine has the bytes of `held`, and neither has more."""
        assert self.rows() == plain(row for batch in (self.history, *batches) for row in batch.rows)
        assert self.held() == sorted(raw(record) for batch in held for record in batch.sent)

    def incidents(self, client, kinds=("drift", "quarantine")):
        return [it for it in incidents(client, self.table) if it["kind"] in kinds]

    def incident(self, client, *statuses, kind="drift"):
        """Its first of that kind, once it has one of these statuses, or else any that lasts."""

        def first():
            found = self.incidents(client, [kind])[:1]
            return next((it for it in found if it["status"] in (statuses or SETTLED)), None)

        try:
            return wait_for(f"{kind} on {self.table} to be {statuses or 'settled'}", first)
        except TimeoutError as error:
            stories = [timeline(client, it["id"]) for it in incidents(client, self.table)]
            raise TimeoutError(f"{error}: {stories}") from None

    def approve(self, client):
        def pending():
            return self.incident(client, "awaiting_approval")["approval_id"]

        client.rows(f"CALL system.approve({wait_for('an approval', pending)})")
        incident = self.incident(client, "resolved", "escalated")
        assert incident["status"] == "resolved", timeline(client, incident["id"])

    def patches(self, client):
        return client.records(f"SELECT * FROM icepilot.patches WHERE contract = '{self.name}' ORDER BY id")

    def counted(self, outcome):
        """Since the server started."""
        series = re.findall(r"^icepilot_ingest_records_total{(.*)} (\S+)$", self.gate.server.get("/metrics"), re.M)
        labels = {f'contract="{self.name}"', f'outcome="{outcome}"'}
        return sum(float(value) for found, value in series if set(found.split(",")) == labels)


def plain(rows):
    """In order, and without NULLs, so that a column which was added makes no difference to older rows."""
    filled = ({name: value for name, value in row.items() if value is not None} for row in rows)
    return sorted(filled, key=lambda row: row["invoice_id"])


def raw(record):
    return json.dumps(record).encode()


def start_together(gate, lake, feeds):
    """So that the waits for their incidents overlap."""
    with ThreadPoolExecutor(4) as pool:
        return {feed.name: feed for feed in pool.map(lambda feed: feed.start(gate, lake), feeds)}


def statuses(client, incident):
    return [status for status, _ in timeline(client, incident["id"])]


def propose(incident, *operations):
    return f"CALL system.propose_patch({incident['id']}, $${json.dumps(operations)}$$, 'it is so')"


def move(source, target):
    return {"op": "move", "from": source, "to": target}


def add_field(path, kind="string"):
    return {"op": "add_field", "path": path, "type": kind}


def convert(path, source):
    return {"op": "convert", "path": path, "from": source}
