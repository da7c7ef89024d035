"""`icepilot import`. PyIceberg reads what it wrote."""

import datetime as dt
import gzip
import io
import json
import os
import subprocess
import threading
import uuid
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.transforms import BucketTransform, DayTransform

from .harness.lake import Lake, data_files
from .harness.process import run
from .harness.server import serve, write_config

BINARY = Path(os.environ.get("ICEPILOT_BINARY", "")).resolve()


class Importer:
    """Imports into a table of its own, from a folder of its own."""

    def __init__(self, lake, config, folder):
        self.lake, self.config, self.folder = lake, config, folder
        self.namespace = f"n{uuid.uuid4().hex}"
        self.name = f"{self.namespace}.t"

    def save(self, files):
        for name, contents in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)

    def run(self, *arguments):
        return run(self.folder, "import", "--config", self.config, self.name, *arguments)

    def attempt(self, files, flags=""):
        """`files` is a file's contents, or a list of them, which are named 1, 2 and so on."""
        named = {str(number): contents for number, contents in enumerate(listed(files), 1)}
        self.save(named)
        return self.run(*named, *flags.split())

    def load(self, files, flags=""):
        return self.outcome(self.attempt(files, flags))

    def outcome(self, result):
        """The table as `columns: row; row`, without its columns if it was there before."""
        assert result.returncode == 0, result.stderr
        self.notes = result.stderr
        created = result.stdout.splitlines()[0].partition(" (")[2].removesuffix(")")
        rows = self.table().scan().to_arrow().to_pylist()
        shown = "; ".join("|".join(map(show, row.values())) for row in rows)
        return f"{created}: {shown}" if created else shown

    def refusal(self, files, flags=""):
        before = self.state()
        result = self.attempt(files, flags)
        assert result.returncode == 1, result.stdout + result.stderr
        assert self.state() == before
        return result.stderr.splitlines()[-1].removeprefix("error: ")

    def state(self):
        files = sorted(path for path in self.config.parent.glob(f"lake/{self.namespace}*/**/*") if path.is_file())
        location = self.table().metadata_location if self.lake.catalog.table_exists(self.name) else None
        return self.lake.catalog.namespace_exists(self.namespace), location, files

    def table(self):
        return self.lake.catalog.load_table(self.name)

    def create(self, **columns):
        return self.lake.create(self.name, pa.schema(columns.items()))


def listed(files):
    return files if isinstance(files, list) else [files]


def show(value):
    match value:
        case None:
            return "∅"
        case dict():
            return "{" + ", ".join(f"{key}={show(member)}" for key, member in value.items()) + "}"
        case list() | tuple():
            return "[" + ", ".join(map(show, value)) + "]"
        case Decimal():
            return f"{value:f}"
    return str(value)


def parquet(options=None, **columns):
    out = io.BytesIO()
    pq.write_table(pa.table(columns), out, **(options or {}))
    return out.getvalue()


def cases(names, *rows):
    return pytest.mark.parametrize(names, rows, ids=range(1, len(rows) + 1))


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("import")
    lake = Lake(folder)
    return lake, write_config(folder, lake.config())


@pytest.fixture
def importer(warehouse, tmp_path):
    return Importer(*warehouse, tmp_path)


PLAIN = "id,name,price\n1,Zoë,1.50\n2,Al,-2000.25\n"
LINES = '{"id":1,"name":"Zoë","price":1.50}\n{"id":2,"name":"Al","price":-2000.25}\n'
ARRAY = "[" + LINES.strip().replace("\n", ",\n") + "]"


