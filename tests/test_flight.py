"""Statements, prepared statements and transactions over Flight SQL."""

import uuid

import pyarrow as pa
import pyarrow.flight
import pytest
from adbc_driver_manager import dbapi as adbc

from .flight_sql import calling, command, refused
from .harness.clients import Client

KEEP, ROLL_BACK = 1, 2


@pytest.fixture
def target(lake):
    name = f"flight.t{uuid.uuid4().hex}"
    lake.create(name, pa.schema([pa.field("n", pa.int32(), nullable=False), ("t", pa.string())]))
    return name


@pytest.fixture
def caller(server):
    with calling(server) as caller:
        yield caller


def unprepared(sql):
    return command("StatementQuery", sql)


@pytest.mark.clusters(quick=True)
def test_the_schema_is_the_same_on_every_engine(flight):
    with flight.connection.execute("SELECT max(n), sum(n) FROM demo.nums") as cursor:
        rows = cursor.fetch_arrow_table()
    assert rows.schema == pa.schema([("max", pa.int32()), ("sum", pa.int64())])
    assert rows.to_pylist() == [{"max": 500, "sum": 125250}]


def test_column_names_may_repeat(flight):
    with flight.connection.execute("SELECT n, n + 1 AS n FROM demo.nums WHERE n = 1") as cursor:
        rows = cursor.fetch_arrow_table()
    assert (rows.column_names, [column.to_pylist() for column in rows.columns]) == (["n", "n"], [[1], [2]])


def test_a_query_without_a_table_has_rows(flight):
    assert flight.records("SELECT 41+1") == [{"?column?": 42}]


def test_an_empty_result_keeps_its_schema(flight):
    with flight.connection.execute("SELECT n FROM demo.nums WHERE n < 0") as cursor:
        assert cursor.fetch_arrow_table().equals(pa.table({"n": pa.array([], pa.int32())}))


def test_a_prepared_statement_describes_and_takes_parameters(flight):
    sql = "SELECT n FROM demo.nums WHERE n=?"
    with flight.connection.cursor() as cursor:
        assert cursor.adbc_prepare(sql).types == [pa.int32()]
        for number in (5, 6):
            cursor.execute(sql, [number])
            assert cursor.fetchall() == [(number,)]


def test_a_statement_runs_unprepared(server):
    with pyarrow.flight.connect(f"grpc://127.0.0.1:{server.ports['flight']}") as client:
        info = client.get_flight_info(unprepared("SELECT 41+1 AS answer"))
        rows = client.do_get(info.endpoints[0].ticket).read_all()
    assert info.schema == rows.schema == pa.schema([("answer", pa.int32())])
    assert rows.to_pylist() == [{"answer": 42}]


def test_a_result_larger_than_a_message_arrives_whole(lake, flight, engine):
    rows = pa.table({"id": range(20_000), "body": [f"{number:03000}" for number in range(20_000)]})
    lake.write(f"flight.large_{engine}", rows)
    with flight.connection.execute(f"SELECT * FROM flight.large_{engine}") as cursor:
        assert cursor.fetch_arrow_table().sort_by("id").equals(rows)


def test_a_session_outlives_an_error(flight):
    assert "nothing" in flight.refusal("SELECT * FROM demo.nothing", "42P01")
    flight.refusal("SELECT n / (n - n) FROM demo.nums", "22012")
    assert flight.value("SELECT count(*) FROM demo.nums") == 500


def test_an_update_counts_its_rows(flight, target):
    with flight.connection.cursor() as cursor:
        statement = cursor.adbc_statement
        for sql, count in [(f"INSERT INTO {target} VALUES (1), (2), (3)", 3), (f"DELETE FROM {target} WHERE n > 1", 2)]:
            statement.set_sql_query(sql)
            assert statement.execute_update() == count
    assert flight.rows(f"SELECT n FROM {target}") == [(1,)]


