"""Commits that PyIceberg has no call for, made from its own classes."""

import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat, ManifestContent, ManifestWriterV2
from pyiceberg.table.snapshots import Operation
from pyiceberg.table.update.snapshot import _FastAppendFiles
from pyiceberg.typedef import Record

from .harness.lake import data_files

# The field ids that the specification reserves for position delete files.
FILE_PATH_ID, POS_ID = 2147483546, 2147483545


def delete_by_position(table, position):
    schema = pa.schema([_field("file_path", pa.string(), FILE_PATH_ID), _field("pos", pa.int64(), POS_ID)])
    rows = pa.table([[data_files(table)[0].file_path], [position]], schema=schema)
    _commit_deletes(table, _write(table, rows, DataFileContent.POSITION_DELETES))


def delete_by_id(table, value):
    field_id = table.schema().find_field("id").field_id
    rows = pa.table([[value]], schema=pa.schema([_field("id", pa.int64(), field_id)]))
    _commit_deletes(table, _write(table, rows, DataFileContent.EQUALITY_DELETES, equality_ids=[field_id]))


def append_orc(table, rows):
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(_write(table, rows, DataFileContent.DATA, FileFormat.ORC))


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self):
        return ManifestContent.DELETES

    @property
    def _meta(self):
        return {**super()._meta, "content": "deletes"}


class _AppendDeletes(_FastAppendFiles):
    def new_manifest_writer(self, spec):
        return _DeleteManifestWriter(spec, self.schema(), self.new_manifest_output(), self._snapshot_id, "deflate")


def _commit_deletes(table, file):
    with table.transaction() as transaction, _AppendDeletes(Operation.DELETE, transaction, table.io) as append:
        append.append_data_file(file)


def _field(name, kind, field_id):
    return pa.field(name, kind, nullable=False, metadata={"PARQUET:field_id": str(field_id)})


def _write(table, rows, content, file_format=FileFormat.PARQUET, **details):
    path = Path(table.location().removeprefix("file://"), "data", f"{uuid.uuid4()}.{file_format.name.lower()}")
    (pq if file_format == FileFormat.PARQUET else pyarrow.orc).write_table(rows, path)
    file = DataFile.from_args(
        content=content,
        file_path=f"file://{path}",
        file_format=file_format,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        **details,
    )
    file.spec_id = table.spec().spec_id
    return file