@cases(
    "contents",
    PLAIN,
    "\ufeff" + PLAIN.replace("\n", "\r\n"),
    PLAIN.replace("\n", "\r"),
    PLAIN.replace("\n", ",\n"),
    PLAIN.replace(",", "\t").strip(),
    ("\ufeff" + PLAIN).encode("utf-16-be"),
    PLAIN.encode("utf-16-le"),
    PLAIN.encode("cp1252"),
    gzip.compress(PLAIN.encode()),
    "id;name;price\n1;Zoë;1,50\n2;Al;-2.000,25\n",
    "id;name;price\n1;Zoë;1,50 €\n2;Al;\u22122\u00a0000,25 €\n",
    'id,name,price\n\uff11,Zoë,$1.50\n2,Al,"($2,000.25)"\n',
    PLAIN.replace(",", "\x01"),
    "sep=|\nid|name|price\n1|Zoë|1.50\n2|Al|(2,000.25)\n",
    ' id , name , price\n\n 1 , "Zoë" , 1.50 \n,,\n2,Al,"-2,000.25"\n  \n',
    "Sales report,,\nExported:,today\n\n" + PLAIN,
    "# made by a, b, c, d\n" + PLAIN,
    "id,name,price\n---,---,---\n1,Zoë,1.5\n2,Al,2000.25-\n",
    "id,name,price\n1,Zoë,1.50\n\ufeffid,name,price\n2,Al,-2000.25\n",
    f"```csv\n{PLAIN}```\n",
    "| id | name | price |\n|---|:--|--:|\n| 1 | Zoë | 1.50 |\n| 2 | Al | -2000.25 |\n",
    LINES,
    ARRAY,
    "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    LINES.encode("utf-16"),
    gzip.compress(LINES.replace("ë", "\\u00eb").encode()),
    "// orders\n" + ARRAY.replace("}", ",}").replace("]", ",]"),
    '{"id":1,"name":"Zoë","price":1.50}{"price":"-2000.25","name":"Al","id":2}',
)
def test_every_way_of_saving_a_file_gives_the_same_table(importer, contents):
    assert importer.load(contents) == "id bigint, name text, price numeric(18,2): 1|Zoë|1.50; 2|Al|-2000.25"


@cases(
    "contents, flags, expected",
    ("a\n1\n007", "", "a text: 1; 007"),
    ("a\n1\n007", "--number a", "a bigint: 1; 7"),
    ('a,b\n="007",="12"', "", "a text, b text: 007|12"),
    ("a,b,c\n+4915112345678,555 123 456,12E345", "", "a text, b text, c text: +4915112345678|555 123 456|12E345"),
    ("a\n1\n99999999999999999999", "", "a numeric(38,0): 1; 99999999999999999999"),
    ("a\n1\n2.5e-3\nNaN", "", "a double precision: 1.0; 0.0025; nan"),
    ("a\n0.30000000000000004", "", "a double precision: 0.30000000000000004"),
    ("a,b\n9007199254740993,1\n1e-300,2", "", "a text, b bigint: 9007199254740993|1; 1e-300|2"),
    ("a,b\nTRUE,NA\n#DIV/0!,x", "", "a boolean, b text: True|NA; ∅|x"),
    ('a,b\n"",z\n"x\n""y""",?', "--null ?", 'a text, b text: |z; x\n"y"|∅'),
    ('a\n"12,34,567"', "", "a bigint: 1234567"),
    ("a\n5 kg\n7 kg", "--number a", "a bigint: 5; 7"),
    ("a\n$5\n€7", "", "a text: $5; €7"),
    ("a,b\n1.234,x", "", "a numeric(18,3), b text: 1.234|x"),
    ("a;b\n1.234;0,5", "", "a bigint, b numeric(18,1): 1234|0.5"),
    ("a;b\n1.234;x", "--decimal comma", "a bigint, b text: 1234|x"),
    ("a\n1.10", "--text a", "a text: 1.10"),
    ("a\n01/02/2024\n13/02/2024", "", "a date: 2024-02-01; 2024-02-13"),
    ("a,b\n01/02/2024,02/13/2024", "", "a date, b date: 2024-01-02|2024-02-13"),
    ("a\n01/02/2024", "--date-order dmy", "a date: 2024-02-01"),
    ('a\n01.02.2024\n3 Feb 2024\n"Feb. 4th, 2024"', "", "a date: 2024-02-01; 2024-02-03; 2024-02-04"),
    ("a\n2024年2月5日\n6-Sept-2024", "", "a date: 2024-02-05; 2024-09-06"),
    ("a\n2/13/24 9:30", "--date a=%m/%d/%y", "a timestamp: 2024-02-13 09:30:00"),
    ("a,b\n45335,20240213", "--date a=excel --date b=%Y%m%d", "a date, b date: 2024-02-13|2024-02-13"),
    ("a\n45335.878587963", "--date a=excel", "a timestamp: 2024-02-13 21:05:10"),
    ("a\n1707816600500", "--date a=unix-ms", "a timestamptz: 2024-02-13 09:30:00.500000+00:00"),
    ("a\n2024-01-02\n2024-01-02 1:04 PM", "", "a timestamp: 2024-01-02 00:00:00; 2024-01-02 13:04:00"),
    ("a\n2024-01-02T03:04:05+0530", "", "a timestamptz: 2024-01-01 21:34:05+00:00"),
    ('a\n"Tue, 13 Feb 2024 09:30:00 GMT"', "", "a timestamptz: 2024-02-13 09:30:00+00:00"),
    ("a\n2024-07-01 12:00", "--time-zone Europe/Paris", "a timestamptz: 2024-07-01 10:00:00+00:00"),
    ("a\n2024-01-01 00:00:00.000001999", "--drop-nanoseconds", "a timestamp: 2024-01-01 00:00:00.000001"),
    ("1,2\n3,4\nTotal,6", "--no-header --skip-footer 1", "column_1 bigint, column_2 bigint: 1|2; 3|4"),
    ('"a","b"\n"1",""', "", "a bigint, b text: 1|∅"),
    ("a,b,c\n1,,\n2,x,3", "--keep-empty", "a bigint, b text, c bigint: 1||∅; 2|x|3"),
    ("a,b\n1\n2,3", "--short-rows", "a bigint, b bigint: 1|∅; 2|3"),
    ('a,b,c\n"x\\"y\\\\",\\N,1\\,2\\tz', "--backslash-escapes", 'a text, b text, c text: x"y\\|∅|1,2\tz'),
    ("a,b\nkg,m\n1,2", "--skip-rows 1", "a bigint, b bigint: 1|2"),
    ("a,a,,b\n1,2,3,4", "--skip-column b", "a bigint, a_2 bigint, column_3 bigint: 1|2|3"),
    ("Order ID,b\n", "", '"Order ID" text, b text: '),
    ("a\nЖизнь".encode("cp1251"), "--encoding windows-1251", "a text: Жизнь"),
    (["id,n\n1,1", "N,ID,x\n2.5,2,y"], "", "id bigint, n numeric(18,1), x text: 1|1.0|∅; 2|2.5|y"),
)
def test_csv_types_come_from_every_row_and_lose_nothing(importer, contents, flags, expected):
    assert importer.load(contents, flags) == expected


