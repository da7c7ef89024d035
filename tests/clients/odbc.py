"""What Excel and older Tableau ask of psqlODBC. Arguments: the driver's path, and a `postgresql://` URL."""

import datetime as dt
import sys
from contextlib import closing
from decimal import Decimal
from urllib.parse import parse_qsl, urlsplit

import pyodbc


def main(driver, url):
    url = urlsplit(url)
    address = f"Server={url.hostname};Port={url.port};Database={url.path[1:]};Uid={url.username};Pwd={url.password}"
    if tls := dict(parse_qsl(url.query)):
        address += f";SSLmode={tls['sslmode']};pqopt={{sslrootcert={tls['sslrootcert']}}}"
    with closing(pyodbc.connect(f"Driver={driver};{address}")) as connection:
        sql = "SELECT n FROM demo.nums WHERE n = ?"
        report("by default", [connection.execute(sql, number).fetchval() for number in (5, 6)])
    connection = pyodbc.connect(f"Driver={driver};{address};UseDeclareFetch=1;Fetch=100;BoolsAsChar=0")
    browse(connection.cursor())
    query(connection)
    write(connection)
    connection.close()


def browse(cursor):
    report("tables", [(row.table_name, row.table_type) for row in cursor.tables(table="k%", schema="drivers")])
    columns = cursor.columns(table="nums", schema="demo")
    report("columns", [(row.column_name, row.type_name, row.nullable) for row in columns])
    columns = cursor.columns(table="kinds", schema="drivers", column="price")
    report("numeric", [(row.column_size, row.decimal_digits) for row in columns])
    report("primary keys", cursor.primaryKeys(table="nums", schema="demo").fetchall())
    report("foreign keys", cursor.foreignKeys(foreignTable="nums", foreignSchema="demo").fetchall())
    report("indexes", cursor.statistics(table="nums", schema="demo").fetchall())
    report("row id", cursor.rowIdColumns(table="nums", schema="demo").fetchall())
    report("procedures", cursor.procedures(schema="demo").fetchall())


def query(connection):
    """Other statements run while the first one's cursor is open, and it outlives a commit."""
    reader = connection.execute("SELECT n FROM demo.nums ORDER BY n")
    numbers = reader.fetchmany(150)
    sql = "SELECT id, name, price, ratio, ok, day, at FROM drivers.kinds WHERE name = ? AND price = ? AND day = ?"
    [row] = connection.execute(sql, "Zoë", Decimal("12.50"), dt.date(2024, 3, 10)).fetchall()
    report("row", " ".join(map(str, row)))
    connection.commit()
    numbers += reader.fetchall()
    report("fetched", [n for (n,) in numbers] == list(range(1, 501)))


def write(connection):
    """The driver wraps each statement in a savepoint, so an error leaves the transaction usable."""
    connection.cursor().executemany("INSERT INTO drivers.written VALUES (?, 'odbc')", [(1,), (2,), (3,)])
    try:
        connection.execute("SELECT * FROM drivers.nothing")
    except pyodbc.Error as error:
        report("error", error.args[0])
    connection.commit()


def report(name, value):
    sys.stdout.buffer.write(f"{name}\t{value}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
