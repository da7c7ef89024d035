"""Statements and prepared statements over Flight SQL."""

import uuid

import pyarrow as pa
import pyarrow.flight
import pytest
from adbc_driver_manager import dbapi as adbc

from .harness.clients import ENGINES


@pytest.fixture
def target(lake):
    name = f"flight.t{uuid.uuid4().hex}"
    lake.create(name, pa.schema([pa.field("n", pa.int32(), nullable=False), ("t", pa.string())]))
    return name


def unprepared(sql):
    """ADBC's DB-API prepares everything, so this spells a `CommandStatementQuery` for Arrow's own client."""

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    kind = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery"
    return pyarrow.flight.FlightDescriptor.for_command(field(1, kind) + field(2, field(1, sql.encode())))


def test_the_schema_is_the_same_on_every_engine(server):
    sql = "SELECT max(n), sum(n) FROM demo.nums"
    for engine in ENGINES:
        with server.client("flight", engine) as client, client.connection.execute(sql) as cursor:
            rows = cursor.fetch_arrow_table()
        assert rows.schema == pa.schema([("max", pa.int32()), ("sum", pa.int64())])
        assert rows.to_pylist() == [{"max": 500, "sum": 125250}]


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