def test_rows_of_parameters_are_one_commit(lake, flight, target):
    insert = f"INSERT INTO {target} VALUES (?, ?)"
    with flight.connection.cursor() as cursor:
        cursor.executemany(insert, [(1, "a"), (2, None), (3, "c")])
        assert cursor.rowcount == 3
        with pytest.raises(adbc.Error, match="23502"):
            cursor.executemany(insert, [(4, "d"), (None, "e")])
        cursor.executemany(f"UPDATE {target} SET n = n + ? WHERE n > ?", [(10, 1), (100, 12)])
        assert cursor.rowcount == 3
    assert flight.rows(f"SELECT * FROM {target} ORDER BY n") == [(1, "a"), (12, None), (113, "c")]
    assert len(lake.catalog.load_table(target).snapshots()) == 2


def test_a_write_sent_as_a_query_runs_once(server, flight, target):
    with flight.connection.cursor() as cursor:
        cursor.adbc_prepare(f"INSERT INTO {target} VALUES (?)")
        cursor.execute(f"INSERT INTO {target} VALUES (?)", [1])
        assert cursor.fetchall() == []
        cursor.execute(f"INSERT INTO {target} VALUES (?)", [2])
    with pyarrow.flight.connect(f"grpc://127.0.0.1:{server.ports['flight']}") as client:
        client.get_flight_info(unprepared(f"INSERT INTO {target} VALUES (3)"))
        info = client.get_flight_info(unprepared(f"INSERT INTO {target} VALUES (4)"))
        assert client.do_get(info.endpoints[0].ticket).read_all().num_rows == 0
    assert flight.rows(f"SELECT n FROM {target} ORDER BY n") == [(1,), (2,), (3,), (4,)]


def test_copy_is_refused(flight, target):
    assert "Postgres protocol" in flight.refusal(f"COPY {target} FROM STDIN", "0A000")


def test_preparing_gives_both_schemas(caller):
    query = caller.sql_act("CreatePreparedStatement", "SELECT 41+1")
    assert pa.ipc.read_schema(pa.py_buffer(query[2])) == pa.schema([("?column?", pa.int32())])
    update = caller.sql_act("CreatePreparedStatement", "DELETE FROM demo.nums WHERE n = ?")
    assert pa.ipc.read_schema(pa.py_buffer(update[2])) == pa.schema([])
    assert pa.ipc.read_schema(pa.py_buffer(update[3])) == pa.schema([("$1", pa.int32())])


@pytest.mark.parametrize(("agent", "time"), [("other", pa.time64("us")), ("grpc-java-netty/1.71.0", pa.time32("ms"))])
def test_java_is_asked_for_times_in_milliseconds(server, agent, time):
    with calling(server, agent=agent) as caller:
        prepared = caller.sql_act("CreatePreparedStatement", "SELECT ?::time, ?::timestamptz, ?::timestamp[]")
    wanted = [time, pa.timestamp(time.unit, "UTC"), pa.list_(pa.timestamp(time.unit))]
    assert pa.ipc.read_schema(pa.py_buffer(prepared[3])).types == wanted


def test_a_closed_statement_is_gone(caller):
    handle = caller.prepare("SELECT n FROM demo.nums WHERE n = $1")
    with refused("08P01"):
        caller.rows("PreparedStatementQuery", handle)
    caller.put(command("PreparedStatementQuery", handle), pa.table({"n": [5]}))
    assert caller.rows("PreparedStatementQuery", handle) == [(5,)]
    caller.sql_act("ClosePreparedStatement", handle)
    with refused("26000"):
        caller.rows("PreparedStatementQuery", handle)


def test_asking_for_a_schema_runs_nothing(caller, target):
    found = caller.client.get_schema(unprepared(f"INSERT INTO {target} VALUES (1)"), caller.options)
    assert found.schema == pa.schema([])
    assert caller.query(f"SELECT count(*) FROM {target}") == [(0,)]


