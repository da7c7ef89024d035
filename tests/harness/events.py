"""The table that shows healing: readings from a thousand devices, in the order of their arrival."""

import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.table import Table

from .lake import Lake

NAME = "iot.events"
ROWS, FILES = 1_000_000, 200

# Exact answers, so that they compare equal whichever engine adds them up.
QUERIES = (
    f"SELECT count(*), sum(id), max(reading) FROM {NAME} WHERE device = 'device-0042'",
    f"SELECT id, account, reading FROM {NAME} WHERE device = 'device-0777' ORDER BY id",
    f"SELECT device, count(*), min(reading) FROM {NAME} WHERE device BETWEEN 'device-0500' AND 'device-0504'"
    " GROUP BY device ORDER BY device",
)


def generate(rows: int, first_id: int = 0) -> pa.Table:
    """`id` and `seen_at` rise, and the other columns are in random order. The same arguments give the same rows."""

    def below(limit: int, seed: int) -> pa.Array:
        return pc.floor(pc.multiply(pc.random(rows, initializer=first_id + seed), limit)).cast(pa.int32())

    ids = pa.array(range(first_id, first_id + rows), pa.int64())
    devices = pa.array([f"device-{number:04}" for number in range(1000)])
    return pa.table(
        {
            "id": ids,
            "device": devices.take(below(len(devices), seed=1)),
            "account": below(5000, seed=2),
            "seen_at": pc.add(ids, 1_700_000_000).cast(pa.timestamp("s")).cast(pa.timestamp("us")),
            "reading": pc.random(rows, initializer=first_id + 3),
        }
    )


def write_fragmented(lake: Lake) -> tuple[Table, pa.Table]:
    rows = generate(ROWS)
    return lake.write(NAME, rows, FILES), rows
