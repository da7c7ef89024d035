"""SQL and REST catalogs on the local disk and on MinIO. The REST catalog is a second icepilot, behind a relay."""

import json
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

import psycopg
import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog

from .harness import rest
from .harness.clients import ENGINES
from .harness.lake import Lake, catalog_config, data_files, read_back
from .harness.process import run
from .harness.relay import HANG_UP, Response, forward, relay
from .harness.rest import error, is_commit, is_load, when
from .harness.server import serve, write_config
from .harness.services import free_port, new_database
from .harness.sigv4 import is_signed
from .harness.wait import wait_for

UNAVAILABLE, DENIED, INVALID, UNKNOWN = "58030", "42501", "22023", "40003"


@pytest.fixture(scope="module")
def origin(tmp_path_factory, postgres_url, minio):
    """The lake behind the REST catalog: PostgreSQL and MinIO."""
    return Lake(tmp_path_factory.mktemp("origin"), uri=new_database(postgres_url), minio=minio)


@pytest.fixture(scope="module")
def origin_url(origin, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("origin-server"), origin.config()) as server:
        yield f"http://127.0.0.1:{server.ports['http']}/iceberg"


@pytest.fixture
def stack(tmp_path):
    """It is closed before `tmp_path` is deleted."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def front(origin_url, stack):
    return stack.enter_context(relay(lambda request: rest.unauthenticated(request, forward(origin_url))))


@pytest.fixture
def connect(front, minio, tmp_path, stack):
    """Starts a server whose catalog `lake` is reached through `front`, and returns a client of it."""

    def connect(*layers, storage=minio.properties, column_cache="1GiB", **settings):
        front.layers += layers
        config = catalog_config("lake", {"type": "rest", "uri": front.url, "refresh": "0s"} | storage | settings)
        server = stack.enter_context(serve(tmp_path, f'column_cache = "{column_cache}"\n{config}'))
        return stack.enter_context(server.client())

    return connect


@pytest.fixture
def schema(origin):
    """A new namespace, with a table `t` of one row."""
    name = f"s{uuid.uuid4().hex[:8]}"
    origin.write(f"{name}.t", pa.table({"id": [1]}))
    yield name
    for namespace in [*origin.catalog.list_namespaces(name), (name,)]:
        for table in origin.catalog.list_tables(namespace):
            origin.catalog.drop_table(table)
        origin.catalog.drop_namespace(namespace)


def ids(lake, name):
    return read_back(lake.catalog.load_table(name))["id"].to_pylist()


def log(folder):
    return (folder / "server.log").read_text()


def exchange_rows(client, catalog):
    """Each side creates a table, and then changes the other's."""
    client.rows("CREATE SCHEMA trade")
    theirs = catalog.create_table("trade.theirs", pa.schema({"id": pa.int64(), "place": pa.string()}))
    with theirs.update_spec() as spec:
        spec.add_identity("place")
    # The partitions' folders hold percent signs.
    rows = [(1, "a b/c"), (2, "100%"), (3, "é?#")]
    theirs.append(pa.table(list(zip(*rows, strict=True)), theirs.schema().as_arrow()))
    client.rows("CREATE TABLE trade.ours (id bigint, place text) PARTITIONED BY (place)")
    client.rows("INSERT INTO trade.ours SELECT * FROM trade.theirs")
    client.rows("DELETE FROM trade.theirs WHERE id = 2")
    client.rows("CREATE TABLE trade.copy AS SELECT * FROM trade.ours")
    client.rows("ALTER TABLE trade.copy ADD COLUMN note text")
    client.rows("ALTER TABLE trade.copy ADD PARTITION FIELD bucket(2, id)")
    client.rows("ALTER TABLE trade.copy RENAME TO moved")
    assert read_back(theirs)["id"].to_pylist() == [1, 3]
    assert read_back(catalog.load_table("trade.moved")).to_pylist()[0] == {"id": 1, "place": "a b/c", "note": None}

    catalog.load_table("trade.ours").append(pa.table([[4], ["d"]], theirs.schema().as_arrow()))
    for engine in ENGINES:
        client.pin(engine)
        assert client.rows("SELECT * FROM trade.ours ORDER BY id") == [*rows, (4, "d")]
    client.pin("auto")

    client.refusal("CREATE SCHEMA trade", "42P06")
    client.refusal("CREATE TABLE trade.ours (id int)", "42P07")
    client.refusal("ALTER TABLE trade.ours RENAME TO moved", "42P07")
    client.refusal("DROP SCHEMA trade", "2BP01")
    for table in ("ours", "theirs", "moved"):
        client.rows(f"DROP TABLE trade.{table}")
    client.refusal("SELECT * FROM trade.ours", "42P01")
    client.rows("DROP SCHEMA trade")
    assert ("trade",) not in catalog.list_namespaces()


