"""Flight SQL's messages, spelled out for Arrow's own Flight client. They reach what ADBC never sends."""

from contextlib import contextmanager

import pyarrow as pa
import pyarrow.flight as flight
import pytest

from .harness.server import ANYONE


def encode(*fields):
    """Protocol Buffers, with the values numbered from 1. `None` leaves one out, and a list repeats it."""
    out = b""
    for number, values in enumerate(fields, 1):
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                out += varint(number << 3) + varint(value % 2**64)
            elif value is not None:
                data = value.encode() if isinstance(value, str) else value
                out += varint(number << 3 | 2) + varint(len(data)) + data
    return out


def decode(data):
    """The last value of each field, by its number."""
    stream, fields = iter(data), {}
    while key := read_varint(stream):
        value = read_varint(stream)
        fields[key >> 3] = bytes(next(stream) for _ in range(value)) if key & 7 == 2 else value
    return fields


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def read_varint(stream):
    byte = next(stream, 0)
    return byte if byte < 128 else byte & 127 | read_varint(stream) << 7


def pack(name, *fields):
    return encode(f"type.googleapis.com/arrow.flight.protocol.sql.{name}", encode(*fields))


def command(name, *fields):
    return flight.FlightDescriptor.for_command(pack(f"Command{name}", *fields))


def refused(sqlstate):
    return pytest.raises((flight.FlightError, pa.ArrowException, OSError), match=f"SQLSTATE {sqlstate}")


class Caller:
    """A session. Like most gRPC clients, it takes no message over 4 MiB."""

    def __init__(self, client, login):
        self.client = client
        self.token = client.authenticate_basic_token(login.user, login.password)
        self.options = flight.FlightCallOptions(headers=[self.token], timeout=120)

    def info(self, descriptor):
        return self.client.get_flight_info(descriptor, self.options)

    def get(self, info):
        return self.client.do_get(info.endpoints[0].ticket, self.options)

    def fetch(self, descriptor):
        """Every result must have the schema that was promised, in both ways."""
        schema, info = self.client.get_schema(descriptor, self.options).schema, self.info(descriptor)
        rows = self.get(info).read_all()
        assert rows.schema.equals(info.schema, check_metadata=True)
        assert rows.schema.equals(schema, check_metadata=True)
        return rows

    def rows(self, name, *fields):
        return [tuple(row.values()) for row in self.fetch(command(name, *fields)).to_pylist()]

    def query(self, sql, transaction=None):
        return self.rows("StatementQuery", sql, transaction)

    def put(self, descriptor, rows=None):
        """Returns the fields of the result."""
        rows = pa.table({}) if rows is None else rows
        writer, reader = self.client.do_put(descriptor, rows.schema, self.options)
        with writer:
            if rows.num_columns:
                writer.write_table(rows)
            writer.done_writing()
            result = reader.read()
        return decode(result.to_pybytes())

    def update(self, sql, transaction=None):
        return self.put(command("StatementUpdate", sql, transaction)).get(1, 0)

    def act(self, name, body=b""):
        """Returns the fields of the result."""
        results = list(self.client.do_action(flight.Action(name, body), self.options))
        return decode(results[0].body.to_pybytes()) if results else None

    def sql_act(self, name, *fields):
        """For Flight SQL's own actions, whose messages are wrapped."""
        result = self.act(name, pack(f"Action{name}Request", *fields))
        return result and decode(result.get(2, b""))

    def prepare(self, sql):
        return self.sql_act("CreatePreparedStatement", sql)[1]

    def cancel(self, info):
        """Returns the `CancelStatus`."""
        return self.act("CancelFlightInfo", encode(info.serialize()))[1]


def connect(server, scheme="grpc", agent="tests", **options):
    channel = [("grpc.max_receive_message_length", 4 << 20), ("grpc.use_local_subchannel_pool", 1)]
    channel.append(("grpc.primary_user_agent", agent))
    return flight.connect(f"{scheme}://127.0.0.1:{server.ports['flight']}", generic_options=channel, **options)


@contextmanager
def calling(server, login=ANYONE, **options):
    with connect(server, **options) as client:
        yield Caller(client, login)
