"""TPC-DS: the data, the queries and the reference answers, all from DuckDB's extension, which it checks is its own."""

from importlib.resources import files

import duckdb

from .lake import Lake

NUMBERS = range(1, 100)


def reference(scale: float) -> duckdb.DuckDBPyConnection:
    """DuckDB in this process with the generated tables, ordering NULLs as PostgreSQL does."""
    extension = files("duckdb_extension_tpcds") / "extensions" / f"v{duckdb.__version__}" / "tpcds.duckdb_extension"
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.load_extension(str(extension))
    connection.execute("SET enable_progress_bar = false; SET default_null_order = 'nulls_last_on_asc_first_on_desc'")
    connection.execute("SET integer_division = true")
    connection.execute("CALL dsdgen(sf = ?)", [scale])
    return connection


def load(lake: Lake, connection: duckdb.DuckDBPyConnection) -> None:
    """Copies the tables into the namespace `tpcds`."""
    for (name,) in connection.execute("SHOW TABLES").fetchall():
        lake.write(f"tpcds.{name}", connection.table(name).to_arrow_table())


def query(connection: duckdb.DuckDBPyConnection, number: int) -> str:
    [(sql,)] = connection.execute("SELECT query FROM tpcds_queries() WHERE query_nr = ?", [number]).fetchall()
    return str(sql)