@pytest.mark.parametrize("place", ["sqlite and minio", "postgres and disk"])
def test_pyiceberg_shares_a_sql_catalog(place, postgres_database, minio, tmp_path):
    uri = postgres_database.replace("postgresql:", "postgresql+psycopg2:")
    lake = Lake(tmp_path, minio=minio) if "minio" in place else Lake(tmp_path, uri=uri)
    with serve(tmp_path, lake.config()) as server, server.client() as client:
        exchange_rows(client, lake.catalog)


def test_pyiceberg_shares_a_rest_catalog(connect, front, origin_url, minio):
    exchange_rows(connect(), RestCatalog("lake", uri=origin_url, **minio.properties))

    # Nessie and Iceberg's Java library insist on ids that the spec lets a client leave out.
    updates = [
        update for request, _ in front.seen if is_commit(request) for update in json.loads(request.body)["updates"]
    ]
    assert [update["last-column-id"] for update in updates if "schema" in update] == [2, 2, 3]
    specs = [update["spec"] for update in updates if "spec" in update]
    assert [[field["field-id"] for field in spec["fields"]] for spec in specs if "spec-id" in spec] == [
        [1000],
        [],
        [1000],
    ]


def test_catalogs_join_and_broken_ones_fail_alone(origin_url, schema, minio, postgres_database, tmp_path, stack):
    local, postgres = Lake(tmp_path), Lake(tmp_path, "pg", uri=postgres_database)
    local.write("a.t", pa.table({"id": [1, 2], "a": ["x", "y"]}))
    postgres.write("b.t", pa.table({"id": [1, 3], "b": ["p", "q"]}))
    silent = stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
    (tmp_path / "torn.db").write_text("not a database" * 100)
    sql = {"type": "sql", "warehouse": str(tmp_path)}
    broken = {
        "down": ({"type": "rest", "uri": f"http://127.0.0.1:{free_port()}"}, "could not connect"),
        "slow": ({"type": "rest", "uri": f"http://127.0.0.1:{silent}", "timeout": "300ms"}, "no answer within 300ms"),
        "lost": ({"type": "rest", "uri": origin_url, "warehouse": "nowhere"}, "check its uri and warehouse"),
        "pg_down": (sql | {"uri": f"postgresql://ana:hunter2@127.0.0.1:{free_port()}/c"}, "refused"),
        "pg_denied": (sql | {"uri": postgres_database.replace("postgres-secret", "hunter2")}, "password"),
        "torn": (sql | {"uri": f"sqlite:///{tmp_path}/torn.db"}, "not a database"),
    }
    config = (
        local.config()
        + postgres.config()
        + catalog_config("far", {"type": "rest", "uri": origin_url} | minio.properties)
    )
    config += "".join(catalog_config(name, settings) for name, (settings, _) in broken.items())
    said = run(tmp_path, "check", "--config", write_config(tmp_path, config)).stdout
    assert f"far in {origin_url}" in said

    with serve(tmp_path, config) as server, server.client() as client:
        for name, (_, cause) in broken.items():
            message = client.refusal(f"SELECT * FROM {name}.a.t", UNAVAILABLE, DENIED)
            assert f'"{name}"' in message
            assert cause in message
            said += message
        assert {"lake.a.t", "pg.b.t", f"far.{schema}.t"} <= {
            name for (name,) in client.rows("SELECT name FROM icepilot.tables")
        }
        for engine in ENGINES:
            client.pin(engine)
            assert client.rows(f"SELECT * FROM a.t JOIN pg.b.t u USING (id) JOIN far.{schema}.t v USING (id)") == [
                (1, "x", "p")
            ]
    assert not [secret for secret in ("hunter2", "postgres-secret", minio.secret) if secret in said + log(tmp_path)]


