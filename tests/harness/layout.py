"""What healing has done to a table, as icepilot reports it and as PyIceberg finds it."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.table import Table

from .clients import Client, Record
from .lake import data_files, local_path
from .wait import wait_for


def operations(client: Client, table: str, status: str = "succeeded") -> list[Record]:
    """Those on `table`, named with its catalog, from the oldest on. Any that failed is an error."""
    found = client.records(f"SELECT * FROM icepilot.operations WHERE table_name = '{table}' ORDER BY started_at")
    if failed := [operation for operation in found if operation["status"] == "failed"]:
        raise RuntimeError(f"an operation failed: {failed}")
    return [operation for operation in found if operation["status"] == status]


def query_until_sorted(client: Client, table: str, column: str, queries: Iterable[str]) -> Record:
    """Keeps up a workload until `table` has been sorted on `column` first, and returns that operation."""

    def probe() -> Record | None:
        for operation in operations(client, table):
            if (operation["sort_columns"] or "").startswith(column):
                return operation
        for sql in queries:
            client.rows(sql)
        return None

    return wait_for(f"{table} to be sorted on {column}", probe, seconds=400)


def is_sorted(table: Table, column: str) -> bool:
    """Whether each file is in order, and no two files overlap."""
    files = [pq.ParquetFile(local_path(file)).read([column])[column] for file in data_files(table)]
    files.sort(key=lambda values: (values[0].as_py(), values[-1].as_py()))
    values = pa.chunked_array([chunk for file in files for chunk in file.chunks])
    return bool(pc.all(pc.less_equal(values[:-1], values[1:])).as_py())
