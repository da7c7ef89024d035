"""A writer of what PyIceberg can't write: delete files, deletion vectors, default values and row lineage.

It follows https://iceberg.apache.org/spec/ and shares nothing with icepilot's writer. Files are written first, and
then committed together:

    table = SpecTable.create(lake, "shop.orders", Schema(NestedField(1, "id", LongType())), version=3)
    [first] = table.commit(table.data([{"id": 1}, {"id": 2}]))
    table.commit(*table.deletion_vectors({first: [0]}), table.equality_deletes([{"id": 2}]))
"""

import json
import random
import sqlite3
import struct
import time
import uuid
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC, PartitionSpec
from pyiceberg.schema import Schema, prune_columns
from pyiceberg.typedef import TableVersion
from pyiceberg.types import LongType, NestedField, StringType
from pyroaring import BitMap64

from . import spec_manifests as manifests
from .lake import Lake
from .spec_manifests import ADDED, DATA, EQUALITY_DELETES, EXISTING, POSITION_DELETES, Fields

# https://iceberg.apache.org/spec/#reserved-field-ids
FILE_PATH = NestedField(2147483546, "file_path", StringType(), required=True)
POS = NestedField(2147483545, "pos", LongType(), required=True)
ROW_ID = NestedField(2147483540, "_row_id", LongType())
LAST_UPDATED = NestedField(2147483539, "_last_updated_sequence_number", LongType())