def test_a_catalog_that_was_down_is_used_once_it_is_up(connect, origin_url, schema):
    port = free_port()
    client = connect(uri=f"http://127.0.0.1:{port}")
    client.refusal(f"SELECT * FROM {schema}.t", UNAVAILABLE)
    with relay(forward(origin_url), rest.unauthenticated, port=port):
        assert client.rows(f"SELECT * FROM {schema}.t") == [(1,)]


def test_prefixes_pages_and_odd_names(connect, front, origin, schema):
    origin.catalog.create_namespace((schema, "deep"))
    origin.catalog.create_table((schema, "deep", "t"), pa.schema({"id": pa.int64()}))
    warehouse = "arn:aws:s3tables:eu-west-1:1:bucket/a b&c"
    client = connect(rest.prefixed(warehouse, "catalogs/main%7Cw", separator="%21"), rest.paged, warehouse=warehouse)
    odd = ["a b+c", "100%25", "x?y=z#é", "{table}"]
    for name in odd:
        client.rows(f'CREATE TABLE {schema}."{name}" AS SELECT * FROM {schema}.t')
        assert client.rows(f'SELECT * FROM {schema}."{name}"') == [(1,)]
    client.rows(f'INSERT INTO "{schema}.deep".t VALUES (7)')
    assert ids(origin, (schema, "deep", "t")) == [7]
    listed = client.rows(f"SELECT name FROM icepilot.tables WHERE name LIKE 'lake.{schema}.%'")
    assert {name for (name,) in listed} == {f"lake.{schema}.{name}" for name in [*odd, "t", "deep.t"]}

    for name in ("..", ".", "../tables/t", "t?x", "t#"):
        client.refusal(f'SELECT * FROM {schema}."{name}"', "42P01")
        client.refusal(f'DROP TABLE {schema}."{name}"', "42P01", INVALID)
    assert ids(origin, f"{schema}.t") == [1]


def test_a_listing_that_never_ends_is_cut_off(connect, tmp_path):
    endless = Response.of({"namespaces": [], "next-page-token": "again"})
    connect(when(lambda request: "pageToken" in request.query, lambda *_: endless))
    assert "the same page token twice" in run(tmp_path, "health", "--config", tmp_path / "icepilot.toml").stdout


def test_a_bearer_token_and_extra_headers_are_sent(connect, front, schema, tmp_path):
    server = rest.OAuth("", "", valid={"hunter2-token"})
    client = connect(server, token="hunter2-token", **{"header.Polaris-Realm": "east"})
    assert client.rows(f"SELECT * FROM {schema}.t") == [(1,)]
    assert {request.headers["polaris-realm"] for request, _ in front.seen} == {"east"}
    server.valid.clear()
    message = client.refusal(f"SELECT * FROM {schema}.t", DENIED)
    assert "has expired" in message
    assert "hunter2" not in message + log(tmp_path)


@pytest.mark.parametrize("status", [401, 419])
def test_an_oauth_token_is_replaced_once_it_is_refused(status, connect, origin, schema, tmp_path):
    server = rest.OAuth("ana", "hunter2:&+", refusal_status=status)
    revocations = [server.valid.clear]

    def revoke_once(request, upstream):
        while revocations:
            revocations.pop()()
        return upstream(request)

    client = connect(when(is_commit, revoke_once), server, credential="ana:hunter2:&+", scope="PRINCIPAL_ROLE:ALL")
    client.rows(f"INSERT INTO {schema}.t VALUES (2)")
    assert ids(origin, f"{schema}.t") == [1, 2]
    assert [(form["grant_type"], form["scope"]) for form in server.forms] == [
        ("client_credentials", "PRINCIPAL_ROLE:ALL")
    ] * 2

    server.client_secret = "rotated"
    server.valid.clear()
    message = client.refusal(f"SELECT * FROM {schema}.t", DENIED)
    assert "refused its credential" in message
    assert "hunter2" not in message + log(tmp_path)


def test_an_oauth_token_is_replaced_before_it_expires(connect, front, schema, stack):
    server = rest.OAuth("ana", "secret", lifetime_seconds=1)
    issuer = stack.enter_context(relay(lambda _: error(404, "only tokens are served here"), server))
    client = connect(server, credential="ana:secret", **{"oauth2-server-uri": f"{issuer.url}/realm/tokens"})
    wait_for("a second token", lambda: client.rows(f"SELECT * FROM {schema}.t") and len(issuer.seen) > 1)
    assert not [request for request, status in front.seen if status == 401 or request.path.endswith("/tokens")]


