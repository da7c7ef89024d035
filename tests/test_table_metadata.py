"""What commits to a SQL catalog do to a table's metadata, and which metadata it can read."""

import gzip
import json
import uuid
from pathlib import Path

import pyarrow as pa
import pytest

from .harness.lake import Lake
from .harness.served import SCHEMA, Served, add_snapshot, commit, set_ref, update
from .harness.server import serve

ROWS = pa.table({"id": [1, 2], "point": [{"x": 1}, {"x": 2}]})


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("metadata"))


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server"), lake.config()) as server:
        yield server


@pytest.fixture
def served(server):
    return Served(server)


def edited(lake, edit, version=2):
    """A table of two snapshots whose metadata file `edit` has changed. Returns its name and its path in the catalog."""
    space = f"n{uuid.uuid4().hex[:8]}"
    scratch = lake.write(f"{space}.scratch", ROWS, files=2, properties={"format-version": str(version)})
    metadata = json.loads(Path(scratch.metadata_location.removeprefix("file://")).read_text())
    edit(metadata)
    lake.catalog.drop_table(scratch.name())
    file = Path(scratch.location().removeprefix("file://")) / "metadata/v7.metadata.json"
    file.write_text(json.dumps(metadata))
    with lake.catalog.engine.begin() as connection:
        insert = "INSERT INTO iceberg_tables VALUES ('lake', ?, 't', ?, NULL, NULL)"
        connection.exec_driver_sql(insert, (space, f"file://{file}"))
    return f"{space}.t", f"namespaces/{space}/tables/t"


def column(field_id, name, kind="long"):
    return {"id": field_id, "name": name, "required": False, "type": kind}


def snapshot_ids(entries):
    return [entry["snapshot-id"] for entry in entries]


def statistics(snapshot_id):
    sizes = {"file-size-in-bytes": 1, "file-footer-size-in-bytes": 1}
    return {"snapshot-id": snapshot_id, "statistics-path": "file:///nowhere.stats", "blob-metadata": []} | sizes


def objects_in(metadata):
    """One of each kind of object that metadata has."""
    schema, spec, order = metadata["schemas"][0], metadata["partition-specs"][1], metadata["sort-orders"][1]
    point = schema["fields"][1]["type"]
    firsts = [metadata[key][0] for key in ("snapshots", "statistics", "snapshot-log", "metadata-log")]
    fields = [holder["fields"][0] for holder in (schema, point, spec, order)]
    return [metadata, schema, point, spec, order, metadata["refs"]["main"], metadata["refs"]["first"], *firsts, *fields]


@pytest.mark.parametrize("version", [1, 2])
def test_fields_that_nobody_knows_survive(lake, served, client, version):
    def edit(metadata):
        first = metadata["snapshots"][0]["snapshot-id"]
        source = {"source-id": 1, "transform": "spiral[3]"}
        metadata["partition-specs"].append({"spec-id": 1, "fields": [source | {"field-id": 1000, "name": "p"}]})
        order = source | {"direction": "asc", "null-order": "nulls-first"}
        metadata["sort-orders"].append({"order-id": 1, "fields": [order]})
        metadata["refs"]["first"] = {"snapshot-id": first, "type": "tag", "max-ref-age-ms": 5}
        metadata["refs"]["main"]["min-snapshots-to-keep"] = 9
        metadata["statistics"] = [statistics(first)]
        for number, holder in enumerate(objects_in(metadata)):
            holder["x-future"] = {"number": number, "nothing": None}

    name, path = edited(lake, edit, version)
    before = served.call("GET", path)["metadata"]
    client.rows(f"INSERT INTO {name} (id) VALUES (3)")
    client.rows(f"ALTER TABLE {name} RENAME COLUMN id TO n")
    served.commit(path, update("set-properties", updates={"k": "v"}))

    loaded = served.call("GET", path)
    after = loaded["metadata"]
    assert [holder.get("x-future") for holder in objects_in(after)] == [
        holder["x-future"] for holder in objects_in(before)
    ]
    for key in ("schemas", "partition-specs", "sort-orders", "snapshot-log", "metadata-log", "statistics"):
        assert after[key][: len(before[key])] == before[key], key
    assert snapshot_ids(after["snapshots"]) == [*snapshot_ids(before["snapshots"]), after["current-snapshot-id"]]
    assert after["refs"]["first"] == before["refs"]["first"]
    assert after["refs"]["main"]["min-snapshots-to-keep"] == 9
    assert after["schemas"][1]["fields"][0] == before["schemas"][0]["fields"][0] | {"name": "n"}
    assert "/00010-" in loaded["metadata-location"]
    assert client.value(f"SELECT sum(n) FROM {name}") == 6
    assert client.value(f"SELECT count(*) FROM {name} FOR VERSION AS OF 'first'") == 1


