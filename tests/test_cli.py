"""The admin commands: beside a server, without one and over HTTP, with their JSON, exit codes and help."""

import json
import os
import re
import shlex
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pytest

from .harness import events
from .harness.api import Api
from .harness.lake import Lake
from .harness.pending import ENDLESS, Pending
from .harness.process import binary
from .harness.server import Login, serve
from .harness.tls import Authority
from .harness.wait import wait_for
from .test_api import running
from .test_check import WINDOWS, closed_port, save_on_windows  # noqa: F401

CONFIG = """
[groups.careful.guards]
approval = [{ on = ["delete"] }]

[users]
root = { password = "secret", admin = true }
ana = { password = "secret", group = "careful" }
"""
ROOT, ANA = Login("root", "secret"), Login("ana", "secret")
SCOPES = ("tables:read", "policies:read", "policies:write", "approvals:write")


@dataclass
class Shell:
    folder: Path
    variables: dict[str, str] = field(default_factory=dict)

    def run(self, line, stdin=""):
        inherited = {name: value for name, value in os.environ.items() if name not in ("ICEPILOT_URL", "ICEPILOT_KEY")}
        variables = inherited | {"SUDO_USER": "pat"} | self.variables
        options = {"cwd": self.folder, "env": variables, "input": stdin, "encoding": "utf-8", "timeout": 120}
        return subprocess.run([binary(), *shlex.split(line)], capture_output=True, **options)

    def text(self, line, stdin=""):
        done = self.run(line, stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, line, stdin=""):
        return json.loads(self.text(f"{line} --json", stdin))

    def failure(self, code, line, stdin=""):
        """Returns its message, which is the same with `--json`."""
        plain, as_json = self.run(line, stdin), self.run(f"--json {line}", stdin)
        assert [(done.returncode, done.stdout) for done in (plain, as_json)] == [(code, "")] * 2, plain.stderr
        assert f"error: {json.loads(as_json.stderr)['error']['message']}" in plain.stderr
        return plain.stderr


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("demo.nums", pa.table({"n": range(500)}))
    lake.write("iot.scattered", events.generate(100), files=10)
    return lake


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("cli"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture(scope="module")
def api(server):
    return Api(server, ROOT)


@pytest.fixture(scope="module")
def key(api):
    return {"ICEPILOT_KEY": api.new_key("root", *SCOPES).password}


@pytest.fixture(scope="module")
def local(server, key):
    """The key is for the commands that ask the server."""
    return Shell(server.process.log.parent, key)


@pytest.fixture(scope="module")
def remote(api, key, tmp_path_factory):
    return Shell(tmp_path_factory.mktemp("elsewhere"), key | {"ICEPILOT_URL": api.url})


@pytest.fixture(params=["local", "remote"])
def shell(request):
    return request.getfixturevalue(request.param)


def actor(shell):
    return "root" if "ICEPILOT_URL" in shell.variables else "local:pat"


def subcommands(help):
    listed = re.search(r"^Commands:\n(.*?)\n\n", help, re.MULTILINE | re.DOTALL)
    return [name for name in re.findall(r"^  (\w+)", listed[1], re.MULTILINE) if name != "help"] if listed else []


def test_every_command_has_examples_that_parse(tmp_path):
    shell = Shell(tmp_path)
    commands = subcommands(shell.text("--help"))
    assert {"serve", "check", "queries", "engines", "replicas", "config", "store", "completions"} <= set(commands)
    for command in commands:
        _, _, examples = shell.text(f"{command} --help").partition("Examples:")
        lines = re.findall(r"\bicepilot ([^|<>#)\n]+)", examples)
        assert any(command in line for line in lines), command
        for line in lines:
            # The arguments before `--help` are parsed, and nothing runs.
            assert shell.run(f"{line} --help").returncode == 0, line


def test_the_manual_has_every_command(tmp_path):
    manual = (Path(__file__).parents[1] / "docs/commands.md").read_text()
    assert set(re.findall(r"^icepilot (\w+)", manual, re.MULTILINE)) == set(subcommands(Shell(tmp_path).text("--help")))


@pytest.mark.parametrize("name", ["bash", "zsh", "fish", "elvish", "powershell"])
def test_completions_know_the_commands(tmp_path, name):
    script = Shell(tmp_path).text(f"completions {name}")
    assert all(word in script for word in ("approvals", "dry-run", "probe"))


def test_bash_completes_a_subcommand(tmp_path):
    ask = "COMP_WORDS=(icepilot config hi); COMP_CWORD=2; _icepilot icepilot hi config; echo ${COMPREPLY[@]}"
    script = Shell(tmp_path).text("completions bash") + ask
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "history\n"


@pytest.mark.parametrize(
    ("line", "path", "word"),
    [
        ("engines", "/engines", "duckdb"),
        ("replicas", "/replicas", ""),
        ("keys list", "/keys", "policies:write"),
        ("incidents list --all", "/incidents?all=true", ""),
        ("config show", "/config", "careful"),
        ("config history", "/config/versions", ""),
        ("queries running", "/queries/running", ""),
    ],
)
def test_json_is_the_apis_answer(shell, remote, api, line, path, word):
    assert shell.json(f"{line} --config {api.server.process.log.with_name('icepilot.toml')}") == api.get(path)
    assert word in shell.text(line)
    assert list(remote.folder.iterdir()) == []


def test_health_is_the_same_from_here_and_from_afar(shell):
    assert re.search(r"lake\.iot\.scattered\b.*\bwarning", shell.text("health"))
    assert {it["name"]: it["data_files"] for it in shell.json("health")["tables"]}["lake.iot.scattered"] == 10
    one = shell.text("health iot.scattered")
    assert ("small" in one, "demo.nums" in one) == (True, False)
    assert "absent" in shell.failure(6, "health iot.absent")


def test_queries_are_listed_and_cancelled(shell, server, api):
    with server.client(login=ANA) as ana:
        pending = Pending(ana, ENDLESS)
        id = running(api)[0]["query_id"]
        assert id in shell.text("queries running")
        shell.text(f"queries cancel {id}")
        assert pending.outcome() == "57014"
        ana.observe("SELECT 'red \x1b[31m'")
    query = api.recorded(id)
    filters = f"--status cancelled --user ana --engine {query['engine']} --search demo.nums --limit 1"
    assert shell.json(f"queries list {filters}") == {"queries": [query]}
    listed = shell.text("queries")
    assert ("cancelled" in listed, "\x1b" in listed) == (True, False)
    shell.failure(6, f"queries cancel {id}")


def test_a_double_is_printed_with_all_its_digits(shell, server, api):
    tag, duration = f"digits_{shell.folder.name}", 126.17290100000001
    with server.client(login=ANA) as ana:
        ana.rows(f"SELECT 1 AS {tag}")
    id = api.recorded(tag)["id"]
    with closing(sqlite3.connect(server.process.log.parent / "icepilot-data/store.db", timeout=30)) as store, store:
        store.execute("UPDATE queries SET duration_ms = ? WHERE id = ?", [duration, id])
    assert [query["duration_ms"] for query in shell.json(f"queries list --search {tag}")["queries"]] == [duration]


def test_keys_approvals_and_the_chain_are_managed(shell, server, api):
    key = shell.json("keys create ana --expires 1d")
    ana = api.bearing(key["secret"])
    assert ana.get("/session")["user"] == "ana"
    assert shell.json(f"keys revoke {key['id']}")["status"] == "revoked"
    assert api.items("/audit", kind="key", limit=1)[0]["user_name"] == actor(shell)

    Api(server, ANA).refusal(409, "POST", "/sql", {"sql": f"DELETE FROM demo.nums /* {key['id']} */"})
    [approval] = shell.json("approvals list")["approvals"]
    assert "DELETE FROM demo.nums" in shell.text(f"approvals show {approval['id']}")
    assert shell.json(f"approvals deny {approval['id']} --comment no")["decided_by"] == actor(shell)
    shell.failure(7, f"approvals approve {approval['id']}")
    assert shell.json("audit verify")["records"] > 2


def test_a_section_is_tried_set_restored_and_reset(shell, server, api):
    def wait_for_source(source):
        wait_for(f"rules from the {source}", lambda: api.sections()["rules"]["source"] == source)

    with server.client(login=ANA) as ana:
        ana.observe("SELECT max(n) FROM demo.nums")
    rules, version = '[[rules]]\nexclude = ["datafusion", "duckdb"]\n', api.get("/config")["version"]
    assert re.search(r"refused.*max\(n\)", shell.text("config set rules - --dry-run", rules))
    made = shell.json("config set rules - --comment 'no engine'", rules)
    assert [made[it] for it in ("version", "created_by", "comment")] == [version + 1, actor(shell), "no engine"]
    wait_for_source("api")
    assert "no engine" in shell.text("config history")
    shell.text(f"config restore {version}")
    wait_for_source("default")
    shell.text(f"config restore {version + 1}")
    wait_for_source("api")
    shell.text("config reset rules")
    wait_for_source("default")
    assert shell.json("config reload") == {"changed": [], "overridden": [], "others_told": True}


@pytest.mark.parametrize("encoding", WINDOWS)
def test_a_section_from_windows_means_the_same(local, tmp_path, encoding):
    file = tmp_path / "group.toml"
    save_on_windows(file, "max_concurrent = 2\n[guards.row_filter]\n'lake.a.b' = \"city = 'Liège'\"\n", encoding)
    expected = {"max_concurrent": 2, "guards": {"row_filter": {"lake.a.b": "city = 'Liège'"}}}
    assert local.json(f"config set groups.{encoding} {file}")["sections"][f"groups.{encoding}"] == expected


@pytest.mark.parametrize(
    ("line", "stdin", "code", "cause"),
    [
        ("config set groups.g -", "max_concurent = 1", 3, 'did you mean "max_concurrent"?'),
        ("config set groups.g -", "\nmax_concurrent =", 3, ":2: "),
        ("config set groups.g -", "[groups.other]\nmax_concurrent = 1", 3, "groups"),
        ("config set groups.g -", "# cut short", 3, "sets nothing"),
        ("config set rules -", "pin = 'duckdb'", 3, "rules"),
        ("config set users.eve -", "admin = true", 3, "users.eve"),
        ("config restore 999", "", 6, "999"),
        ("approvals show 999", "", 6, "999"),
        ("incidents apply 999", "", 6, "999"),
        ("keys revoke ipk_0000000000000000", "", 6, "ipk_0000000000000000"),
    ],
)
def test_a_failure_has_its_exit_code(shell, line, stdin, code, cause):
    assert cause in shell.failure(code, line, stdin)


@pytest.mark.parametrize(
    "line", ["absent", "queries --absent", "queries cancel", "completions csh", "engines --url ::"]
)
def test_bad_usage_exits_with_2(local, line):
    assert local.run(line).returncode == 2


def test_a_url_takes_a_key_that_may(api, tmp_path, closed_port):  # noqa: F811
    assert "ICEPILOT_KEY" in Shell(tmp_path).failure(5, f"--url {api.url} engines")
    ana = Shell(tmp_path, {"ICEPILOT_KEY": api.new_key("ana", *SCOPES).password})
    assert "duckdb" in ana.text(f"engines --url {api.url}/")
    ana.failure(5, f"keys list --url {api.url}")
    assert str(closed_port) in ana.failure(4, f"engines --url http://127.0.0.1:{closed_port}")


def test_a_server_that_requires_tls_is_reached_with_its_authority(tmp_path):
    authority = Authority(tmp_path / "tls")
    with serve(tmp_path, CONFIG + authority.config(required=True)) as server:
        key = {"ICEPILOT_KEY": Shell(tmp_path).text("keys create root")}
        for line in ("engines", f"engines --url https://127.0.0.1:{server.ports['http']}"):
            assert "certificate" in Shell(tmp_path, key).failure(4, line)
            assert "duckdb" in Shell(tmp_path, key | {"ICEPILOT_CA_FILE": str(authority.ca_file)}).text(line)


def test_without_a_server_the_store_is_still_managed(tmp_path):
    with serve(tmp_path, CONFIG):
        pass
    shell = Shell(tmp_path)
    for line in ("engines", "replicas", "queries running", "config reload", "config set rules - --dry-run"):
        assert "server" in shell.failure(4, line, "rules = []")
    assert shell.json("config set groups.careful -", "[groups.careful.guards]\nread_only = true")["version"] == 1
    assert "read_only" in shell.text("config show")
    key = Login("ana", shell.json("keys create ana --scope tables:write")["secret"])
    with serve(tmp_path, CONFIG) as server, server.client(login=key) as ana:
        ana.refusal("CREATE SCHEMA new", "25006")


def test_commands_on_tables_speak_json(tmp_path):
    shell = Shell(tmp_path)
    (tmp_path / "people.csv").write_text("id,email\n1,ann@example.com\n2,bo@example.com\n")
    assert "lake.crm.people" in str(shell.json("import crm.people people.csv"))
    assert "email" in str(shell.json("pii"))
    assert "statistics" in str(shell.json("maintain --dry-run"))
    assert "statistics" in str(shell.json("maintain"))
    assert "absent.csv" in shell.failure(1, "import crm.people absent.csv")