def test_sigv4_signs_paths_queries_and_bodies(connect, front, origin, schema):
    keys = {"key_id": "AKIDTEST", "secret": "signing-secret"}

    def verify(request, upstream):
        is_valid = is_signed(request, **keys, region="eu-west-1", service="s3tables")
        return upstream(request) if is_valid else Response.of({"message": "bad signature\nsession-secret"}, 403)

    signing = {"sigv4-enabled": "true", "signing-name": "s3tables", "signing-region": "eu-west-1"}
    signing |= {"access-key-id": keys["key_id"], "secret-access-key": keys["secret"], "session-token": "session-secret"}
    layers = verify, rest.prefixed("arn:a/b c", "arn%3Aa%2Fb"), rest.paged
    client = connect(*layers, warehouse="arn:a/b c", **{f"rest.{key}": value for key, value in signing.items()})
    client.rows(f'CREATE TABLE {schema}."a b" AS SELECT * FROM {schema}.t')
    assert ids(origin, (schema, "a b")) == [1]
    assert client.value(f"SELECT count(*) FROM icepilot.tables WHERE name LIKE 'lake.{schema}.%'") == 2
    assert {(request.headers["x-amz-security-token"], status == 403) for request, status in front.seen} == {
        ("session-secret", False)
    }

    keys["secret"] = "rotated"
    assert client.refusal(f"SELECT * FROM {schema}.t", DENIED).endswith("HTTP 403: bad signature")


@pytest.mark.parametrize("field_name", ["config", "storage-credentials"])
def test_vended_credentials_are_renewed_once_they_are_refused(
    field_name, connect, origin, schema, minio, stack, tmp_path
):
    vendor = rest.Vendor(minio, field_name=field_name)
    vendor.endpoint = stack.enter_context(relay(forward(minio.endpoint), vendor.gate)).url
    client = connect(vendor, storage={}, refresh="1h", column_cache="off")
    client.rows(f"CREATE TABLE {schema}.u AS SELECT * FROM {schema}.t")
    for engine in ENGINES:
        client.pin(engine)
        assert client.rows(f"SELECT * FROM {schema}.u") == [(1,)]
    client.pin("datafusion")
    expired = set(vendor.valid)
    vendor.valid.clear()
    assert client.rows(f"SELECT * FROM {schema}.u") == [(1,)]

    vendor.endpoint = stack.enter_context(relay(forward(minio.endpoint), rest.Vendor(minio).gate)).url
    expired |= vendor.valid
    vendor.valid.clear()
    message = client.refusal(f"SELECT * FROM {schema}.u", DENIED)
    assert "ExpiredToken" in message
    assert not [token for token in expired | vendor.valid if token in message + log(tmp_path)]


def test_vended_credentials_are_renewed_before_they_expire(connect, origin, schema, minio, stack, engine):
    vendor = rest.Vendor(minio, lifetime_seconds=1)
    gate = stack.enter_context(relay(forward(minio.endpoint), vendor.gate))
    vendor.endpoint = gate.url
    client = connect(vendor, storage={}, refresh="1h", column_cache="off")
    client.pin(engine)

    def tokens_used():
        assert client.rows(f"SELECT * FROM {schema}.t") == [(1,)]
        return {request.headers["x-amz-security-token"] for request, _ in gate.seen if schema in request.path}

    wait_for("new credentials", lambda: len(tokens_used()) > 1)


def test_vended_credentials_that_cannot_be_renewed_say_why(connect, front, schema, minio):
    client = connect(rest.Vendor(minio, minio.endpoint, lifetime_seconds=1), storage={}, refresh="1h")
    client.pin("datafusion")
    client.rows(f"SELECT * FROM {schema}.t")
    front.layers[:] = [lambda *_: error(403, "access was revoked")]

    def refusal():
        try:
            assert client.rows(f"SELECT * FROM {schema}.t") == [(1,)]
        except psycopg.errors.InsufficientPrivilege as denied:
            return str(denied)

    assert "access was revoked" in wait_for("the credentials to expire", refusal)