@cases(
    "contents, flags, expected",
    ('{"a":{"b":1},"c":[1,null]}{"a":null,"c":[]}', "", "a struct<b bigint>, c bigint[]: {b=1}|[1, ∅]; ∅|[]"),
    ('{"a":[{"b":[1]},{"c":true}]}', "", "a struct<b bigint[], c boolean>[]: [{b=[1], c=∅}, {b=∅, c=True}]"),
    ('{"a":9007199254740993,"b":0.10}', "", "a bigint, b numeric(18,2): 9007199254740993|0.10"),
    ('{"a":0.12345678901234567890123}', "", "a numeric(38,23): 0.12345678901234567890123"),
    ('{"a":1e400,"b":12e3,"c":NaN}', "", "a text, b double precision, c double precision: 1e400|12000.0|nan"),
    ('{"a":1.234,"b":"0,5"}', "--number b", "a numeric(18,3), b numeric(18,1): 1.234|0.5"),
    ('{"a":"12","b":"true","c":" x ","d":""}', "", "a text, b text, c text, d text: 12|true| x |"),
    ('{"a":{"at":"2024-02-13T09:30:00Z"}}', "", "a struct<at timestamptz>: {at=2024-02-13 09:30:00+00:00}"),
    ('{"a":1.50}\n{"a":{"b":[1.50,"\\""]}}', "", 'a text: 1.50; {"b":[1.50,"\\""]}'),
    ('{"a":{},"b":[],"c":null}', "", "a text, b text[], c text: {}|[]|∅"),
    ('{"a":{"b":1,"c":2},"d":[1]}', "--skip-column a.c --text d", "a struct<b bigint>, d text: {b=1}|[1]"),
    ('{"count":2,"data":[{"a":1},{"a":2}],"next":null}', "--rows-at data", "a bigint: 1; 2"),
    (['{"a":{"b":1}}', '{"a":{"c":"x"}}'], "", "a struct<b bigint, c text>: {b=1, c=∅}; {b=∅, c=x}"),
    ("[id],[n]\n1,2", "", '"[id]" bigint, "[n]" bigint: 1|2'),
)
def test_json_keeps_its_nesting_and_its_digits(importer, contents, flags, expected):
    assert importer.load(contents, flags) == expected


