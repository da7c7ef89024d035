"""Tables in need of maintenance, and the policies and commands that give it."""

import datetime as dt
import json
import os
import shutil
import time
from pathlib import Path

from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import LongType, NestedField

from .harness.layout import operations
from .harness.process import run
from .harness.spec_table import SpecTable
from .harness.wait import wait_for

SCHEMA = Schema(NestedField(1, "id", LongType()), NestedField(2, "part", LongType()))
BY_PART = PartitionSpec(PartitionField(2, 1000, IdentityTransform(), "part"))
ACT, ASK = "act_and_report", "act_with_approval"
MINUTE, HOUR, DAY = 60, 3600, 86400


def policy(tables="lake.*", layout="observe", retention="observe", check_every="100ms", **keys):
    autonomy = f'autonomy = {{ layout = "{layout}", retention = "{retention}" }}\n'
    settings = {"tables": tables, "check_every": check_every} | keys
    return "[[policies]]\n" + autonomy + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())


def numbered(ids, part=0):
    return [{"id": number, "part": part} for number in ids]


def fragmented(lake, name, files=5, rows_each=1, **options):
    """One commit of small files, whose ids count up from 0."""
    table = SpecTable.create(lake, name, SCHEMA, **options)
    add_files(table, files, rows_each)
    return table


def add_files(table, files, rows_each=1):
    first = sum(file.entry["record_count"] for file in table.files())
    starts = range(first, first + files * rows_each, rows_each)
    return table.commit(*(table.data(numbered(range(start, start + rows_each))) for start in starts))


def add_history(table, snapshots, seconds_apart=MINUTE, seconds_ago=0):
    """Repeats the last snapshot until there are `snapshots`, and dates them all, the newest `seconds_ago`."""
    metadata = table.metadata()
    history = metadata["snapshots"]
    while len(history) < snapshots:
        last = history[-1]
        own = {"snapshot-id": last["snapshot-id"] + 1, "sequence-number": last["sequence-number"] + 1}
        manifest_list = f"{metadata['location']}/metadata/snap-{own['snapshot-id']}.avro"
        shutil.copy(path_of(last["manifest-list"]), path_of(manifest_list))
        history.append(last | own | {"parent-snapshot-id": last["snapshot-id"], "manifest-list": manifest_list})
    for steps, snapshot in enumerate(reversed(history)):
        snapshot["timestamp-ms"] = int((time.time() - seconds_ago - steps * seconds_apart) * 1000)
    newest = history[-1]
    table.publish(
        metadata
        | {
            "snapshot-log": [{key: each[key] for key in ("snapshot-id", "timestamp-ms")} for each in history],
            "refs": {"main": {"snapshot-id": newest["snapshot-id"], "type": "branch"}},
            "current-snapshot-id": newest["snapshot-id"],
            "last-sequence-number": newest["sequence-number"],
        }
    )
    return table


def add_orphan(table, days_old=10):
    path = path_of(table.metadata()["location"]) / "data" / f"orphan-{days_old}.parquet"
    path.write_bytes(b"left by a writer that died")
    os.utime(path, (time.time() - days_old * DAY,) * 2)
    return path


def path_of(location):
    return Path(location.removeprefix("file://"))


def settle(server, client):
    """Waits until the loop has checked every table some more times, and has done what it was free to do."""
    enough = server.metric("icepilot_table_checks_total") + 4 * client.value("SELECT count(*) FROM icepilot.tables")
    wait_for("further checks", lambda: server.metric("icepilot_table_checks_total") >= enough)
    wait_for("a rest", lambda: not client.rows("SELECT 1 FROM icepilot.operations WHERE status = 'running'"))


def maintain(folder, *arguments):
    """Returns what `icepilot maintain` printed, which must succeed."""
    result = run(folder, "maintain", *arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def neglected(lake, name, **options):
    """It has five small files, two snapshots to expire and an orphan."""
    table = add_history(fragmented(lake, name, **options), 3, seconds_ago=6 * DAY)
    add_orphan(table)
    return table


def done_to(table):
    """Which of a neglected table's needs have been met, by its files."""
    metadata = table.metadata()
    met = {
        "expire": len(metadata["snapshots"]) < 3,
        "orphans": not list(path_of(metadata["location"]).glob("data/orphan-*")),
        "compact": len(table.files()) == 1,
    }
    return {kind for kind, is_met in met.items() if is_met}


def kinds(client, table, status="succeeded"):
    return [operation["kind"] for operation in operations(client, f"lake.{table.name}", status)]


def wait_for_kinds(client, table, *wanted, status="succeeded"):
    wait_for(f"{wanted} of {table.name}", lambda: set(wanted) <= set(kinds(client, table, status)))


def stored(location):
    return {path for path in path_of(location).rglob("*") if path.is_file()}


def pending(client, table):
    """The ids of the approvals that a table's intents wait for, by kind."""
    waiting = "icepilot.intents i JOIN icepilot.approvals a ON a.id = i.approval_id AND a.status = 'pending'"
    return dict(client.rows(f"SELECT i.kind, a.id FROM {waiting} WHERE i.table_name = 'lake.{table.name}'"))


def window(opens_in_hours, closes_in_hours):
    now = dt.datetime.now(dt.timezone.utc)
    return "-".join(f"{now + dt.timedelta(hours=hours):%H:%M}" for hours in (opens_in_hours, closes_in_hours))
