"""The real psql, whose backslash commands are queries of the catalog."""

import subprocess

import pytest

from .harness.services import installed
from .sales import serve_sales


@pytest.fixture(scope="module")
def psql(tmp_path_factory):
    def run(command, status=0):
        """The lines that it prints, each as a list of its fields."""
        arguments = [installed("postgres") / "bin/psql", "--no-psqlrc", "--no-align", "-c", command, server.dsn()]
        done = subprocess.run(
            arguments, capture_output=True, text=True, env={"LC_ALL": "C", "PGCLIENTENCODING": "UTF8"}
        )
        assert done.returncode == status, done.stderr
        assert status or not done.stderr
        return [line.split("|") for line in (done.stdout + done.stderr).splitlines()]

    with serve_sales(tmp_path_factory.mktemp("psql")) as server:
        yield run


def listed(lines, fields):
    """The first fields of a list's rows, without its title, header and count."""
    return [line[:fields] for line in lines[2:-1]]


def test_databases(psql):
    assert [(name, encoding) for name, _, encoding in listed(psql(r"\l"), 3)] == [("lake", "UTF8")]
    assert listed(psql(r"\l+ la*"), 1) == [["lake"]]


def test_schemas(psql):
    assert {"Odd Names", "sales"} <= {name for [name] in listed(psql(r"\dn"), 1)}
    assert listed(psql(r"\dn+ sa*"), 1) == [["sales"]]


def test_tables_and_views(psql):
    assert listed(psql(r"\dt sales.*"), 3) == [["sales", "orders", "table"]]
    assert listed(psql(r"\dv sales.*"), 3) == [["sales", "large", "view"]]
    assert listed(psql(r'\dt "Odd Names".*'), 2) == [["Odd Names", 'My "Table"']]
    [[*_, size, comment]] = listed(psql(r"\dt+ *.orders"), 8)
    assert size.endswith(("bytes", "kB"))
    assert comment == "One row an order"


def test_a_table_is_described(psql):
    assert psql(r"\d sales.orders") == [
        ['Table "sales.orders"'],
        ["Column", "Type", "Collation", "Nullable", "Default"],
        ["id", "bigint", "", "not null", ""],
        ["total", "numeric(12,2)", "", "", ""],
        ["placed", "timestamp with time zone", "", "", ""],
        ["tags", "text[]", "", "", ""],
        ["note", "text", "", "", ""],
    ]
    assert [line[-1] for line in psql(r"\d+ sales.orders") if line[0] == "total"] == ["With tax"]


def test_a_view_is_described_with_its_query(psql):
    lines = psql(r"\d+ sales.large")
    assert [line[:2] for line in lines[2:4]] == [["id", "bigint"], ["total", "numeric(12,2)"]]
    assert lines[4] == ["View definition:"]
    assert "total > 10" in lines[5][0]


def test_the_catalog_describes_itself(psql):
    assert ["relname", "name"] in [line[:2] for line in psql(r"\d pg_class")]
    assert listed(psql(r"\dT int4"), 2) == [["pg_catalog", "integer"]]
    assert listed(psql(r"\df textrecv"), 4) == [["pg_catalog", "textrecv", "text", "internal"]]


def test_an_error_points_at_its_cause(psql):
    lines = psql("SELECT id, totl FROM sales.orders", status=1)
    assert lines[2][0].index("^") == lines[1][0].index("totl")