def test_a_key_may_first_appear_on_the_last_line(importer):
    table = importer.load('{"a":1}\n' * 20_000 + '{"a":2.5,"b":{"c":"late"}}')
    assert table.startswith("a numeric(18,1), b struct<c text>: 1.0|∅;")
    assert table.endswith("; 2.5|{c=late}")
    assert table.count(";") == 20_000


def test_objects_keyed_by_data_stay_json(importer):
    assert importer.load("".join(f'{{"a":{{"k{n}":1}}}}' for n in range(1001))).startswith('a text: {"k0":1};')
    assert "over 1000 different keys" in importer.notes


ID = uuid.UUID(int=2**100 + 7)
OLD = dt.datetime(1500, 1, 2, 3, 4, 5)
SPARK = {"use_deprecated_int96_timestamps": True, "store_schema": False}
NANOS = parquet(a=pa.array([1000, -1], pa.timestamp("ns")))
TAGS = pa.map_(pa.string(), pa.int8())


@cases(
    "contents, flags, expected",
    (parquet(a=pa.array([ID.bytes], pa.uuid())), "", f"a uuid: {ID}"),
    (parquet(a=pa.array([b"x" * 16], pa.binary(16))), "", f"a bytea: {b'x' * 16}"),
    (parquet(a=[{"b": [{"c": 1}, None]}, None]), "", "a struct<b struct<c bigint>[]>: {b=[{c=1}, ∅]}; ∅"),
    (parquet(a=pa.array([[("k", 1)], None], TAGS)), "", "a map<text, integer>: [[k, 1]]; ∅"),
    (parquet(a=pa.array([[1, 2]], pa.list_(pa.uint8(), 2))), "", "a integer[]: [1, 2]"),
    (parquet(a=pa.array([["x"]], pa.large_list(pa.large_string()))), "", "a text[]: [x]"),
    (parquet(a=pa.array(["x"]).dictionary_encode(), b=[None]), "", "a text, b text: x|∅"),
    (parquet(a=pa.array([2**64 - 1], pa.uint64())), "", "a numeric(20,0): 18446744073709551615"),
    (parquet(SPARK, a=[[OLD]]), "", "a timestamp[]: [1500-01-02 03:04:05]"),
    (parquet(a=[dt.datetime(2024, 7, 1, 12)]), "--time-zone CET", "a timestamptz: 2024-07-01 10:00:00+00:00"),
    (NANOS, "--drop-nanoseconds", "a timestamp: 1970-01-01 00:00:00.000001; 1969-12-31 23:59:59.999999"),
    (gzip.compress(parquet(a=[1], b=[dt.timedelta(1)])), "--skip-column b", "a bigint: 1"),
    ([parquet(a=pa.array([1], pa.int32())), parquet(a=[2**40]), "a\n3"], "", f"a bigint: 1; {2**40}; 3"),
)
def test_parquet_keeps_its_types(importer, contents, flags, expected):
    assert importer.load(contents, flags) == expected


