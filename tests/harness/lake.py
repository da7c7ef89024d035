"""A SQL catalog, written and read by PyIceberg."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import pyarrow as pa
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.manifest import DataFile
from pyiceberg.table import Table

from .services import Minio


class Lake:
    """In SQLite and on the local disk under `folder`, unless given a PostgreSQL `uri` or a `minio`."""

    def __init__(self, folder: Path, name: str = "lake", uri: str | None = None, minio: Minio | None = None) -> None:
        self.name = name
        self.uri = uri or f"sqlite:///{folder}/{name}.db"
        self.warehouse = minio.new_location() if minio else f"file://{folder}/{name}"
        self.properties = minio.properties if minio else {}
        self.catalog = SqlCatalog(name, uri=self.uri, warehouse=self.warehouse, **self.properties)

    def config(self, refresh: str = "0s") -> str:
        """Config that serves this lake. By default a query sees every commit made before it."""
        settings = {"type": "sql", "uri": self.uri, "warehouse": self.warehouse, "refresh": refresh}
        return catalog_config(self.name, settings | self.properties)

    def create(self, name: str, schema: pa.Schema, properties: Mapping[str, str] | None = None) -> Table:
        self.catalog.create_namespace_if_not_exists(name.partition(".")[0])
        return self.catalog.create_table(name, schema, properties=dict(properties or {}))

    def write(self, name: str, rows: pa.Table, files: int = 1, properties: Mapping[str, str] | None = None) -> Table:
        """Creates a table that holds `rows`, with a commit for each of its files."""
        table = self.create(name, rows.schema, properties)
        for part in split(rows, files):
            table.append(part)
        return table


def catalog_config(name: str, settings: Mapping[str, str]) -> str:
    return f"[catalogs.{name}]\n" + "".join(f'"{key}" = {json.dumps(value)}\n' for key, value in settings.items())


def split(rows: pa.Table, parts: int) -> Iterable[pa.Table]:
    size = -(-len(rows) // parts)
    return (rows.slice(start, size) for start in range(0, len(rows), size))


def data_files(table: Table) -> list[DataFile]:
    """The live files of the newest snapshot."""
    return [task.file for task in table.refresh().scan().plan_files()]


def local_path(file: DataFile) -> Path:
    return Path(file.file_path.removeprefix("file://"))


def read_back(table: Table) -> pa.Table:
    """The newest snapshot's rows in order of `id`, with the column types that were written."""
    rows = table.refresh().scan().to_arrow()
    plain = [field.with_type(pa.string()) if field.type == pa.large_string() else field for field in rows.schema]
    return rows.cast(pa.schema(plain)).sort_by("id")
