"""`icepilot maintain`, and what `icepilot check` says of policies."""

import re
from contextlib import contextmanager

import pytest

from .harness.lake import Lake, read_back
from .harness.layout import operations
from .harness.process import run
from .harness.server import serve, write_config
from .harness.wait import wait_for
from .upkeep import (
    ACT,
    ASK,
    done_to,
    fragmented,
    maintain,
    neglected,
    numbered,
    policy,
    stored,
    window,
)

MAINTAINED = ["expire", "orphans", "compact", "statistics"]


@pytest.fixture
def lake(tmp_path):
    return Lake(tmp_path)


@pytest.fixture
def looping(lake, tmp_path):
    """Serves the lake under some policies, and gives the server and a client. A second use is a restart."""

    @contextmanager
    def start(*config):
        with serve(tmp_path, lake.config() + "".join(config)) as server, server.client() as client:
            yield server, client

    return start


def printed(output, table):
    """The kinds of operation that `maintain` had work for."""
    return re.findall(rf"^lake\.{table.name}: (\w+) (?:succeeded|\(dry run\)): ", output, re.MULTILINE)


def test_maintain_runs_the_sequence_whatever_the_autonomy_window_and_budget(lake, tmp_path):
    tables = [neglected(lake, name) for name in ("loop.a", "loop.b")]
    write_config(tmp_path, lake.config() + policy(window=window(2, 3), daily_rewrite="1B"))
    output = maintain(tmp_path)
    for table in tables:
        assert printed(output, table) == MAINTAINED
        assert done_to(table) == {"expire", "orphans", "compact"}
        assert read_back(lake.catalog.load_table(table.name)).to_pylist() == numbered(range(5))


def test_a_dry_run_of_maintain_tells_the_plan_and_changes_nothing(lake, tmp_path):
    table = neglected(lake, "loop.t")
    write_config(tmp_path, lake.config())
    before = stored(lake.warehouse)
    output = maintain(tmp_path, "--dry-run")
    assert printed(output, table) == MAINTAINED
    assert re.search(r"orphans .* 26 B to free\n.*compact .* 4\.\d KiB to rewrite", output)
    assert stored(lake.warehouse) == before


@pytest.mark.parametrize("only", ["expire", "orphans", "compact,expire", "position_deletes,manifests,statistics"])
def test_maintain_keeps_to_the_table_and_the_kinds_that_it_is_given(lake, tmp_path, only):
    table, other = neglected(lake, "loop.t"), neglected(lake, "loop.other")
    write_config(tmp_path, lake.config())
    maintain(tmp_path, "loop.t", "--only", only)
    assert (done_to(table), done_to(other)) == (set(only.split(",")) & {"expire", "orphans", "compact"}, set())


def test_beside_a_server_maintain_has_the_work_done_there(lake, looping, tmp_path):
    table = neglected(lake, "loop.t")
    with looping(policy(check_every="1h")) as (server, client):
        assert printed(maintain(tmp_path, "--dry-run"), table) == MAINTAINED
        assert done_to(table) == set()
        assert printed(maintain(tmp_path, "lake.loop.t"), table) == MAINTAINED
        assert done_to(table) == {"expire", "orphans", "compact"}
        assert [each["requested_by"][:6] for each in operations(client, "lake.loop.t")] == ["local:"] * 4
        wait_for("the server to count them", lambda: server.metric("icepilot_operations_total") == 4)


def test_maintain_fails_if_one_operation_does_and_does_the_others(lake, tmp_path):
    broken, sound = fragmented(lake, "loop.broken"), fragmented(lake, "loop.sound")
    broken.files()[0].path.unlink()
    write_config(tmp_path, lake.config())
    result = run(tmp_path, "maintain")
    assert result.returncode == 1
    assert re.search(r"loop\.broken.*failed|failed.*loop\.broken", result.stdout + result.stderr)
    assert (len(broken.files()), len(sound.files())) == (5, 1)


@pytest.mark.parametrize(
    ("arguments", "status", "named"),
    [
        (["loop.absent"], 6, "loop.absent"),
        (["nowhere.loop.t"], 1, "nowhere"),
        (["--only", "compact,vacuum"], 2, "vacuum"),
        (["--only", "rollback"], 2, "rollback"),
    ],
)
def test_maintain_refuses_bad_names(lake, tmp_path, arguments, status, named):
    table = neglected(lake, "loop.t")
    write_config(tmp_path, lake.config())
    result = run(tmp_path, "maintain", *arguments)
    assert (result.returncode, named in result.stderr) == (status, True), result.stderr
    assert done_to(table) == set()


POLICY = '[[policies]]\ntables = "lake.*"\n'


@pytest.mark.parametrize(
    ("section", "setting", "cause"),
    [
        (POLICY, 'autonomy = { retention = "always" }', "always"),
        (POLICY, 'keep_snapshots = "long"', "duration|long"),
        (POLICY, 'orphan_age = "23h"', "1d|a day"),
        (POLICY, 'orphan_every = "often"', "duration|often"),
        (POLICY, 'window = "22:00"', "window|HH:MM"),
        (POLICY, 'window = "22:00-25:00"', "window|HH:MM"),
        (POLICY, 'window = "22:60-23:00"', "window|HH:MM"),
        (POLICY, 'daily_rewrite = "plenty"', "size|plenty"),
        (POLICY, 'replace_sort_order = "yes"', "bool|true"),
        (POLICY, "erase_deletes = 1", "bool|true"),
        ("[maintenance]\n", 'remote = "absent"', "absent"),
        ('[engines.local]\ntype = "datafusion"\n[maintenance]\n', 'remote = "local"', "(?i)trino"),
        ("[maintenance]\n", 'remote_over = "large"', "size|large"),
    ],
    ids=lambda text: text.strip().splitlines()[0],
)
def test_check_names_the_line_of_a_bad_setting(tmp_path, section, setting, cause):
    (tmp_path / "icepilot.toml").write_text(section + setting)
    result = run(tmp_path, "check")
    _, is_placed, message = result.stderr.partition(f"icepilot.toml:{len(section.splitlines()) + 1}: ")
    assert (result.returncode, bool(is_placed)) == (3, True), result.stderr
    assert re.search(cause, message)


def test_check_takes_every_setting_without_a_warning(tmp_path):
    retention = {"keep_snapshots": "12h", "orphan_age": "1d", "orphan_every": "6h"}
    layout = {"window": "22:00-06:00", "daily_rewrite": "200GiB", "replace_sort_order": True, "erase_deletes": True}
    remote = '[engines.far]\ntype = "spark"\nurl = "sc://127.0.0.1:15002"\n[maintenance]\nremote = "far"\n'
    write_config(tmp_path, remote + 'remote_over = "1TiB"\n' + policy("lake.*", ACT, ASK, **retention, **layout))
    result = run(tmp_path, "check")
    assert (result.returncode, result.stderr) == (0, "")