def test_tables_are_cached_and_own_commits_are_seen(connect, origin, schema):
    client = connect(refresh="1h")
    # Fixes the listing, so that the healer never loads the table below.
    client.rows("SELECT * FROM icepilot.tables")
    client.refusal(f"SELECT * FROM {schema}.late", "42P01")
    origin.write(f"{schema}.late", pa.table({"id": [1]}))
    assert client.rows(f"SELECT * FROM {schema}.late") == [(1,)]
    origin.catalog.load_table(f"{schema}.late").append(pa.table({"id": [2]}))
    assert client.rows(f"SELECT * FROM {schema}.late") == [(1,)]
    client.rows(f"INSERT INTO {schema}.late VALUES (3)")
    assert client.rows(f"SELECT * FROM {schema}.late ORDER BY id") == [(1,), (2,), (3,)]


def test_unchanged_tables_are_not_sent_again(connect, front, schema):
    client = connect()
    assert [client.rows(f"SELECT * FROM {schema}.t") for _ in range(2)] == [[(1,)]] * 2
    assert 304 in [status for request, status in front.seen if is_load(request)]


def test_queries_share_one_load(connect, front, origin, schema, stack):
    client, release = connect(refresh="1h"), threading.Event()
    client.rows("SELECT * FROM icepilot.tables")
    origin.write(f"{schema}.shared", pa.table({"id": [1]}))
    front.layers.append(when(is_load, lambda request, upstream: release.wait(30) and upstream(request)))
    info = client.connection.info
    others = [stack.enter_context(psycopg.connect(info.dsn, password=info.password)) for _ in range(4)]
    with ThreadPoolExecutor(len(others)) as pool:
        answers = pool.map(lambda other: other.execute(f"SELECT * FROM {schema}.shared").fetchall(), others)
        assert client.rows(f"SELECT * FROM {schema}.t") == [(1,)]
        release.set()
        assert list(answers) == [[(1,)]] * len(others)
    assert len([request for request, _ in front.seen if request.path.endswith("/shared")]) == 1


def test_reads_outlast_passing_failures_and_name_lasting_ones(connect, front, schema):
    client, failures = connect(), []
    client.rows("SELECT * FROM icepilot.tables")
    front.layers.append(when(is_load, lambda request, upstream: failures.pop() if failures else upstream(request)))
    failures += [error(503, "busy"), HANG_UP]
    assert client.rows(f"SELECT * FROM {schema}.t") == [(1,)]

    def without(key):
        return lambda request, upstream: rest.edited(
            upstream(replace(request, headers={})),
            lambda result: (
                result | {"metadata-location": "s3://lake/torn.json", "metadata": result["metadata"] | {key: 7}}
            ),
        )

    for layer, sqlstate, cause in [
        (lambda *_: error(500, "disk on fire"), UNAVAILABLE, "HTTP 500: disk on fire"),
        (lambda *_: error(403, "not yours"), DENIED, "not yours"),
        (lambda *_: Response(200, b"<html>Please log in</html>"), UNAVAILABLE, "not that of an Iceberg catalog"),
        (lambda *_: Response(302, headers={"location": f"{front.url}/login"}), UNAVAILABLE, "HTTP 302"),
        (without("schemas"), "XX001", "torn.json"),
    ]:
        front.layers[:] = [when(is_load, layer)]
        assert cause in client.refusal(f"SELECT * FROM {schema}.t", sqlstate)
    front.layers.clear()
    assert client.rows(f"SELECT * FROM {schema}.t") == [(1,)]


def test_a_commit_whose_answer_is_lost_is_found_and_never_sent_again(connect, front, origin, schema, minio):
    client, finished = connect(timeout="2s"), threading.Event()
    losses = [lambda: error(503, "busy"), lambda: HANG_UP, lambda: finished.wait(30) and HANG_UP]
    table, commits = origin.catalog.load_table(f"{schema}.t"), []
    for row, lose in enumerate(losses, start=2):

        def apply_and_lose(request, upstream, lose=lose):
            commits.append(request)
            return lose() if upstream(request).status == 200 else error(409, "stale", "CommitFailedException")

        front.layers[:] = [when(is_commit, apply_and_lose)]
        client.rows(f"INSERT INTO {schema}.t VALUES ({row})")
    finished.set()
    assert len(commits) == len(losses)
    assert ids(origin, f"{schema}.t") == [1, 2, 3, 4]
    assert {file.file_path for file in data_files(table)} <= minio.files(table.location())