Rows = Sequence[Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class File:
    """`entry` is a manifest's `data_file`."""

    spec_id: int
    entry: Fields

    @property
    def location(self) -> str:
        return str(self.entry["file_path"])

    @property
    def path(self) -> Path:
        return _path(self.location)

    @property
    def partition(self) -> tuple[Any, ...]:
        return tuple(self.entry["partition"])

    def having(self, **fields: Any) -> "File":
        return replace(self, entry=self.entry | fields)

    def is_same(self, entry: Fields) -> bool:
        return all(entry.get(name) == self.entry.get(name) for name in ("file_path", "content_offset"))


@dataclass
class SpecTable:
    """A table of format version 2 or 3. Others may commit to it between the calls, but not during one."""

    lake: Lake
    name: str

    @classmethod
    def create(
        cls,
        lake: Lake,
        name: str,
        schema: Schema,
        spec: PartitionSpec = UNPARTITIONED_PARTITION_SPEC,
        version: TableVersion = 2,
        properties: Mapping[str, str] | None = None,
    ) -> "SpecTable":
        """Field ids stay as they are given."""
        lake.create(name, pa.schema([("placeholder", pa.int32())]), properties)
        table = cls(lake, name)
        lineage: Fields = {"next-row-id": 0} if version == 3 else {}
        metadata: Fields = (
            table.metadata() | {"format-version": version, "schemas": [], "partition-specs": []} | lineage
        )
        table.publish(_with_spec(_with_schema(metadata, schema), spec))
        return table

    def evolve(self, schema: Schema) -> None:
        self.publish(_with_schema(self.metadata(), schema))

    def repartition(self, spec: PartitionSpec) -> int:
        """Returns the id that `spec` gets."""
        metadata = _with_spec(self.metadata(), spec)
        self.publish(metadata)
        return int(metadata["default-spec-id"])

    def schema(self) -> Schema:
        metadata = self.metadata()
        return _schemas(metadata)[metadata["current-schema-id"]]

    def data(
        self,
        rows: Rows | pa.Table,
        partition: tuple[Any, ...] = (),
        spec_id: int | None = None,
        file_format: str = "PARQUET",
        **parquet_options: Any,
    ) -> File:
        """Stores the columns that the first row names, `_row_id` too. An Arrow table is stored just as it is."""
        if not isinstance(rows, pa.Table):
            fields = [field for field in (*self.schema().fields, ROW_ID, LAST_UPDATED) if field.name in rows[0]]
            rows = _arrow(rows, Schema(*fields))
        return self._write(DATA, rows, partition, spec_id, file_format, **parquet_options)

    def position_deletes(self, positions: Mapping[File, Iterable[int]]) -> File:
        """One file, in the partition of the first data file."""
        pairs = sorted((file.location, position) for file, each in positions.items() for position in each)
        rows = _arrow(
            [{"file_path": location, "pos": position} for location, position in pairs], Schema(FILE_PATH, POS)
        )
        first = next(iter(positions))
        return self._write(POSITION_DELETES, rows, first.partition, first.spec_id)

    def equality_deletes(
        self, rows: Rows, partition: tuple[Any, ...] = (), spec_id: int | None = None, keys: Sequence[str] = ()
    ) -> File:
        """Compares `keys`, such as `place.city`, or else every column that the first row names."""
        schema = self.schema()
        ids = [schema.find_field(name).field_id for name in keys or rows[0]]
        plain = [field.field_id for field in schema.fields if field.name in rows[0] and field.field_type.is_primitive]
        stored = _arrow(rows, prune_columns(schema, {*ids, *plain}))
        return self._write(EQUALITY_DELETES, stored, partition, spec_id).having(equality_ids=ids)

    def deletion_vectors(self, positions: Mapping[File, Iterable[int]]) -> list[File]:
        """One Puffin file, with a vector for each data file: https://iceberg.apache.org/puffin-spec/."""
        location, contents, blobs, vectors = self._new_location("data", "puffin"), b"PFA1", [], []
        for file, each in positions.items():
            bitmap = BitMap64(each)
            bitmap.run_optimize()
            vector = b"\xd1\xd3\x39\x64" + bitmap.serialize()
            blob = struct.pack(">I", len(vector)) + vector + struct.pack(">I", zlib.crc32(vector))
            about = {"type": "deletion-vector-v1", "fields": [POS.field_id], "snapshot-id": -1, "sequence-number": -1}
            properties = {"referenced-data-file": file.location, "cardinality": str(len(bitmap))}
            blobs.append(about | {"offset": len(contents), "length": len(blob), "properties": properties})
            entry = {"content": POSITION_DELETES, "file_path": location, "file_format": "PUFFIN"}
            entry |= {"partition": file.partition, "record_count": len(bitmap), "referenced_data_file": file.location}
            entry |= {"content_offset": len(contents), "content_size_in_bytes": len(blob)}
            vectors.append(File(file.spec_id, entry))
            contents += blob
        footer = json.dumps({"blobs": blobs}).encode()
        size = _path(location).write_bytes(contents + b"PFA1" + footer + struct.pack("<iI", len(footer), 0) + b"PFA1")
        return [vector.having(file_size_in_bytes=size) for vector in vectors]

    def files(self) -> list[File]:
        """The live data and delete files, whoever wrote them."""
        listed = _manifests(self.metadata())
        pairs = [(each["partition_spec_id"], entry) for each in listed for entry in manifests.live_entries(each)]
        return [File(spec_id, entry["data_file"]) for spec_id, entry in pairs]

    def commit(self, *added: File, removed: Collection[File] = (), sequence_number: int | None = None) -> list[File]:
        """Makes one snapshot, and returns `added`. A `sequence_number` dates them back, as a rewrite does."""
        metadata = self.metadata()
        version, snapshot_id = metadata["format-version"], random.getrandbits(62)
        number = metadata["last-sequence-number"] + 1
        groups: dict[tuple[int, bool], list[Fields]] = {}
        for file in added:
            entry = {"status": ADDED, "sequence_number": sequence_number, "data_file": file.entry}
            groups.setdefault((file.spec_id, file.entry["content"] == DATA), []).append(entry)
        listed = []
        for manifest in _manifests(metadata):
            entries = manifests.live_entries(manifest) if removed else []
            kept = [entry for entry in entries if not any(file.is_same(entry["data_file"]) for file in removed)]
            if len(kept) == len(entries):
                listed.append(manifest)
            elif kept:
                group = groups.setdefault((manifest["partition_spec_id"], manifest["content"] == DATA), [])
                group.extend(entry | {"status": EXISTING} for entry in kept)
        for (spec_id, _), entries in groups.items():
            numbers = [entry["sequence_number"] for entry in entries if entry["sequence_number"] is not None]
            stamp = {"sequence_number": number, "min_sequence_number": min(numbers, default=number)}
            listed.append(self._manifest(metadata, spec_id, entries) | stamp | {"added_snapshot_id": snapshot_id})

        only_appends = not removed and all(file.entry["content"] == DATA for file in added)
        snapshot = {
            "snapshot-id": snapshot_id,
            "sequence-number": number,
            "timestamp-ms": max(int(time.time() * 1000), metadata["last-updated-ms"]),
            "manifest-list": self._new_location("metadata", "avro"),
            "summary": {"operation": "append" if only_appends else "overwrite"},
            "schema-id": metadata["current-schema-id"],
        }
        if version == 3:
            _assign_row_ids(metadata, snapshot, listed)
        manifests.write_manifest_list(snapshot["manifest-list"], version, listed)
        self.publish(_with_snapshot(metadata, snapshot))
        return list(added)

    def metadata(self) -> Fields:
        [(location,)] = self._catalog("SELECT metadata_location FROM iceberg_tables")
        return dict(json.loads(_path(location).read_text()))

    def publish(self, metadata: Fields) -> None:
        """Makes `metadata` the table's current version."""
        location = self._new_location("metadata", "metadata.json", prefix="00001-")
        _path(location).write_text(json.dumps(metadata))
        self._catalog("UPDATE iceberg_tables SET metadata_location = ?", location)

    def _manifest(self, metadata: Fields, spec_id: int, entries: Sequence[Fields]) -> Fields:
        [spec] = [PartitionSpec(**each) for each in metadata["partition-specs"] if each["spec-id"] == spec_id]
        sources = {field.source_id for field in spec.fields}
        schema = [schema for schema in _schemas(metadata).values() if sources <= schema.field_ids][-1]
        location = self._new_location("metadata", "avro")
        return manifests.write_manifest(location, metadata["format-version"], schema, spec, entries)

    def _write(
        self,
        content: int,
        rows: pa.Table,
        partition: tuple[Any, ...],
        spec_id: int | None,
        file_format: str = "PARQUET",
        **options: Any,
    ) -> File:
        location = self._new_location("data", file_format.lower())
        if file_format == "ORC":
            pyarrow.orc.write_table(rows, _path(location))
        else:
            pq.write_table(rows, _path(location), store_decimal_as_integer=True, **options)
        entry = {"content": content, "file_path": location, "file_format": file_format, "partition": partition}
        entry |= {"record_count": len(rows), "file_size_in_bytes": _path(location).stat().st_size}
        return File(self.metadata()["default-spec-id"] if spec_id is None else spec_id, entry)

    def _new_location(self, folder: str, extension: str, prefix: str = "") -> str:
        location = f"{self.metadata()['location']}/{folder}/{prefix}{uuid.uuid4()}.{extension}"
        _path(location).parent.mkdir(parents=True, exist_ok=True)
        return location

    def _catalog(self, sql: str, *values: str) -> list[Any]:
        own_row = " WHERE catalog_name = ? AND table_namespace || '.' || table_name = ?"
        with closing(sqlite3.connect(self.lake.uri.removeprefix("sqlite:///"), timeout=30)) as database, database:
            return database.execute(sql + own_row, (*values, self.lake.name, self.name)).fetchall()


def _path(location: str) -> Path:
    return Path(location.removeprefix("file://"))


def _arrow(rows: Rows, schema: Schema) -> pa.Table:
    return pa.Table.from_pylist(list(rows), schema_to_pyarrow(schema))


def _schemas(metadata: Fields) -> dict[int, Schema]:
    return {schema["schema-id"]: Schema.model_validate(schema) for schema in metadata["schemas"]}


def _manifests(metadata: Fields) -> list[Fields]:
    current = [each for each in metadata.get("snapshots", []) if each["snapshot-id"] == metadata["current-snapshot-id"]]
    return manifests.read(current[0]["manifest-list"]) if current else []


def _with_schema(metadata: Fields, schema: Schema) -> Fields:
    number = len(metadata["schemas"])
    return metadata | {
        "schemas": [*metadata["schemas"], json.loads(schema.model_dump_json()) | {"schema-id": number}],
        "current-schema-id": number,
        "last-column-id": max(metadata["last-column-id"], schema.highest_field_id),
    }


def _with_spec(metadata: Fields, spec: PartitionSpec) -> Fields:
    number = len(metadata["partition-specs"])
    return metadata | {
        "partition-specs": [*metadata["partition-specs"], json.loads(spec.model_dump_json()) | {"spec-id": number}],
        "default-spec-id": number,
        "last-partition-id": max(metadata["last-partition-id"], spec.last_assigned_field_id),
    }


def _with_snapshot(metadata: Fields, snapshot: Fields) -> Fields:
    snapshot_id, at = snapshot["snapshot-id"], snapshot["timestamp-ms"]
    parent = {"parent-snapshot-id": metadata["current-snapshot-id"]} if metadata.get("snapshots") else {}
    return metadata | {
        "snapshots": [*metadata.get("snapshots", []), snapshot | parent],
        "snapshot-log": [*metadata.get("snapshot-log", []), {"snapshot-id": snapshot_id, "timestamp-ms": at}],
        "refs": metadata.get("refs", {}) | {"main": {"snapshot-id": snapshot_id, "type": "branch"}},
        "current-snapshot-id": snapshot_id,
        "last-sequence-number": snapshot["sequence-number"],
        "last-updated-ms": at,
    }


def _assign_row_ids(metadata: Fields, snapshot: Fields, listed: Sequence[Fields]) -> None:
    """https://iceberg.apache.org/spec/#first-row-id-assignment"""
    snapshot["first-row-id"] = metadata["next-row-id"]
    for manifest in listed:
        if manifest["content"] == DATA and manifest.get("first_row_id") is None:
            manifest["first_row_id"] = metadata["next-row-id"]
            metadata["next-row-id"] += manifest["added_rows_count"] + manifest["existing_rows_count"]
    snapshot["added-rows"] = metadata["next-row-id"] - snapshot["first-row-id"]
