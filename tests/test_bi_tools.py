"""Queries of the kinds that BI tools send before their user's first one."""

from decimal import Decimal

import pytest

from .sales import serve_sales

COLUMNS = ["id", "total", "placed", "tags", "note"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_sales(tmp_path_factory.mktemp("bi")) as server:
        yield server


def test_npgsql_finds_each_types_decoder(client):
    sql = """
        SELECT ty.typname, ty.oid, reader.proname,
            CASE WHEN reader.proname = 'array_recv' THEN 'a' ELSE ty.typtype END AS kind,
            CASE WHEN reader.proname = 'array_recv' THEN ty.typelem WHEN ty.typtype = 'r' THEN rngsubtype ELSE 0 END
        FROM pg_type AS ty
        JOIN pg_namespace AS home ON home.oid = ty.typnamespace
        JOIN pg_proc AS reader ON reader.oid = ty.typreceive
        LEFT OUTER JOIN pg_class AS shape ON shape.oid = ty.typrelid
        LEFT OUTER JOIN pg_range ON pg_range.rngtypid = ty.oid
        WHERE ty.typtype IN ('b', 'r', 'e', 'd') OR ty.typtype = 'c' AND shape.relkind = 'c'
    """
    rows = client.connection.execute(sql, binary=True).fetchall()
    assert {("text", 25, "textrecv", "b", 0), ("_int4", 1007, "array_recv", "a", 23)} <= set(rows)
    assert (
        client.rows("SELECT enumlabel FROM pg_enum JOIN pg_type ON pg_type.oid = enumtypid ORDER BY enumsortorder")
        == []
    )


def test_a_receive_function_is_a_number_and_a_name(client):
    assert client.rows("SELECT p.proname FROM pg_type t JOIN pg_proc p ON p.oid=t.typreceive WHERE t.oid=25") == [
        ("textrecv",)
    ]
    sql = "SELECT typreceive FROM pg_type WHERE typreceive != 0 AND typreceive::text <> 'array_recv'"
    sql += " AND oid IN (16, 1000)"
    assert client.rows(sql) == [("boolrecv",)]


def test_power_bi_navigates(client):
    assert client.rows("select CHARACTER_SET_NAME from INFORMATION_SCHEMA.CHARACTER_SETS") == [("UTF8",)]
    tables = """select TABLE_NAME, TABLE_TYPE from INFORMATION_SCHEMA.TABLES
        where TABLE_SCHEMA not in ('information_schema', 'pg_catalog') and TABLE_SCHEMA like 's%' order by TABLE_NAME"""
    assert client.rows(tables) == [("large", "VIEW"), ("orders", "BASE TABLE")]
    columns = """select COLUMN_NAME, ORDINAL_POSITION, IS_NULLABLE, DATA_TYPE from INFORMATION_SCHEMA.COLUMNS
        where TABLE_SCHEMA = 'sales' and TABLE_NAME = 'orders' order by ORDINAL_POSITION"""
    assert client.rows(columns)[:2] == [("id", 1, "NO", "bigint"), ("total", 2, "YES", "numeric")]
    keys = """select used.CONSTRAINT_SCHEMA || '_' || used.CONSTRAINT_NAME, used.COLUMN_NAME
        from INFORMATION_SCHEMA.TABLE_CONSTRAINTS own
        join INFORMATION_SCHEMA.KEY_COLUMN_USAGE used on used.CONSTRAINT_NAME = own.CONSTRAINT_NAME
        left join (select distinct CONSTRAINT_NAME from INFORMATION_SCHEMA.REFERENTIAL_CONSTRAINTS) links
            on links.CONSTRAINT_NAME = own.CONSTRAINT_NAME
        where own.TABLE_NAME = 'orders' and own.CONSTRAINT_TYPE in ('PRIMARY KEY', 'UNIQUE')"""
    assert client.rows(keys) == []


def test_tableau_probes_leave_the_session_usable(client):
    client.refusal("SELECT 1 AS one FROM sales.orders GROUP BY 2", "42P10")
    client.refusal("SELECT TOP 1 * FROM sales.orders", "0A000", "42601")
    sql = """SELECT CAST(TRUNC(EXTRACT(YEAR FROM "o"."placed")) AS INTEGER) AS "yr:placed:ok", SUM("o"."total")
        FROM "sales"."orders" "o" GROUP BY 1 HAVING (COUNT(1) > 0)"""
    assert client.rows(sql) == [(2024, Decimal("114.75"))]


def test_keys_are_looked_for_by_expanding_an_index(client):
    sql = """
        SELECT found.attname, (found.keys).n FROM (
            SELECT a.attname, a.attnum, information_schema._pg_expandarray({keys}) AS keys
            FROM pg_attribute a {join} WHERE a.attrelid = 'sales.orders'::regclass
        ) found WHERE found.attnum = (found.keys).x ORDER BY 2
    """
    assert client.rows(sql.format(keys="i.indkey", join="JOIN pg_index i ON i.indrelid = a.attrelid")) == []
    assert client.rows(sql.format(keys="'3 1'::int2vector", join="")) == [("placed", 1), ("id", 2)]


def test_dbeaver_reads_whole_rows(client):
    cursor = client.connection.execute("""
        SELECT c.oid, c.*, note.description, pg_get_partkeydef(c.oid), pg_get_expr(c.relpartbound, c.oid),
            pg_total_relation_size(c.oid) > 0
        FROM pg_catalog.pg_class c LEFT JOIN pg_catalog.pg_description note
            ON note.objoid = c.oid AND note.objsubid = 0 AND note.classoid = 'pg_class'::regclass
        WHERE c.relnamespace = 'sales'::regnamespace AND c.relkind NOT IN ('i', 'v')
    """)
    [row] = cursor.fetchall()
    assert [column.name for column in cursor.description][:3] == ["oid", "oid", "relname"]
    assert (row[0], row[2], *row[-4:]) == (row[1], "orders", "One row an order", None, None, True)
    types = (
        "SELECT typinput = 'pg_catalog.array_in'::regproc, t.* FROM pg_type t WHERE oid IN (23, 1007) ORDER BY t.oid"
    )
    assert [row[:3] for row in client.rows(types)] == [(False, 23, "int4"), (True, 1007, "_int4")]
    assert client.rows("SELECT i.*, pg_stat_get_numscans(i.indexrelid) FROM pg_index i") == []


def test_keywords_beyond_the_standards_are_listed(client):
    sql = "SELECT string_agg(word, ',') FROM pg_catalog.pg_get_keywords() WHERE word <> ALL ('{abort,select}'::text[])"
    words = client.value(sql).split(",")
    assert "ilike" in words
    assert "select" not in words
    assert len(words) == 458


def test_the_search_path_is_ranked(client):
    client.rows("SET search_path = nowhere, sales")
    sql = """SELECT n.nspname, place, n.nspname = ANY (current_schemas(false)) FROM pg_namespace n
        JOIN (SELECT place, (current_schemas(true))[place] AS nspname
              FROM generate_series(1, array_upper(current_schemas(true), 1)) AS s(place)) path USING (nspname)
        ORDER BY place"""
    assert client.rows(sql) == [("pg_catalog", 1, False), ("sales", 2, True)]
    assert client.rows("SELECT 'sales.orders'::regclass, pg_table_is_visible('orders'::regclass)") == [("orders", True)]


def test_metabase_syncs(client):
    assert client.rows("SELECT conname FROM pg_constraint c WHERE c.contype = 'f'::char") == []
    privileges = """
        WITH everything AS (
            SELECT schemaname, tablename AS name FROM pg_tables UNION SELECT schemaname, viewname FROM pg_views
            UNION SELECT schemaname, matviewname FROM pg_matviews)
        SELECT name AS table,
            has_any_column_privilege(current_user, format('%I.%I', schemaname, name), 'select') AS select,
            has_table_privilege(format('%I.%I', schemaname, name), 'delete') AS delete
        FROM everything
        WHERE schemaname IN ('sales', 'Odd Names') AND has_schema_privilege(current_user, schemaname, 'usage')
            AND name <> 'large'
        ORDER BY 1
    """
    assert client.records(privileges) == [
        {"table": name, "select": True, "delete": True} for name in ('My "Table"', "orders")
    ]
    assert client.value("SELECT n_live_tup FROM pg_stat_user_tables WHERE relname = 'orders'") == 3
    fields = """SELECT column_name, udt_name,
            col_description(CAST(CAST(format('%I.%I', table_schema, table_name) AS regclass) AS oid), ordinal_position)
        FROM information_schema.columns WHERE table_name = 'orders' ORDER BY ordinal_position"""
    assert client.rows(fields)[:2] == [("id", "int8", None), ("total", "numeric", "With tax")]


def test_grafana_builds_a_query(client):
    client.rows("SET search_path = sales, public")
    on_path = """quote_ident(table_schema) IN (
        SELECT CASE WHEN trim(path[i]) = '"$user"' THEN user ELSE trim(path[i]) END
        FROM string_to_array(current_setting('search_path'), ',') path,
            generate_series(array_lower(path, 1), array_upper(path, 1)) AS i)"""
    tables = f"""SELECT CASE WHEN {on_path} THEN '' ELSE quote_ident(table_schema) || '.' END || quote_ident(table_name)
        FROM information_schema.tables WHERE table_schema IN ('sales', 'Odd Names')
        ORDER BY CASE WHEN {on_path} THEN 0 ELSE 1 END, 1"""
    assert client.rows(tables) == [("large",), ("orders",), ('"Odd Names"."My ""Table"""',)]
    for name in ("'orders'", "'Sales.orders'"):
        columns = f"""SELECT column_name FROM information_schema.columns
            WHERE CASE WHEN array_length(parse_ident({name}), 1) = 2
                THEN table_schema = (parse_ident({name}))[1] AND table_name = (parse_ident({name}))[2]
                ELSE table_name = {name} AND {on_path} END
            ORDER BY ordinal_position"""
        assert [column for (column,) in client.rows(columns)] == COLUMNS
    assert client.value("SELECT current_setting('server_version_num')::int / 100") == 1500
    assert client.rows("SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'") == []
    series = """SELECT floor(extract(epoch FROM placed) / 60) * 60 AS "time", count(*) FROM orders
        WHERE placed BETWEEN '2024-01-01T00:00:00Z' AND '2024-01-02T00:00:00Z' GROUP BY 1 ORDER BY 1"""
    assert client.rows(series) == [(1704067200, 2), (1704067260, 1)]