def test_what_an_update_removes_stays_removed(served):
    documented = SCHEMA | {"fields": [SCHEMA["fields"][0] | {"doc": "old"}]}
    path = served.new_table(schema=documented, properties={"a": "1"})
    for number in (1, 2, 3):
        stats = update("set-statistics", statistics=statistics(number))
        served.commit(path, add_snapshot(number), set_ref("main", number, max_ref_age_ms=5), stats)
    served.commit(path, set_ref("gone", 1, "tag"), set_ref("dangling", 2, "tag"))
    metadata = served.commit(
        path,
        update("add-schema", schema=SCHEMA),
        update("set-current-schema", schema_id=-1),
        update("remove-schemas", schema_ids=[0]),
        update("remove-snapshots", snapshot_ids=[2]),
        update("remove-snapshot-ref", ref_name="gone"),
        update("remove-statistics", snapshot_id=1),
        update("remove-properties", removals=["a"]),
        set_ref("main", 3),
    )
    assert metadata["schemas"] == [SCHEMA | {"schema-id": 1}]
    assert metadata["refs"] == {"main": {"snapshot-id": 3, "type": "branch"}}
    assert [snapshot_ids(metadata[key]) for key in ("snapshots", "snapshot-log", "statistics")] == [[1, 3], [3], [3]]
    assert metadata["properties"] == {}
    assert "current-snapshot-id" not in served.commit(path, update("remove-snapshot-ref", ref_name="main"))


def test_a_new_table_keeps_the_ids_that_its_files_were_written_with(served, lake):
    path = f"namespaces/{served.new_namespace()}/tables/t"
    schema = {"type": "struct", "schema-id": 2, "fields": [column(7, "id"), column(4, "kind")]}
    spec = {"spec-id": 3, "fields": [{"source-id": 4, "field-id": 1005, "name": "kind", "transform": "identity"}]}
    identity = str(uuid.uuid4())
    metadata = served.commit(
        path,
        update("assign-uuid", uuid=identity),
        update("upgrade-format-version", format_version=3),
        update("add-schema", schema=schema),
        update("set-current-schema", schema_id=-1),
        update("add-spec", spec=spec),
        update("set-default-spec", spec_id=-1),
        update("set-location", location=f"{lake.warehouse}/{identity}"),
        requirements=[{"type": "assert-create"}],
    )
    assert (metadata["schemas"], metadata["partition-specs"]) == ([schema], [spec])
    expected = {"format-version": 3, "table-uuid": identity, "last-column-id": 7, "last-partition-id": 1005}
    assert metadata == metadata | expected | {"current-schema-id": 2, "default-spec-id": 3, "next-row-id": 0}


def test_row_ids_and_sequence_numbers_only_move_on(served):
    path = served.new_table(properties={"format-version": "1"})
    served.commit(path, add_snapshot(1, sequence_number=0), set_ref("main", 1), set_ref("tag", 1, "tag"))
    upgraded = served.commit(path, update("upgrade-format-version", format_version=3))
    assert (upgraded["next-row-id"], upgraded["last-sequence-number"], len(upgraded["refs"])) == (0, 0, 2)
    assert "schema" not in upgraded
    assert served.commit(path, add_snapshot(2, first_row_id=5, added_rows=10))["next-row-id"] == 15
    for status, cause, snapshot in [
        (409, "first-row-id 14", add_snapshot(3, first_row_id=14, added_rows=1)),
        (409, "sequence number 2", add_snapshot(3, sequence_number=2, parent_snapshot_id=1)),
        (400, "needs first-row-id", add_snapshot(3)),
        (400, "overflow", add_snapshot(3, first_row_id=2**63 - 1, added_rows=1)),
    ]:
        assert cause in served.refusal(status, "POST", path, commit(snapshot))