@cases(
    "contents, where, cause",
    ("", "1:", "the file is empty"),
    ("a\n2024-01-01\n01/02/2024", "1:3:", "the day or the month; pass --date-order"),
    ("a\n01/02/24", "1:2:", "without a century; pass its format, as in --date a=%d/%m/%y"),
    ("a;b\n1.234;x", "1:2:", "a fraction or thousands; pass --decimal"),
    ('a,b\r\n"x\r\ny",1\r\n\r\n2', "1:5:", "the row has 1 cell, but line 1 has 2"),
    ("a,b\n1,2\n1,2,3\n1,2\n1,2", "1:3:", "the row has 3 cells"),
    ('a,b\n1,"x\n2,y\n', "1:2:", "a quote is never closed"),
    ("1,2\n3,4", "1:1:", "pass --no-header"),
    ("a,b\nx,1\nTotal,1", "1:3:", "pass --skip-footer 1"),
    ("a,b\n,kg\nx,1\ny,2", "1:2:", "--skip-rows 1"),
    ("Who,,Where,\nfirst,last,city,land\nAl,Bo,Rome,Italy", "1:2:", "pass --header-line 2"),
    (b"a\n\xc3\xa9\n\xe9", "1:3:", "not valid UTF-8"),
    ("a\nx\nЖизнь".encode("cp1251"), "1:3:", "--encoding"),
    ("a\n東京都".encode("shift_jis"), "1:2:", "--encoding"),
    ("a\n2024-01-01 00:00:00.000000001", "1:2:", "pass --drop-nanoseconds"),
    ('{"a":1}\n{"a":2', "1:2:", "the end of the file, which may be truncated"),
    ('[{"a":1},\n{"a":2}', "1:2:", "the end of the file, which may be truncated"),
    ('{"a":1}\n{"a":"x\n{"a":3}', "1:2:", "expected a closing quote"),
    ('{"a":1}\n{"a":1,"a":2}', "1:2:", 'the key "a" twice'),
    ('{"a":1}\n7', "1:2:", "expected an object for each row"),
    ('{"a":007}', "1:1:", "007 is not a JSON value"),
    ("{'a':1}", "1:1:", "expected a key in double quotes"),
    ('{"a":"\\ud800"}', "1:1:", "an escape that is not valid"),
    ('{"a":' + "[" * 100_000, "1:1:", "nest over 64 deep"),
    ('{\n"a":{\n"b":"01/02/2024"}}', "1:3:", 'column "a.b" could start with the day or the month'),
    (gzip.compress(b"a\n1\n2\n")[:-6], "1:", "the gzip file is truncated"),
    (gzip.compress(b"PK\x03\x04"), "1:", "a zip archive or a spreadsheet"),
    (parquet(a=[1])[:-6], "1:", "the Parquet file is truncated"),
    (parquet(a=[dt.timedelta(1)]), "1:", "--skip-column a"),
    (NANOS, "1: row 2:", "pass --drop-nanoseconds"),
    (parquet(SPARK, a=pa.array([1], pa.timestamp("ns"))), "1:", "pass --drop-nanoseconds"),
    (["a\n1", "b\n1"], "2:", "none of the columns of those before it"),
)
def test_a_problem_is_named_and_leaves_nothing_behind(importer, contents, where, cause):
    error = importer.refusal(contents)
    assert error.startswith(f"{where} ")
    assert cause in error


@cases(
    "contents, note",
    ("a,b\n1,1\n2,2\nca. 3,3", "line 4 has \"ca. 3\"; --null 'ca. 3'"),
    ("a\n5%\n7%", 'line 2 has "5%"; --number a'),
    ("a\n45335\n45336", "pass --date a=excel"),
    ('"a","b"\n"1",""', "--keep-empty"),
    ("a\n$5\n$7", "read without its $"),
    ("a\n1\nn/a", 'read as NULL, such as "n/a" on line 3'),
    ("a\nx\nNULL", "--null NULL"),
    ("a\nMüller".encode("cp1252"), '"Müller" on line 2; --encoding'),
    ("Report\n\na,b\n1,2", "skipped 1 line above the header on line 3"),
    ('{"a":"12"}', "--number a drops the quotes"),
    ('{"data":[{"a":1}]}', "--rows-at data"),
)
def test_an_assumption_is_told(importer, contents, note):
    importer.load(contents)
    assert note in importer.notes


POINT = pa.struct({"x": pa.int32(), "y": pa.string()})
UTC = pa.timestamp("us", "UTC")


@cases(
    "column, contents, flags, expected",
    (pa.string(), "A\n1.50", "", "1.50"),
    (pa.int32(), "a,b\n1.2E+03,x", "--skip-column b", "1200"),
    (pa.bool_(), "a\nyes\n0", "", "True; False"),
    (pa.float32(), "a\n0.5\n-0.0", "", "0.5; -0.0"),
    (pa.time64("us"), "a\n1:04 PM", "", "13:04:00"),
    (UTC, "a\n2024-07-01", "--time-zone Europe/Paris", "2024-06-30 22:00:00+00:00"),
    (pa.uuid(), f"a\n{ID}", "", str(ID)),
    (pa.binary(), "a\n\\x4142", "", "b'AB'"),
    (pa.list_(pa.date32()), 'a\n"[""13/02/2024""]"', "", "[2024-02-13]"),
    (POINT, '{"a":{"Y":2}}', "", "{x=∅, y=2}"),
    (POINT, parquet(a=[{"y": "z", "x": 1}]), "", "{x=1, y=z}"),
    (pa.map_(pa.int32(), POINT), '{"a":{"7":{"x":1}}}', "", "[[7, {x=1, y=∅}]]"),
)
def test_values_take_the_type_of_an_existing_column(importer, column, contents, flags, expected):
    importer.create(a=column)
    assert importer.load(contents, flags) == expected


