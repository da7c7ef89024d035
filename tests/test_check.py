"""`icepilot check`: what it says of a bad file, and what it finds when it probes."""

import json
import socket
from pathlib import Path

import psycopg
import pytest

from .harness.lake import Lake
from .harness.process import run
from .harness.server import serve, write_config

GOOD = '[groups."équipe"]\nmax_concurrent = 2\n[users.ana]\npassword = "hunter2"\ngroup = "équipe"\n'
# As Notepad and PowerShell save text.
WINDOWS = ("utf-8", "utf-8-sig", "utf-16-le", "utf-16-be")


def save_on_windows(path, text, encoding):
    path.write_text(("\ufeff" if "16" in encoding else "") + text, encoding=encoding, newline="\r\n")


def problems(folder, config=None):
    if config is not None:
        (folder / "icepilot.toml").write_text(config)
    done = run(folder, "check")
    assert (done.returncode, done.stdout) == (3, "")
    return [line.removeprefix("error: ") for line in done.stderr.splitlines()]


@pytest.fixture
def closed_port():
    """Bound, so that nothing else takes it, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("config", "line", "suggestion"),
    [
        ("\ndata_dri = 'x'", 2, "data_dir"),
        ("[group.g]", 1, "groups"),
        ("[groups.g]\nmax-concurrent = 1", 2, "max_concurrent"),
        ("[groups.g]\nMAX_CONCURRENT = 1", 2, "max_concurrent"),
        ("[groups.g.guards]\n\nreadonly = true", 3, "read_only"),
        ("[[policies]]\ntables = '*'\n[[policies]]\ntables = '*'\nautonomy = { layuot = 'suggest' }", 5, "layout"),
        ("[telemetry]\nlog_format = 'jsno'", 2, "json"),
        ("[groups.g]\nobjective = 'latancy'", 2, "latency"),
        ("[engines.d]\ntype = 'DuckDB'", 2, "duckdb"),
        ("[groups.g.guards.mask]\n'lake.a.b.c' = 'hashed'", 2, "hash"),
        ("[roles.r]\ngrants = [\n{ tables = '*', allow = ['selcet'] }]", 3, "select"),
        ("[catalogs.c]\ntype = 'rest'\nuri = 'http://127.0.0.1'\ns3.endpiont = 'b'", 4, "s3.endpoint"),
        ("[groups.g]\nengines = [\n'datafusion',\n'duckbd']", 4, "duckdb"),
        ("[groups.agents]\n[users.a]\ngroup = 'agent'", 3, "agents"),
        ("[roles.reader]\n[users.a]\nroles = ['raeder']", 3, "reader"),
        ("[guards.frugal]\n[groups.g.guards]\ninclude = ['frugl']", 3, "frugal"),
        ("[[rules]]\npin = 'datafusoin'", 2, "datafusion"),
        ("[[selectors]]\ntag = 't'\ngroup = 'defualt'", 3, "default"),
        ("[[policies]]\ntables = 'lakes.a.*'", 2, "lake"),
    ],
)
def test_a_slip_gets_its_line_and_a_suggestion(tmp_path, config, line, suggestion):
    [problem] = problems(tmp_path, config)
    assert problem.startswith(f"icepilot.toml:{line}: ")
    assert problem.endswith(f'; did you mean "{suggestion}"?')


@pytest.mark.parametrize("config", ["zebra = 1", "[groups.g]\nobjective = 'zebra'", "[users.a]\ngroup = 'zebra'"])
def test_what_is_like_nothing_gets_no_suggestion(tmp_path, config):
    [problem] = problems(tmp_path, config)
    assert ("zebra" in problem, "did you mean" in problem) == (True, False)


def test_every_unknown_key_is_told_in_the_files_order(tmp_path):
    config = "query_memroy = 1\n[users.a]\npasword = 'hunter2'\nadmn = true\n[groups.g.guards]\nmax_scna = 1\n"
    expected = [(1, "query_memory"), (3, "password"), (4, "admin"), (6, "max_scan")]
    said = problems(tmp_path, config)
    assert [(int(it.split(":")[1]), it.split('"')[-2]) for it in said] == expected
    assert "hunter2" not in str(said)


def test_a_misspelled_key_that_is_required_is_told_as_a_slip(tmp_path):
    assert 'did you mean "tables"?' in problems(tmp_path, "[[policies]]\ntabels = '*'")[0]


@pytest.mark.parametrize("encoding", WINDOWS)
def test_a_file_from_windows_means_the_same(tmp_path, encoding):
    file = tmp_path / "icepilot.toml"
    file.write_text(GOOD, encoding="utf-8")
    expected = run(tmp_path, "check").stdout
    save_on_windows(file, GOOD, encoding)
    assert (run(tmp_path, "check").stdout, "équipe" in expected) == (expected, True)
    save_on_windows(file, GOOD + "admn = true\n", encoding)
    assert problems(tmp_path)[0].startswith("icepilot.toml:6: ")


def test_a_file_in_another_encoding_is_refused_at_its_line(tmp_path):
    save_on_windows(tmp_path / "icepilot.toml", f"\n{GOOD}", "cp1252")
    assert problems(tmp_path) == ["icepilot.toml:2: the text is not valid UTF-8"]


def test_check_speaks_json_and_shows_no_secret(tmp_path):
    write_config(tmp_path, 'store = "postgresql://u:hunter2@127.0.0.1/db"\naudit_key = "hunter2"\n' + GOOD)
    text, as_json = run(tmp_path, "check"), run(tmp_path, "check", "--json")
    assert "équipe" in str(json.loads(as_json.stdout))
    assert "hunter2" not in text.stdout + text.stderr + as_json.stdout
    write_config(tmp_path, "zebra = 1")
    failed = run(tmp_path, "check", "--json")
    assert (failed.returncode, "icepilot.toml:6" in json.loads(failed.stderr)["error"]["message"]) == (3, True)


def test_a_probe_of_nothing_yet_creates_nothing(tmp_path):
    write_config(tmp_path, "")
    done = run(tmp_path, "check", "--probe")
    assert done.returncode == 0, done.stdout + done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["icepilot.toml"]


def test_a_probe_tries_the_store_each_catalog_and_each_engine(tmp_path):
    with serve(tmp_path, Lake(tmp_path).config()):
        plain, probed = run(tmp_path, "check"), run(tmp_path, "check", "--probe")
    added = set(probed.stdout.splitlines()) - set(plain.stdout.splitlines())
    assert probed.returncode == 0, probed.stdout + probed.stderr
    assert all(any(name in line for line in added) for name in ("store", "lake", "datafusion", "duckdb"))


@pytest.mark.parametrize(
    "config",
    [
        '[catalogs.broken]\ntype = "rest"\nuri = "http://127.0.0.1:{port}"\ntoken = "hunter2"',
        '[catalogs.broken]\ntype = "sql"\nuri = "postgresql://u:hunter2@127.0.0.1:{port}/broken"\nwarehouse = "w"',
        '[engines.broken]\ntype = "trino"\nurl = "http://127.0.0.1:{port}"',
        '[engines.broken]\ntype = "spark"\nurl = "sc://127.0.0.1:{port}"',
        '[engines.broken]\ntype = "duckdb"\nlibrary = "absent.so"',
        'store = "postgresql://u:hunter2@127.0.0.1:{port}/broken"\naudit_key = "hunter2"',
    ],
    ids=["rest", "sql", "trino", "spark", "duckdb", "store"],
)
def test_a_probe_names_what_does_not_answer(tmp_path, closed_port, config):
    write_config(tmp_path, config.format(port=closed_port))
    plain, probed = run(tmp_path, "check"), run(tmp_path, "check", "--probe")
    assert (plain.returncode, probed.returncode) == (0, 4)
    added = set((probed.stdout + probed.stderr).splitlines()) - set(plain.stdout.splitlines())
    assert any("broken" in line or (config.startswith("store") and "store" in line) for line in added)
    assert "hunter2" not in str(added)


def test_a_probe_leaves_an_empty_database_empty(tmp_path, postgres_database):
    catalog = f'[catalogs.lake]\ntype = "sql"\nuri = "{postgres_database}"\nwarehouse = "w"\n'
    write_config(tmp_path, f'store = "{postgres_database}"\naudit_key = "a key"\n{catalog}')
    done = run(tmp_path, "check", "--probe")
    assert done.returncode == 0, done.stdout + done.stderr
    with psycopg.connect(postgres_database) as database:
        assert database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall() == []


def test_the_reference_in_the_manual_is_the_one_that_is_printed(tmp_path):
    page = Path(__file__).parents[1] / "docs/config_reference.md"
    assert run(tmp_path, "config", "reference").stdout == page.read_text()
