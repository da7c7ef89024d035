"""The catalog's types and functions, and the syntax that catalog queries use, judged by a real PostgreSQL."""

import pytest

from .harness.oracle import ask

LIKE_POSTGRES = [
    "SELECT 25::oid, '4294967295'::oid, (-1)::oid, 25::oid::int, 25::oid::bigint, 25::oid::text, '{1,2}'::oid[]",
    "SELECT 4294967296::oid",
    "SELECT 'x'::oid",
    "SELECT 1.5::oid",
    "SELECT 1::oid + 1",
    "SELECT id::oid, id::oid = 2, id::oid IN (1, '3'), greatest(id::oid, 3) FROM shop.customers",
    "SELECT max(id::oid), array_agg(id::oid ORDER BY id), string_agg(name::name, '' ORDER BY id) FROM shop.customers",
    """SELECT 'abc'::"char", ''::"char", 'abc'::name, 'a'::name || 'b', upper('a'::name), 'a'::name = 'a'::text""",
    """SELECT country::"char", country::pg_catalog.name LIKE 'U%' FROM shop.customers""",
    "SELECT '7'::pg_catalog.int2, '{7}'::pg_catalog.int4[], '{7}'::_int8, 1.25::pg_catalog.numeric(3, 1), 1::\"text\"",
    "SELECT 'int'::regtype::text, 'varchar(3)[]'::regtype::text, 'timestamptz'::regtype::oid, 18::regtype::text",
    """SELECT 'char'::regtype::oid, '"char"'::regtype::oid, 'pg_catalog.Text'::regtype::oid, 0::regtype::text""",
    "SELECT 'nothing'::regtype",
    "SELECT to_regtype('nothing') IS NULL, to_regclass('shop.nothing') IS NULL, to_regnamespace('Shop')::text",
    "SELECT 'shop.nothing'::regclass FROM shop.orders WHERE false",
    "SELECT 'nothing'::regnamespace",
    "SELECT 'a..b'::regclass",
    """SELECT 'SHOP."orders"'::regclass::text, 'pg_class'::regclass::oid, 1259::regclass::text, 7::regclass::text""",
    "SELECT '{int4,bool}'::regtype[]::oid[], ARRAY[23, 16]::regtype[]::text[], 'textrecv'::regproc::oid",
    "SELECT ('4 5'::int2vector)[0], array_lower('4 5'::oidvector, 1), array_upper('4 5'::int2vector, 1)",
    "SELECT '4 5'::int2vector::text, 5 = ANY ('4 5'::int2vector), oidvectortypes('23 25')",
    "SELECT unnest('4 5'::int2vector), generate_subscripts('4 5'::int2vector, 1)",
    "SELECT id, i FROM shop.orders, generate_subscripts(tags, 1) i",
    "SELECT * FROM information_schema._pg_expandarray(ARRAY['a', 'b'])",
    "SELECT format_type(t, m) FROM (VALUES (1700, 786438), (1231, 786438), (1043, 14), (1042, -1), (1042, NULL),"
    " (1184, 3), (701, -1), (1009, NULL), (0, 0), (1, 0), (NULL, 1)) v (t, m)",
    "SELECT pg_typeof(1)::text, pg_typeof('a')::text, pg_typeof(1.5::real)::oid, pg_typeof(ARRAY['a'::name])::text",
    "SELECT pg_size_pretty(n) FROM unnest(ARRAY[0, 10239, 10240, -10752, 10485247, 10485248, 9223372036854775807]) n",
    """SELECT parse_ident('A . "b.""C"'), parse_ident('é$1')""",
    "SELECT parse_ident('a.1b')",
    "SELECT * FROM pg_get_keywords() WHERE word IN ('abort', 'between', 'left', 'select', 'year')",
    "SELECT has_table_privilege('shop.orders', 'SELECT, insert'), has_table_privilege(1::oid, 'select')",
    "SELECT has_column_privilege('shop.orders', 'id', 'update'), has_schema_privilege('shop', 'usage')",
    "SELECT has_column_privilege('shop.orders', 'nothing', 'select')",
    "SELECT has_table_privilege('shop.orders', 'fly')",
    "SELECT has_schema_privilege('nothing', 'usage')",
    "SELECT pg_table_is_visible('shop.orders'::regclass), pg_type_is_visible(23), pg_table_is_visible(1)",
    "SELECT pg_get_userbyid(1), pg_encoding_to_char(6), pg_get_constraintdef(1), pg_my_temp_schema()",
    "SELECT current_setting('TIMEZONE'), current_setting('no.such', true)",
    "SELECT current_setting('nothing')",
    "SELECT 'ab' OPERATOR(pg_catalog.~) '^a' COLLATE pg_catalog.default, 2 OPERATOR(*) 3 + 4",
    """SELECT 1 OPERATOR(pg_catalog.=) ANY (ARRAY[1]), 'a'::text COLLATE "C" < 'B'""",
    "SELECT 1 view, 2 sort, settings.id top FROM shop.orders settings",
    "SELECT * FROM upper('a'), abs(-2) AS two, lower('B') WITH ORDINALITY AS t (b, n)",
    "SELECT id, loud FROM shop.customers, upper(name) loud",
    "SELECT id, (WITH RECURSIVE up (n) AS (SELECT c.id UNION ALL SELECT n + 2 FROM up WHERE n < 6)"
    " SELECT count(*) FROM up) FROM shop.customers c",
    "SELECT id, (WITH RECURSIVE up (n) AS (SELECT 0 UNION SELECT (n + 2) % o.customer_id FROM up)"
    " SELECT max(n) FROM up) FROM shop.orders o",
]


@pytest.mark.parametrize("sql", LIKE_POSTGRES)
def test_the_answer_is_that_of_postgres(oracle, client, sql):
    oracle.check(client, sql)


def test_names_of_objects_and_vectors_leave_as_text(client):
    answer = ask(client.connection, "SELECT 23::regtype, '1 2'::int2vector, ARRAY['shop.orders'::regclass]")
    assert (answer.types, answer.rows) == ([25, 25, 1009], [("integer", "1 2", ["shop.orders"])])


def test_a_session_reads_and_changes_its_settings(client):
    assert client.rows("SELECT set_config('TimeZone', 'Asia/Tokyo', false), current_setting('timezone')") == [
        ("Asia/Tokyo", "Asia/Tokyo")
    ]
    client.refusal("SELECT set_config('TimeZone', 'UTC', false) WHERE false", "0A000")
    client.refusal("SELECT CASE WHEN false THEN set_config('TimeZone', 'UTC', false) END", "0A000")
    assert client.value("SHOW TimeZone") == "Asia/Tokyo"
    assert client.value("SELECT pg_backend_pid()") == client.connection.info.backend_pid


def test_what_cannot_be_known_is_refused(client):
    client.refusal("SELECT has_table_privilege('somebody', 'shop.orders', 'select')", "0A000")
    client.refusal("""SELECT 'a' COLLATE "en_US" < 'B'""", "0A000")
