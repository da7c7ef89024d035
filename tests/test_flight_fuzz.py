"""Seeded damage to Flight's messages. Each call must be answered or refused, and the server must never panic."""

import datetime as dt
import random
import struct
from decimal import Decimal

import grpc
import pyarrow as pa
import pytest

from .flight_sql import calling, encode, pack
from .harness.lake import Lake
from .harness.server import serve

COLUMNS = [
    pa.array([1, None, 3], pa.int16()),
    pa.array([True, None, False]),
    pa.array([0.5, None, 1e300]),
    pa.array([Decimal("1.25"), None, Decimal(7)], pa.decimal128(9, 2)),
    pa.array(["a", None, "ë"]),
    pa.array([b"a", None, b""], pa.large_binary()),
    pa.array(["longer than twelve bytes", None, "b"], pa.string_view()),
    pa.array([b"x" * 16, None, b"y" * 16], pa.binary(16)),
    pa.array(["a", None, "a"]).dictionary_encode(),
    pa.array([dt.date(2024, 3, 10), None, dt.date.max]),
    pa.array([1, None, 3], pa.date64()),
    pa.array([1, None, 3], pa.time32("s")),
    pa.array([1, None, 3], pa.timestamp("s", "Asia/Tokyo")),
    pa.array([1, None, 3], pa.timestamp("us")),
    pa.array([1, None, 3], pa.duration("ms")),
    pa.array([(1, 2, 3000), None, (0, 0, 0)], pa.month_day_nano_interval()),
    pa.array([[1, None], None, []]),
    pa.array([[None], None, []]),
    pa.array([{"a": 1, "b": ["x"]}, None, {"a": None, "b": None}]),
    pa.array([[("k", 1)], None, []], pa.map_(pa.string(), pa.int32())),
    pa.nulls(3),
]
EXTREMES = [0, 1, -1, 7, 127, 255, 2**31 - 1, -(2**31)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its own, which fails when it stops if it has logged a panic."""
    folder = tmp_path_factory.mktemp("flight-fuzz")
    with serve(folder, Lake(folder).config()) as server:
        yield server


@pytest.fixture
def caller(server):
    with calling(server) as caller:
        yield caller


@pytest.fixture
def send(server, caller):
    """Sends bytes as the messages of a call, and returns whether it succeeded."""

    def send(method, messages):
        call = channel.stream_stream(f"/arrow.flight.protocol.FlightService/{method}")
        try:
            list(call(iter(messages), timeout=60, metadata=[("authorization", caller.token[1].decode())]))
        except grpc.RpcError as error:
            assert "SQLSTATE" in error.details(), (error, messages)  # noqa: PT017
            assert "XX000" not in error.details(), (error, messages)  # noqa: PT017
            return False
        return True

    with grpc.insecure_channel(f"127.0.0.1:{server.ports['flight']}", [("grpc.enable_http_proxy", 0)]) as channel:
        yield send


def damage(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 2) if data else 0):
        at, kind = rng.randrange(len(data)), rng.random()
        if kind < 0.4:
            data[at] = rng.choice([0, 1, 2, 255, rng.randrange(27), rng.randrange(256)])
        elif kind < 0.95:
            data[at & ~3 : (at & ~3) + 4] = struct.pack("<i", rng.choice(EXTREMES))
        else:
            del data[at + 1 :]
    return bytes(data)


def arrow_messages(column):
    """Each as its header and its body."""
    sink, batch = pa.BufferOutputStream(), pa.record_batch({"c": column})
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    messages = pa.ipc.MessageReader.open_stream(sink.getvalue())
    return [[message.metadata.to_pybytes(), message.body.to_pybytes()] for message in messages]


def upload(command, messages):
    """The body of a `FlightData` is its field 1000."""
    return [encode(encode(2, command))] + [encode(None, header, *[None] * 997, body) for header, body in messages]


def damaged_upload(command, column, rng):
    messages = arrow_messages(column)
    message, part = rng.choice(messages), int(rng.random() < 0.3)
    message[part] = damage(message[part], rng)
    if rng.random() < 0.05:
        rng.shuffle(messages)
    return upload(command, messages)


def test_damaged_parameters(caller, send, full):
    rng, outcomes = random.Random(1), set()
    command = pack("CommandPreparedStatementQuery", caller.prepare("SELECT $1::text"))
    for column in COLUMNS:
        assert send("DoPut", upload(command, arrow_messages(column.slice(1, 1)))) or pa.types.is_list(column.type)
        for _ in range(1000 if full else 40):
            outcomes.add(send("DoPut", damaged_upload(command, column.slice(rng.randrange(2), 1), rng)))
    assert outcomes == {True, False}


def test_damaged_rows(caller, send, full):
    rng, outcomes = random.Random(2), set()
    caller.update("CREATE TEMP TABLE texts (c text)")
    command = pack("CommandStatementIngest", encode(2, 2), "texts", None, None, True)
    for column in COLUMNS:
        for _ in range(200 if full else 10):
            outcomes.add(send("DoPut", damaged_upload(command, column, rng)))
        caller.update("TRUNCATE texts")
    assert outcomes == {True, False}


def test_damaged_commands_and_actions(caller, send, full):
    rng, outcomes, handle = random.Random(3), set(), caller.prepare("SELECT 1")
    ticket = pack("TicketStatementQuery", handle)
    commands = [
        pack("CommandStatementQuery", "SELECT 1", b""),
        pack("CommandPreparedStatementQuery", handle),
        pack("CommandGetTables", "lake", "%", "a_", ["TABLE"], True),
        pack("CommandGetSqlInfo", [0, 508]),
        pack("CommandGetPrimaryKeys", "lake", "a", "b"),
    ]
    actions = {
        "SetSessionOptions": encode([encode("schema", encode("public")), encode("jit", encode(None, True))]),
        "CancelFlightInfo": encode(encode(None, None, encode(encode(ticket)))),
        "CreatePreparedStatement": pack("ActionCreatePreparedStatementRequest", "SELECT $1"),
        "EndTransaction": pack("ActionEndTransactionRequest", handle, 1),
        "EndSavepoint": pack("ActionEndSavepointRequest", handle, 2),
    }
    for _ in range(3000 if full else 150):
        command, (name, body) = encode(2, damage(rng.choice(commands), rng)), rng.choice(list(actions.items()))
        method = rng.choice(["GetFlightInfo", "PollFlightInfo", "GetSchema"])
        outcomes.add(send(method, [command]))
        outcomes.add(send("DoPut", [encode(command)]))
        outcomes.add(send("DoGet", [encode(damage(ticket, rng))]))
        outcomes.add(send("DoAction", [encode(name, damage(body, rng))]))
    assert outcomes == {True, False}
    assert caller.query("SELECT 1") == [(1,)]
