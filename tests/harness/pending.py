"""A query that has been sent over the Postgres protocol, and whose answer is read later."""

from psycopg import Connection, pq

from .clients import Client
from .wait import wait_for

# Over `demo.nums`, it has 31 million million rows to get through.
ENDLESS = "SELECT sum((a.n + b.n + c.n + d.n + e.n) % 7) FROM " + ", ".join(f"demo.nums {name}" for name in "abcde")


class Pending:
    def __init__(self, client: Client, sql: str) -> None:
        if not isinstance(client.connection, Connection):
            raise TypeError("only a Postgres client can leave a query pending")
        self._connection = client.connection
        self._wire = client.connection.pgconn
        self._wire.send_query(sql.encode())

    def has_ended(self) -> bool:
        self._wire.consume_input()
        return not self._wire.is_busy()

    def outcome(self) -> str:
        """Waits for the end, and returns the SQLSTATE of the error, or else the first value."""
        wait_for("the query to end", self.has_ended)
        [result] = iter(self._wire.get_result, None)
        return (result.error_field(pq.DiagnosticField.SQLSTATE) or result.get_value(0, 0) or b"").decode()

    def cancel(self) -> str:
        self._connection.cancel_safe()
        return self.outcome()
