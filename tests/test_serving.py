"""The REST catalog at /iceberg, with PyIceberg as its client."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg import exceptions
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table.sorting import SortField, SortOrder
from pyiceberg.transforms import BucketTransform, IdentityTransform
from pyiceberg.types import IntegerType, LongType, NestedField, StringType

from .harness import events
from .harness.lake import Lake, data_files, local_path, split
from .harness.layout import is_sorted, operations
from .harness.served import SCHEMA, Served, add_snapshot, commit, set_ref, update
from .harness.server import serve
from .harness.wait import wait_for

ROWS = pa.table({"id": [1, 2, 3], "kind": ["a", "b", "a"]})
# Nothing is refreshed or checked by the clock, so whatever happens is the doing of a call.
HEALED = '[[policies]]\ntables = "lake.healed.*"\ncheck_every = "1h"\nautonomy = { layout = "act_and_report" }\n'


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("other"), "other")


@pytest.fixture(scope="module")
def server(lake, other, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server"), lake.config("1h") + other.config("1h") + HEALED) as server:
        yield server


@pytest.fixture
def served(server):
    return Served(server)


@pytest.fixture
def catalog(served):
    return served.pyiceberg()


@pytest.fixture
def space(served):
    return served.new_namespace()


def ids(table):
    return sorted(table.scan().to_arrow()["id"].to_pylist())


def files_under(location):
    return {path for path in Path(location.removeprefix("file://")).rglob("*") if path.is_file()}


def test_each_commit_is_seen_by_the_next_query(catalog, client, lake, space):
    table = catalog.create_table(f"{space}.t", ROWS.schema)
    query = f"SELECT * FROM {space}.t ORDER BY id"
    assert client.rows(query) == []
    table.append(ROWS)
    assert client.rows(query) == [(1, "a"), (2, "b"), (3, "a")]
    table.overwrite(pa.table({"id": [4], "kind": ["a"]}), "kind = 'a'")
    assert client.rows(query) == [(2, "b"), (4, "a")]
    with table.update_schema() as schema:
        schema.rename_column("kind", "sort").add_column("n", IntegerType())
    with table.update_spec() as spec:
        spec.add_field("id", BucketTransform(4))
    with table.update_sort_order() as order:
        order.asc("id", IdentityTransform())
    table.append(pa.table({"id": [5], "sort": ["c"], "n": pa.array([7], pa.int32())}))
    assert client.records(query)[1:] == [{"id": 4, "sort": "a", "n": None}, {"id": 5, "sort": "c", "n": 7}]
    assert ids(lake.catalog.load_table(f"{space}.t")) == [2, 4, 5]


def test_what_sql_writes_is_served(catalog, client, space):
    client.rows(f"CREATE TABLE {space}.t (id bigint)")
    client.rows(f"INSERT INTO {space}.t VALUES (1), (2)")
    assert ids(catalog.load_table(f"{space}.t")) == [1, 2]


@pytest.mark.parametrize("version", [1, 2])
def test_a_staged_table_exists_only_once_it_is_committed(catalog, client, space, version):
    schema = Schema(NestedField(7, "id", LongType()), NestedField(9, "kind", StringType()))
    spec = PartitionSpec(PartitionField(9, 1000, IdentityTransform(), "kind"))
    order = SortOrder(SortField(7, IdentityTransform()))
    properties = {"format-version": str(version), "colour": "red"}
    with catalog.create_table_transaction(f"{space}.t", schema, None, spec, order, properties) as transaction:
        transaction.append(ROWS)
        assert not catalog.table_exists(f"{space}.t")
    table = catalog.load_table(f"{space}.t")
    assert (table.format_version, table.properties) == (version, {"colour": "red"})
    assert [field.name for field in table.spec().fields] == ["kind"]
    assert [field.source_id for field in table.sort_order().fields] == [table.schema().find_field("id").field_id]
    assert client.rows(f"SELECT id FROM {space}.t WHERE kind = 'a' ORDER BY id") == [(1,), (3,)]


def test_of_two_staged_tables_the_first_wins(catalog, space):
    first, second = (catalog.create_table_transaction(f"{space}.t", ROWS.schema) for _ in range(2))
    first.commit_transaction()
    with pytest.raises(exceptions.CommitFailedException, match="already exists"):
        second.commit_transaction()


def test_namespaces_nest_and_keep_properties(catalog, lake, space, tmp_path):
    inner = (space, "in ner+")
    catalog.create_namespace(inner, {"owner": "ana", "old": "1"})
    assert catalog.list_namespaces(space) == [inner]
    assert (space,) in catalog.list_namespaces()
    assert inner not in catalog.list_namespaces()
    assert catalog.load_namespace_properties(space) == {"location": f"{lake.warehouse}/{space}"}

    summary = catalog.update_namespace_properties(inner, {"old", "absent"}, {"location": f"file://{tmp_path}"})
    assert (summary.updated, summary.removed, summary.missing) == (["location"], ["old"], ["absent"])
    assert catalog.load_namespace_properties(inner) == {"owner": "ana", "location": f"file://{tmp_path}"}
    table = catalog.create_table((*inner, "it's #1?"), ROWS.schema)
    table.append(ROWS)
    assert table.location() == f"file://{tmp_path}/it_s__1_"
    assert ids(catalog.load_table(table.name())) == [1, 2, 3]
    assert catalog.list_tables(inner) == [table.name()]
    assert catalog.list_tables(space) == []

    for namespace in (space, inner):
        with pytest.raises(exceptions.NamespaceNotEmptyError):
            catalog.drop_namespace(namespace)
    catalog.drop_table(table.name())
    catalog.drop_namespace(inner)
    assert (catalog.namespace_exists(inner), catalog.namespace_exists(space)) == (False, True)


def test_errors_are_those_that_clients_expect(catalog, space):
    catalog.create_table(f"{space}.t", ROWS.schema)
    catalog.create_table(f"{space}.u", ROWS.schema)
    for error, call in [
        (exceptions.NamespaceAlreadyExistsError, lambda: catalog.create_namespace(space)),
        (exceptions.NoSuchNamespaceError, lambda: catalog.list_tables("absent")),
        (exceptions.NoSuchNamespaceError, lambda: catalog.list_namespaces("absent")),
        (exceptions.NoSuchNamespaceError, lambda: catalog.drop_namespace("absent")),
        (exceptions.NoSuchNamespaceError, lambda: catalog.create_table("absent.t", ROWS.schema)),
        (exceptions.NoSuchTableError, lambda: catalog.load_table(f"{space}.absent")),
        (exceptions.NoSuchTableError, lambda: catalog.drop_table(f"{space}.absent")),
        (exceptions.NoSuchTableError, lambda: catalog.rename_table(f"{space}.absent", f"{space}.v")),
        (exceptions.TableAlreadyExistsError, lambda: catalog.create_table(f"{space}.t", ROWS.schema)),
        (exceptions.TableAlreadyExistsError, lambda: catalog.rename_table(f"{space}.u", f"{space}.t")),
    ]:
        with pytest.raises(error):
            call()


def test_bad_requests_name_their_cause(served, space):
    tables = f"namespaces/{space}/tables"
    geometry = {"type": "struct", "fields": [{"id": 1, "name": "shape", "required": False, "type": "geometry"}]}
    for status, cause, method, path, body in [
        (400, "missing field `schema`", "POST", tables, {"name": "t"}),
        (400, "invalid name", "POST", tables, {"name": "../t", "schema": SCHEMA}),
        (400, "255 characters", "POST", tables, {"name": "t" * 256, "schema": SCHEMA}),
        (400, '"shape"', "POST", tables, {"name": "t", "schema": geometry}),
        (400, "hdfs://", "POST", tables, {"name": "t", "schema": SCHEMA, "location": "hdfs://node/t"}),
        (400, "1, 2 or 3", "POST", tables, {"name": "t", "schema": SCHEMA, "properties": {"format-version": "4"}}),
        (400, "holds a dot", "POST", "namespaces", {"namespace": ["a.b"]}),
        (400, "invalid name", "POST", "namespaces", {"namespace": []}),
        (400, "pageSize", "GET", f"{tables}?pageToken=&pageSize=0", None),
        (400, "UTF-8", "GET", f"{tables}/%FF", None),
        (404, "NoSuchNamespace", "GET", "namespaces/a%00b", None),
        (404, "NoSuchWarehouse", "GET", "config?warehouse=absent", None),
        (404, "NoSuchWarehouse", "GET", "absent/namespaces", None),
        (404, "NoSuchView", "GET", f"namespaces/{space}/views/v", None),
        (404, "no such endpoint", "PUT", tables, None),
        (406, "views", "POST", f"namespaces/{space}/register-view", {}),
        (422, '"a"', "POST", f"namespaces/{space}/properties", {"updates": {"a": "1"}, "removals": ["a"]}),
    ]:
        assert cause in served.refusal(status, method, path, body), (path, body)
    assert "malformed" in served.refusal(400, "POST", tables, data=b"[" * 100_000)
    assert "limit" in served.refusal(413, "POST", tables, data=b" " * (16 * 2**20 + 1))


def test_lists_come_in_pages_to_those_who_ask(served, space):
    tables = f"namespaces/{space}/tables"
    for name in "edcba":
        served.call("POST", tables, {"name": name, "schema": SCHEMA})
    pages, token = [], ""
    while token is not None:
        page = served.call("GET", f"{tables}?pageSize=2&pageToken={token}")
        pages.append("".join(identifier["name"] for identifier in page["identifiers"]))
        token = page["next-page-token"]
    assert pages == ["ab", "cd", "e"]
    assert len(served.call("GET", f"{tables}?pageSize=2")["identifiers"]) == 5
    assert served.call("GET", f"namespaces/{space}/views")["identifiers"] == []


def test_loads_can_be_trimmed_and_cached(served):
    path = served.new_table()
    served.commit(path, *map(add_snapshot, (1, 2, 3)), set_ref("main", 3), set_ref("first", 1, "tag"))
    whole, trimmed = (served.send("GET", f"{path}?snapshots={which}") for which in ("all", "refs"))
    assert [snapshot["snapshot-id"] for snapshot in whole.json()["metadata"]["snapshots"]] == [1, 2, 3]
    assert [snapshot["snapshot-id"] for snapshot in trimmed.json()["metadata"]["snapshots"]] == [1, 3]
    assert whole.headers["ETag"] != trimmed.headers["ETag"]
    cached = {"If-None-Match": whole.headers["ETag"]}
    assert served.send("GET", path, headers=cached).status_code == 304
    served.commit(path, set_ref("main", 2))
    assert served.send("GET", path, headers=cached).status_code == 200


def test_a_plus_in_a_path_is_a_space_only_from_java(served):
    served.call("POST", "namespaces", {"namespace": ["a b"]})
    assert served.send("HEAD", "namespaces/a+b").status_code == 404
    assert (
        served.send("HEAD", "namespaces/a+b", headers={"X-Client-Version": "Apache Iceberg 1.4.1"}).status_code == 204
    )


def test_the_warehouse_chooses_the_catalog(served, catalog, client, other):
    for warehouse in ("other", other.warehouse):
        assert served.call("GET", f"config?warehouse={warehouse}")["overrides"] == {"prefix": "other"}
    assert served.call("GET", "config?warehouse=lake")["overrides"] == {}
    chosen = served.pyiceberg(warehouse="other")
    chosen.create_namespace("elsewhere")
    chosen.create_table("elsewhere.t", ROWS.schema).append(ROWS)
    assert not catalog.namespace_exists("elsewhere")
    assert ids(other.catalog.load_table("elsewhere.t")) == [1, 2, 3]
    assert client.value("SELECT sum(id) FROM other.elsewhere.t") == 6


def test_a_transaction_changes_all_its_tables_or_none(served):
    paths = [served.new_table(), served.new_table()]

    def changes(value, schema_id):
        named = [{"identifier": {"namespace": [path.split("/")[1]], "name": "t"}} for path in paths]
        setting = update("set-properties", updates={"k": value})
        required = {"type": "assert-current-schema-id", "current-schema-id": schema_id}
        return {"table-changes": [named[0] | commit(setting), named[1] | commit(setting, requirements=[required])]}

    assert served.send("POST", "transactions/commit", changes("kept", 0)).status_code == 204
    assert "CommitFailedException" in served.refusal(409, "POST", "transactions/commit", changes("lost", 5))
    assert [served.call("GET", path)["metadata"]["properties"] for path in paths] == [{"k": "kept"}] * 2


def test_commits_that_only_lose_a_race_are_retried(served):
    path = served.new_table()
    keys = [f"k{number}" for number in range(12)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda key: served.commit(path, update("set-properties", updates={key: "1"})), keys))
    metadata = served.call("GET", path)["metadata"]
    assert set(metadata["properties"]) == set(keys)
    assert len(files_under(metadata["location"])) == 1 + len(keys)


def test_tables_are_renamed_dropped_and_registered(served, catalog, client, space):
    table = catalog.create_table(f"{space}.t", ROWS.schema)
    empty = table.metadata_location
    table.append(ROWS)
    target = served.new_namespace()
    catalog.rename_table(f"{space}.t", f"{target}.u")
    client.refusal(f"SELECT * FROM {space}.t", "42P01")
    assert client.value(f"SELECT count(*) FROM {target}.u") == 3
    catalog.drop_table(f"{target}.u")
    client.refusal(f"SELECT * FROM {target}.u", "42P01")

    assert ids(catalog.register_table(f"{space}.again", table.metadata_location)) == [1, 2, 3]
    with pytest.raises(exceptions.TableAlreadyExistsError):
        catalog.register_table(f"{space}.again", empty)
    catalog.register_table(f"{space}.again", empty, overwrite=True)
    assert client.value(f"SELECT count(*) FROM {space}.again") == 0


def test_a_purge_deletes_only_what_no_other_table_has(tmp_path):
    lake, other = Lake(tmp_path), Lake(tmp_path, "other")
    with serve(tmp_path, lake.config() + other.config()) as server:
        catalog = Served(server).pyiceberg()
        borrowed, lent = lake.write("s.lender", ROWS), lake.write("s.t", ROWS, files=3)
        # One file of its own is in another table, it has one of another's, and a third table shares its folder.
        borrower = other.create("s.borrower", ROWS.schema)
        borrower.add_files([data_files(lent)[0].file_path.removeprefix("file://")], check_duplicate_files=False)
        kept = {local_path(data_files(lent)[0])}
        lent.add_files([data_files(borrowed)[0].file_path])
        before = files_under(lent.location())
        neighbour = catalog.create_table("s.neighbour", ROWS.schema, lent.location())
        neighbour.append(ROWS)
        kept |= files_under(lent.location()) - before

        catalog.purge_table("s.t")
        assert files_under(lent.location()) == kept
        assert (ids(borrowed), ids(neighbour), len(ids(borrower))) == ([1, 2, 3], [1, 2, 3], 1)

        guarded = lake.write("s.guarded", ROWS, properties={"gc.enabled": "false"})
        catalog.purge_table("s.guarded")
        assert ids(guarded) == [1, 2, 3]

        # With a table unreadable, there is no telling what it names.
        Path(borrower.metadata_location.removeprefix("file://")).write_text("{")
        Served(server).pyiceberg(warehouse="other").register_table("s.copy", borrowed.metadata_location)
        catalog.purge_table("s.lender")
        assert (catalog.table_exists("s.lender"), ids(borrowed)) == (False, [1, 2, 3])


def scan_report(filter, size=0, engine="spark"):
    counters = {"result-data-files": 3, "total-file-size-in-bytes": size}
    metrics = {name: {"unit": "count", "value": value} for name, value in counters.items()}
    scan = {"table-name": "t", "snapshot-id": 1, "schema-id": 0, "filter": filter, "metrics": metrics}
    return {"report-type": "scan-report", "metadata": {"engine-name": engine}} | scan


def test_scan_reports_are_recorded_without_their_values(served, catalog, client, space):
    catalog.create_table(f"{space}.t", ROWS.schema)
    kind = {"type": "eq", "term": "KIND", "value": "private"}
    by_id = {"type": "gt", "left": {"type": "reference", "id": 1}, "right": "kind"}
    bucket = {"type": "eq", "term": {"type": "transform", "transform": "bucket[4]", "term": "id"}, "value": 1}
    cases = [
        (kind, ", filtered by kind"),
        (by_id, ", filtered by id"),
        ({"type": "and", "left": kind, "right": by_id}, ", filtered by id, kind"),
        ({"type": "not", "child": kind}, ""),
        ({"type": "eq", "term": "private", "value": 1}, ""),
        (bucket, ""),
        (True, ""),
    ]
    metrics = f"namespaces/{space}/tables/t/metrics"
    ignored = [scan_report(kind, engine="icepilot"), {"report-type": "commit-report"}]
    for report in ignored + [scan_report(filter) for filter, _ in cases]:
        assert served.send("POST", metrics, report).status_code == 204
    lookup = f"SELECT * FROM icepilot.queries WHERE protocol = 'iceberg' AND sql LIKE '%{space}%' ORDER BY id"
    wait_for("the reports to be recorded", lambda: len(client.rows(lookup)) >= len(cases))
    records = client.records(lookup)
    assert [record["sql"] for record in records] == [f"-- scan of lake.{space}.t{text}" for _, text in cases]
    assert {(record["engine"], record["files_scanned"]) for record in records} == {("spark", 3)}
    assert "private" not in str(records)


def test_a_commit_brings_a_check_and_scan_reports_choose_the_order(served, catalog, client):
    catalog.create_namespace("healed")
    rows = events.generate(20_000)
    table = catalog.create_table("healed.events", rows.schema)
    report = scan_report({"type": "eq", "term": "device", "value": "(hash-1)"}, size=10**6)
    for _ in range(20):
        served.call("POST", "namespaces/healed/tables/events/metrics", report)
    lookup = "SELECT count(*) FROM icepilot.queries WHERE protocol = 'iceberg' AND sql LIKE '%healed.events%'"
    wait_for("the reports to be recorded", lambda: client.value(lookup) == 20)
    with table.transaction() as transaction:
        for part in split(rows, 10):
            transaction.append(part)
    [operation] = wait_for("the table to be healed", lambda: operations(client, "lake.healed.events"))
    assert operation["sort_columns"].startswith("device")
    assert is_sorted(table, "device")


def test_a_lake_on_s3_is_served_without_its_keys(minio, tmp_path):
    lake = Lake(tmp_path, minio=minio)
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        served = Served(server)
        assert served.call("GET", "config")["defaults"] == {"s3.endpoint": minio.endpoint, "s3.region": minio.region}
        catalog = served.pyiceberg(**minio.properties)
        catalog.create_namespace("s")
        table = catalog.create_table("s.t", ROWS.schema)
        table.append(ROWS)
        assert client.value("SELECT sum(id) FROM s.t") == 6
        loaded = served.send(
            "GET", "namespaces/s/tables/t", headers={"X-Iceberg-Access-Delegation": "vended-credentials"}
        )
        assert (loaded.json()["config"], minio.secret in loaded.text) == ({}, False)
        assert minio.files(table.location())
        catalog.purge_table("s.t")
        assert minio.files(table.location()) == set()