def test_files_are_deleted_only_when_a_commit_certainly_failed(connect, front, origin, schema, minio, origin_url):
    client, location = connect(), origin.catalog.load_table(f"{schema}.t").location()
    before = minio.files(location)
    front.layers[:] = [when(is_commit, lambda *_: error(403, "read only"))]
    assert "read only" in client.refusal(f"INSERT INTO {schema}.t VALUES (2)", DENIED)
    assert minio.files(location) == before

    front.layers[:] = [when(is_commit, lambda *_: error(504, "gateway timeout"))]
    client.refusal(f"INSERT INTO {schema}.t VALUES (3)", UNKNOWN)
    [late] = [request for request, status in front.seen if status == 504]
    assert rest.unauthenticated(late, forward(origin_url)).status == 200
    assert ids(origin, f"{schema}.t") == [1, 3]


def test_a_commit_that_loses_a_race_is_rebuilt(connect, origin, schema):
    rivals = [pa.table({"id": [2]})]

    def race(request, upstream):
        while rivals:
            origin.catalog.load_table(f"{schema}.t").append(rivals.pop())
        return upstream(request)

    connect(when(is_commit, race)).rows(f"INSERT INTO {schema}.t VALUES (3)")
    assert ids(origin, f"{schema}.t") == [1, 2, 3]


@pytest.mark.parametrize("is_offered", [True, False])
def test_several_tables_commit_together_or_not_at_all(is_offered, connect, origin, schema):
    def advertise(config):
        return config | {
            "endpoints": [name for name in config["endpoints"] if is_offered or "transactions" not in name]
        }

    origin.write(f"{schema}.u", pa.table({"id": [1]}))
    client = connect(
        when(
            lambda request: request.path == "/v1/config",
            lambda request, upstream: rest.edited(upstream(request), advertise),
        )
    )
    for sql in ("BEGIN", f"INSERT INTO {schema}.t VALUES (2)", f"INSERT INTO {schema}.u VALUES (2)"):
        client.rows(sql)
    if is_offered:
        client.rows("COMMIT")
    else:
        assert "transactions/commit" in client.refusal("COMMIT", INVALID)
    assert ids(origin, f"{schema}.t") == ids(origin, f"{schema}.u") == ([1, 2] if is_offered else [1])


def test_a_catalog_without_staged_create_takes_empty_tables(connect, origin, schema):
    client = connect(
        when(
            lambda request: b'"stage-create":true' in request.body,
            lambda *_: error(400, "Stage-create is not supported"),
        )
    )
    assert "no staged create" in client.refusal(f"CREATE TABLE {schema}.u AS SELECT 1 AS id", INVALID)
    assert not origin.catalog.table_exists(f"{schema}.u")
    client.rows(
        f"CREATE TABLE {schema}.u (id bigint) PARTITIONED BY (bucket(4, id)) SORTED BY (id) WITH (owner = 'ana')"
    )
    client.rows(f"INSERT INTO {schema}.u VALUES (5)")
    table = origin.catalog.load_table(f"{schema}.u")
    assert (len(table.spec().fields), len(table.sort_order().fields), table.properties["owner"]) == (1, 1, "ana")
    assert ids(origin, f"{schema}.u") == [5]


def test_a_catalog_that_ignores_the_format_version_is_found_out(connect, origin, schema):
    def ignore(request, upstream):
        return upstream(replace(request, body=request.body.replace(b'"format-version":"3"', b'"format-version":"2"')))

    assert "format version 3" in connect(ignore).refusal(
        f"CREATE TABLE {schema}.u (id int) WITH ('format-version' = '3')", INVALID
    )
    assert not origin.catalog.table_exists(f"{schema}.u")


def test_a_catalog_that_chooses_no_location_gets_the_namespaces(connect, origin, schema):
    def is_unplaced(request):
        return (
            request.method == "POST" and request.path.endswith("/tables") and "location" not in json.loads(request.body)
        )

    origin.catalog.update_namespace_properties(schema, updates={"location": f"{origin.warehouse}/chosen/"})
    client = connect(when(is_unplaced, lambda *_: error(400, "Location information cannot be null")))
    client.rows(f"CREATE TABLE {schema}.u AS SELECT 1 AS id")
    assert origin.catalog.load_table(f"{schema}.u").location() == f"{origin.warehouse}/chosen/u"
