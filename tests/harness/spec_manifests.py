"""Manifests and manifest lists of format versions 2 and 3, as plain dictionaries. PyIceberg only encodes the Avro."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from pyiceberg.avro.file import AvroFile, AvroOutputFile
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.manifest import (
    MANIFEST_LIST_FILE_SCHEMAS,
    data_file_with_partition,
    manifest_entry_schema_with_data_file,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record, TableVersion
from pyiceberg.types import IcebergType, IntegerType, ListType, LongType, NestedField, StructType

Fields = dict[str, Any]

EXISTING, ADDED, DELETED = 0, 1, 2
DATA, POSITION_DELETES, EQUALITY_DELETES = 0, 1, 2

# PyIceberg has them as longs, which Java fails on.
EQUALITY_IDS = NestedField(135, "equality_ids", ListType(136, IntegerType(), element_required=True))

_IO = PyArrowFileIO()


def write_manifest(
    location: str, version: TableVersion, schema: Schema, spec: PartitionSpec, entries: Sequence[Fields]
) -> Fields:
    """Returns what the manifest list says of it, but for what depends on the snapshot."""
    holds_deletes = entries[0]["data_file"]["content"] != DATA
    header = {
        "schema": schema.model_dump_json(),
        "partition-spec": json.dumps(spec.model_dump(mode="json")["fields"]),
        "partition-spec-id": str(spec.spec_id),
        "format-version": str(version),
        "content": "deletes" if holds_deletes else "data",
    }
    fields = data_file_with_partition(spec.partition_type(schema), version).fields
    data_file = StructType(*(EQUALITY_IDS if field.field_id == EQUALITY_IDS.field_id else field for field in fields))
    _write(location, manifest_entry_schema_with_data_file(version, data_file), "manifest_entry", entries, header)
    listed = {
        "manifest_path": location,
        "manifest_length": len(_IO.new_input(location)),
        "partition_spec_id": spec.spec_id,
        "content": int(holds_deletes),
    }
    for word, status in {"added": ADDED, "existing": EXISTING, "deleted": DELETED}.items():
        counts = [entry["data_file"]["record_count"] for entry in entries if entry["status"] == status]
        listed |= {f"{word}_files_count": len(counts), f"{word}_rows_count": sum(counts)}
    return listed


def write_manifest_list(location: str, version: TableVersion, manifests: Sequence[Fields]) -> None:
    fields = [field for field in MANIFEST_LIST_FILE_SCHEMAS[version].fields if field.field_id != 520]
    lineage = [NestedField(520, "first_row_id", LongType())] if version == 3 else []
    _write(location, Schema(*fields, *lineage), "manifest_file", manifests, {"format-version": str(version)})


def live_entries(listed: Fields) -> list[Fields]:
    """A manifest's entries, with what they inherit from its row in the list filled in."""
    entries = [entry for entry in read(listed["manifest_path"]) if entry["status"] != DELETED]
    inherited = {
        "snapshot_id": listed["added_snapshot_id"],
        "sequence_number": listed["sequence_number"],
        "file_sequence_number": listed["sequence_number"],
    }
    next_row_id = listed.get("first_row_id")
    for entry in entries:
        entry |= {name: value for name, value in inherited.items() if entry.get(name) is None}
        if next_row_id is not None and entry["data_file"].get("first_row_id") is None:
            entry["data_file"]["first_row_id"] = next_row_id
            next_row_id += entry["data_file"]["record_count"]
    return entries


def read(location: str) -> list[Fields]:
    with AvroFile[Record](_IO.new_input(location)) as file:
        return [_from_record(record, file.schema.as_struct()) for record in file]


def _write(location: str, schema: Schema, name: str, rows: Sequence[Fields], header: dict[str, str]) -> None:
    with AvroOutputFile[Record](_IO.new_output(location), schema, name, metadata=header) as file:
        file.write_block([_to_record(row, schema.as_struct()) for row in rows])


def _to_record(value: Any, kind: IcebergType) -> Any:
    if isinstance(kind, StructType) and value is not None:
        members = [value.get(field.name) for field in kind.fields] if isinstance(value, Mapping) else value
        return Record(
            *(_to_record(member, field.field_type) for member, field in zip(members, kind.fields, strict=True))
        )
    if isinstance(kind, ListType) and value is not None:
        return [_to_record(element, kind.element_type) for element in value]
    return value


def _from_record(value: Any, kind: IcebergType) -> Any:
    if isinstance(kind, StructType) and value is not None:
        members = {field.name: _from_record(value[at], field.field_type) for at, field in enumerate(kind.fields)}
        # A partition's fields are known by position, since Avro may not allow their names.
        return members | ({"partition": tuple(members["partition"].values())} if "partition" in members else {})
    if isinstance(kind, ListType) and value is not None:
        return [_from_record(element, kind.element_type) for element in value]
    return value