@cases(
    "column, contents, expected",
    (pa.decimal128(5, 1), ["a\n1", "a\n1\n0.25"], '2:3: "0.25" in column "a" does not fit numeric(5,1)'),
    (pa.int32(), "a\n2147483648", '1:2: "2147483648" in column "a" does not fit integer'),
    (pa.int64(), "a\n007", "--number a drops its leading zeros"),
    (pa.int64(), "a\n1.23457E+15", "a spreadsheet may have rounded it"),
    (pa.int64(), "a,b\n1,2", "which has a; add it to the table, or pass --skip-column b"),
    (pa.int64(), "a,A\n1,2", 'two columns are named "A"'),
    (pa.int64(), parquet(a=["x"]), '1: column "a" is text here, but bigint in the table'),
    (pa.date32(), "a\n45335", "pass --date a=excel"),
    (UTC, "a\n2024-07-01 12:00", "pass --time-zone"),
    (pa.timestamp("us"), "a\n2024-07-01 12:00Z", "has an offset"),
    (POINT, '{"a":null}\n{"a":{"z":1}}', '1:2: column "a.z" is not in a, which has x, y'),
    (POINT, '{"a":[1]}', '1:1: [1] in column "a" does not fit struct<x integer, y text>'),
    (pa.list_(pa.int32()), parquet(a=[[1, 2], [], [2**40]]), f'1: row 3: {2**40} in column "a[]" does not fit integer'),
    (pa.list_(pa.date32()), 'a\n"[""01/02/2024""]"', "pass --date-order"),
)
def test_a_value_that_would_change_is_refused(importer, column, contents, expected):
    importer.create(a=column)
    assert expected in importer.refusal(contents)


def test_a_failure_after_files_were_written_deletes_them(importer):
    importer.lake.create(importer.name, pa.schema({"a": pa.int64()}), {"write.target-file-size-bytes": "1"})
    assert importer.refusal([parquet(a=range(600_000)), "a\nx"]).startswith('2:2: "x"')


def test_a_file_without_rows_adds_no_snapshot(importer):
    importer.create(a=pa.int64())
    assert (importer.load(["a\n", "[]"]), importer.table().snapshots()) == ("", [])


def test_rows_go_to_their_partitions(importer):
    table = importer.create(id=pa.int64(), at=pa.timestamp("us"))
    with table.update_spec() as spec:
        spec.add_field("at", DayTransform()).add_field("id", BucketTransform(2))
    importer.load("at,id\n" + "".join(f"2024-02-0{1 + n % 3} 09:30,{n}\n" for n in range(60)))
    assert len({tuple(file.partition[n] for n in (0, 1)) for file in data_files(table)}) == 6
    assert table.scan("at >= '2024-02-03T00:00:00' and id = 5").to_arrow()["id"].to_pylist() == [5]


def test_defaults_fill_what_is_absent_and_required_columns_need_values(importer, tmp_path_factory):
    columns = "id bigint NOT NULL, n integer NOT NULL DEFAULT 7, note text DEFAULT 'none'"
    with serve(tmp_path_factory.mktemp("server"), importer.lake.config()) as server, server.postgres() as sql:
        sql.execute(f"CREATE SCHEMA {importer.namespace}")
        sql.execute(f"CREATE TABLE {importer.name} ({columns}) WITH ('format-version' = '3')")
        assert importer.refusal("n\n1") == '1: there is no column "id", which the table requires'
        assert importer.refusal("id,n\n1,1\n2,") == '1:3: column "n" has no value, but the table requires one'
        assert importer.refusal(parquet(id=[1, None])).startswith('1: row 2: column "id" is NULL')
        result = importer.attempt(["id\n1", '{"id":2,"n":1,"note":null}\n{"id":3}'])
        assert result.returncode == 0, result.stderr
        rows = sql.execute(f"SELECT * FROM {importer.name} ORDER BY id").fetchall()
    assert rows == [(1, 7, "none"), (2, 1, None), (3, 7, "none")]


