"""Statements and prepared statements over Flight SQL."""

import pyarrow as pa
import pyarrow.flight

from .harness.clients import ENGINES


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
    """ADBC's DB-API prepares everything, so this sends `CommandStatementQuery` with Arrow's own client."""

    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    kind = b"type.googleapis.com/arrow.flight.protocol.sql.CommandStatementQuery"
    command = field(1, kind) + field(2, field(1, b"SELECT 41+1 AS answer"))
    with pyarrow.flight.connect(f"grpc://127.0.0.1:{server.ports['flight']}") as client:
        info = client.get_flight_info(pyarrow.flight.FlightDescriptor.for_command(command))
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