def test_a_commit_that_would_break_the_table_is_refused(served):
    spec = {"fields": [{"source-id": 1, "name": "id", "transform": "identity"}]}
    path = served.new_table(**{"partition-spec": spec})
    served.commit(path, add_snapshot(1), set_ref("main", 1))
    before = served.call("GET", path)

    def with_columns(*fields):
        schema = {"type": "struct", "fields": list(fields)}
        return [update("add-schema", schema=schema), update("set-current-schema", schema_id=-1)]

    for cause, updates in [
        ("unknown variant `paint`", [update("paint")]),
        ("no schema was added", [update("set-current-schema", schema_id=-1)]),
        ("no partition spec with id 9", [update("set-default-spec", spec_id=9)]),
        ("can't be removed", [update("remove-schemas", schema_ids=[0])]),
        ("can't be lowered", [update("upgrade-format-version", format_version=1)]),
        ("uuid", [update("assign-uuid", uuid=str(uuid.uuid4()))]),
        ("reserved", [update("set-properties", updates={"format-version": "3"})]),
        ("already exists", [add_snapshot(1)]),
        ("does not exist", [set_ref("main", 2)]),
        ("must be a branch", [set_ref("main", 1, "tag")]),
        ("not a time", [add_snapshot(2, timestamp_ms=-(2**63)), set_ref("main", 2)]),
        ("names field 1", with_columns(column(2, "other"))),
        ('invalid type "number"', with_columns(column(1, "id"), column(2, "n", "number"))),
        ("duplicate", with_columns(column(1, "id"), column(1, "again"))),
        ("absolute paths", [update("set-location", location="relative")]),
    ]:
        assert cause in served.refusal(400, "POST", path, commit(*updates)), updates
    absent = {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": None}
    assert "main has changed" in served.refusal(409, "POST", path, commit(requirements=[absent]))
    assert served.call("POST", path, commit())["metadata-location"] == before["metadata-location"]


def test_metadata_files_follow_the_tables_properties(served, tmp_path):
    properties = {"path": f"file://{tmp_path}", "compression-codec": "gzip", "previous-versions-max": "2"}
    path = served.new_table(properties={f"write.metadata.{key}": value for key, value in properties.items()})
    for number in range(4):
        metadata = served.commit(path, update("set-properties", updates={"n": str(number)}))
    files = sorted(tmp_path.glob("*.gz.metadata.json"))
    assert json.loads(gzip.decompress(files[4].read_bytes())) == metadata
    assert [entry["metadata-file"] for entry in metadata["metadata-log"]] == [f"file://{file}" for file in files[2:4]]


def without(*keys):
    return lambda metadata: [metadata.pop(key, None) for key in keys]


def in_first_snapshot(**fields):
    return lambda metadata: metadata["snapshots"][0].update({key.replace("_", "-"): fields[key] for key in fields})


LISTS = ("schemas", "current-schema-id", "partition-specs", "default-spec-id", "sort-orders", "default-sort-order-id")


@pytest.mark.parametrize(
    ("version", "edit"),
    [
        (1, without(*LISTS, "last-partition-id", "table-uuid", "refs", "snapshot-log", "metadata-log")),
        (1, in_first_snapshot(manifests=[])),
        (2, in_first_snapshot(summary=None, sequence_number=None)),
        (2, lambda metadata: metadata.update(properties=None, refs=None, statistics=None)),
    ],
)
def test_every_spelling_that_the_spec_allows_is_read_and_written(lake, client, version, edit):
    name, _ = edited(lake, edit, version)
    client.rows(f"INSERT INTO {name} (id) VALUES (3)")
    assert client.value(f"SELECT sum(id) FROM {name}") == 6
    assert len(lake.catalog.load_table(name).scan().to_arrow()) == 3


def with_column(kind):
    def edit(metadata):
        metadata.update({"format-version": 3, "next-row-id": 0, "last-column-id": 9})
        metadata["schemas"][0]["fields"].append(column(9, "odd", kind))

    return edit


def partitioned_by_unknown(metadata):
    with_column("unknown")(metadata)
    field = {"source-id": 9, "field-id": 1000, "name": "odd", "transform": "identity"}
    metadata["partition-specs"].append({"spec-id": 1, "fields": [field]})


@pytest.mark.parametrize(
    ("kind", "named"),
    [
        ("unknown", "unknown"),
        ("geography(srid:4326, spherical)", "geography(srid:4326, spherical)"),
        ({"type": "list", "element-id": 8, "element-required": False, "element": "geometry"}, "geometry"),
    ],
)
def test_a_column_of_a_type_that_sql_lacks_leaves_the_others_readable(lake, served, pinned, kind, named):
    name, path = edited(lake, with_column(kind))
    assert pinned.value(f"SELECT sum(id) FROM {name}") == 3
    for sql in ("SELECT odd FROM {}", "INSERT INTO {} (id) VALUES (3)", "ALTER TABLE {} RENAME COLUMN id TO n"):
        assert f'{named} in column "odd"' in pinned.refusal(sql.format(name), "0A000"), sql
    [schema] = served.commit(path, update("set-properties", updates={"k": "v"}))["schemas"]
    assert schema["fields"][-1] == column(9, "odd", kind)


def test_a_column_that_was_once_of_unknown_type_is_like_any_other(lake, served, client):
    name, path = edited(lake, with_column("unknown"))
    [schema] = served.call("GET", path)["metadata"]["schemas"]
    schema["fields"][-1]["type"] = "long"
    served.commit(path, update("add-schema", schema=schema), update("set-current-schema", schema_id=-1))
    client.rows(f"INSERT INTO {name} (id, odd) VALUES (3, 30)")
    assert client.rows(f"SELECT id FROM {name} WHERE odd = 30") == [(3,)]
    assert client.value(f"SELECT count(*) FROM {name} WHERE odd IS NULL") == 2


@pytest.mark.parametrize(
    ("version", "edit", "cause"),
    [
        (2, partitioned_by_unknown, 'unknown in column "odd"'),
        (1, in_first_snapshot(manifest_list=None, manifests=[]), "no manifest list"),
    ],
)
def test_a_table_that_sql_cannot_read_is_still_served(lake, served, client, version, edit, cause):
    name, path = edited(lake, edit, version)
    assert cause in client.refusal(f"SELECT id FROM {name}", "0A000")
    before = served.call("GET", path)["metadata"]
    after = served.commit(path, update("set-properties", updates={"k": "v"}))
    assert [schema["fields"] for schema in after["schemas"]] == [schema["fields"] for schema in before["schemas"]]


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (without("location"), "missing field `location`"),
        (without("table-uuid"), "missing field `table-uuid`"),
        (lambda metadata: metadata.update({"format-version": 9}), "format version 9"),
        (lambda metadata: metadata.update({"current-schema-id": 9}), "schema id 9"),
        (lambda metadata: metadata["snapshots"].clear(), "does not exist"),
        (with_column("blob"), 'column "odd" has the invalid type "blob"'),
    ],
)
def test_corrupt_metadata_is_an_error_of_that_table_alone(lake, served, client, edit, cause):
    (name, path), (healthy, _) = edited(lake, edit), edited(lake, without())
    assert cause in client.refusal(f"SELECT * FROM {name}", "XX001")
    assert cause in served.refusal(500, "GET", path)
    assert client.value(f"SELECT count(*) FROM {healthy}") == 2
    served.call("DELETE", path)