def test_a_rest_catalog_takes_imports(tmp_path, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server")) as server:
        uri = f"http://127.0.0.1:{server.ports['http']}/iceberg"
        write_config(tmp_path, f'[catalogs.far]\ntype = "rest"\nuri = "{uri}"\n')
        (tmp_path / "good").write_text(LINES)
        (tmp_path / "bad").write_bytes(NANOS)
        codes = [run(tmp_path, "import", *pair).returncode for pair in [("a.t", "good")] * 2 + [("b.t", "bad")]]
        catalog = RestCatalog("far", uri=uri)
        assert (codes, catalog.list_namespaces()) == ([0, 0, 1], [("a",)])
        assert sorted(catalog.load_table("a.t").scan().to_arrow()["id"].to_pylist()) == [1, 1, 2, 2]


FILES = {
    "in/1.csv": "a\n1",
    "in/2.TSV.gz": gzip.compress(b"a\n2"),
    "in/deep/3.jsonl": '{"a":3}',
    "in/deep/empty.csv": "",
    "in/_SUCCESS": "done",
    "in/.1.csv.crc": "x",
    "in/README.md": "# Data",
    "[odd].csv": "a\n4",
    "names.tsv": "a\nDoe, Jane\nRoe, Al",
    "hive/day=2024-02-13/city=A%2FB/0.parquet": parquet(a=[1]),
    "hive/day=2024-02-14/city=__HIVE_DEFAULT_PARTITION__/0.parquet": parquet(a=[2]),
    "table/metadata/v1.metadata.json": "{}",
}


@cases(
    "arguments, expected",
    ("in", "a bigint: 1; 2; 3"),
    ("in/*.csv in/**/*.jsonl", "a bigint: 1; 3"),
    ("[odd].csv", "a bigint: 4"),
    ("names.tsv", "a text: Doe, Jane; Roe, Al"),
    ("hive", "a bigint, day date, city text: 1|2024-02-13|A/B; 2|2024-02-14|∅"),
)
def test_folders_and_patterns_stand_for_their_files(importer, arguments, expected):
    importer.save(FILES)
    assert importer.outcome(importer.run(*arguments.split())) == expected


@cases(
    "arguments, expected",
    ("in in/1.csv", "in/1.csv: the file is named twice"),
    ("in/*.xyz", "in/*.xyz: no file with any data matches"),
    ("absent.csv", "absent.csv: the file does not exist"),
    ("table", "belongs to a table"),
    ("in --text b", '--text names "b"'),
)
def test_arguments_that_make_no_sense_are_refused(importer, arguments, expected):
    importer.save(FILES)
    assert expected in importer.refusal([], arguments)


@cases("contents", b"a\n1", gzip.compress(b'{"a":1}'), parquet(a=[1]))
def test_standard_input_and_pipes_are_read(importer, contents):
    os.mkfifo(importer.folder / "pipe")
    threading.Thread(target=(importer.folder / "pipe").write_bytes, args=[contents], daemon=True).start()
    command = [BINARY, "import", "--config", importer.config, importer.name, "-", "pipe"]
    subprocess.run(command, cwd=importer.folder, input=contents, check=True, timeout=60)
    assert importer.table().scan().to_arrow()["a"].to_pylist() == [1, 1]


def test_memory_does_not_grow_with_the_file(importer, full):
    """Both sizes overflow the writer's buffers, so they should need the same. Text is too slow for a quick run."""
    path, note = importer.folder / "big", "x" * 8000

    def save(kind, thousands):
        if kind == "parquet":
            rows = pa.table({"note": [note] * 1000})
            with pq.ParquetWriter(path, rows.schema, use_dictionary=False, compression="zstd") as file:
                for _ in range(thousands):
                    file.write_table(rows)
        else:
            header, line = ("note\n", note) if kind == "csv" else ("", json.dumps({"note": note}))
            with path.open("w") as file:
                file.write(header)
                file.writelines(f"{line}\n" for _ in range(thousands * 1000))

    def peak_bytes(kind, thousands):
        save(kind, thousands)
        command = [BINARY, "import", "--config", importer.config, importer.name, path]
        _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
        path.unlink()
        assert status == 0
        return usage.ru_maxrss * 1024

    for kind in ("parquet", "csv", "json") if full else ("parquet",):
        assert peak_bytes(kind, 80) < peak_bytes(kind, 25) + (200 << 20), kind