def test_a_poll_is_complete_at_once(flight):
    with flight.connection.cursor() as cursor:
        cursor.adbc_statement.set_options(**{"adbc.statement.exec.incremental": "true"})
        [partition], schema = cursor.adbc_execute_partitions("SELECT sum(n) FROM demo.nums")
        assert cursor.adbc_statement.get_option_float("adbc.statement.exec.progress") == 1
        cursor.adbc_read_partition(partition)
        assert cursor.fetch_arrow_table().equals(pa.table({"sum": [125250]}, schema))


@pytest.mark.parametrize(
    "columns",
    [
        {"text": ["x" * 1_500_000] * 6 + [""] * 1000},
        {"list": [["x" * 100_000] * 10] * 8 + [[]] * 1000},
        {"struct": [{"inner": [{"text": "x" * 1_000_000}]}] * 8 + [None] * 1000},
        {"map": pa.array([[("k", "x" * 1_000_000)]] * 8 + [[]] * 1000, pa.map_(pa.string(), pa.string()))},
        {f"c{number}": range(2000) for number in range(300)},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_wide_rows_fit_the_usual_limit_for_a_message(lake, caller, columns):
    name, rows = f"flight.t{uuid.uuid4().hex}", pa.table(columns)
    lake.write(name, rows)
    assert caller.fetch(unprepared(f"SELECT * FROM {name}")).to_pylist() == rows.to_pylist()


def test_adbc_commits_and_rolls_back(server, client, target):
    with server.flight() as connection, connection.cursor() as cursor:
        connection.adbc_connection.set_autocommit(False)
        cursor.execute(f"INSERT INTO {target} VALUES (?)", [1])
        assert Client(connection).rows(f"SELECT n FROM {target}") == [(1,)]
        assert client.rows(f"SELECT n FROM {target}") == []
        connection.adbc_connection.rollback()
        cursor.execute(f"INSERT INTO {target} VALUES (?)", [2])
        connection.adbc_connection.commit()
        cursor.execute(f"INSERT INTO {target} VALUES (?)", [3])
    assert client.rows(f"SELECT n FROM {target}") == [(2,)]


def test_a_savepoint_recovers_from_an_error(caller, target):
    transaction = caller.sql_act("BeginTransaction")[1]
    caller.update(f"INSERT INTO {target} VALUES (1)", transaction)
    savepoint = caller.sql_act("BeginSavepoint", transaction, "mine")[1]
    caller.update(f"INSERT INTO {target} VALUES (2)", transaction)
    with refused("23502"):
        caller.update(f"INSERT INTO {target} VALUES (NULL)", transaction)
    caller.sql_act("EndSavepoint", savepoint, ROLL_BACK)
    caller.sql_act("EndSavepoint", savepoint, KEEP)
    caller.sql_act("EndTransaction", transaction, KEEP)
    assert caller.query(f"SELECT n FROM {target}") == [(1,)]


def test_a_commit_says_if_it_rolled_back(caller, target):
    transaction = caller.sql_act("BeginTransaction")[1]
    caller.update(f"INSERT INTO {target} VALUES (1)", transaction)
    with refused("22012"):
        caller.query("SELECT n / (n - n) FROM demo.nums", transaction)
    with refused("25P02"):
        caller.sql_act("EndTransaction", transaction, KEEP)
    assert caller.query(f"SELECT n FROM {target}") == []


def test_a_statement_runs_only_in_the_transaction_that_it_names(caller, target):
    insert, transaction = f"INSERT INTO {target} VALUES (1)", caller.sql_act("BeginTransaction")[1]
    with refused("25001"):
        caller.sql_act("BeginTransaction")
    with refused("25001"):
        caller.update(insert)
    caller.update("ROLLBACK", transaction)
    with refused("25P01"):
        caller.update(insert, transaction)
    with refused("25P01"):
        caller.sql_act("EndTransaction", transaction, KEEP)
    assert caller.query(f"SELECT n FROM {target}") == []
