"""What `icepilot audit verify` makes of a chain that was tampered with."""

import codecs
import hashlib
import hmac
import random
import shutil
import sqlite3
from contextlib import closing

import pytest

from .harness.process import run
from .harness.server import serve, write_config


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """The folder of a server that has stopped."""
    folder = tmp_path_factory.mktemp("chain")
    with serve(folder) as server, server.client() as client:
        client.rows("CREATE SCHEMA chain")
        for number in range(12):
            client.rows(f"CREATE TABLE chain.t{number} (id int)")
    return folder


class Chain:
    """A copy to tamper with."""

    def __init__(self, original, folder):
        self.folder = folder
        shutil.copytree(original / "icepilot-data", folder / "icepilot-data", ignore=shutil.ignore_patterns("chain*"))
        write_config(folder, "")
        [(self.length,)] = self.execute("SELECT count(*) FROM audit")

    def execute(self, sql, *parameters):
        with closing(sqlite3.connect(self.folder / "icepilot-data/store.db", isolation_level=None)) as database:
            return database.execute(sql, parameters).fetchall()

    def swap(self, one, other):
        for old, new in [(one, -1), (other, one), (-1, other)]:
            self.execute("UPDATE audit SET id = ? WHERE id = ?", new, old)

    def reseal(self, key):
        """Every record, as the server would."""
        previous = ""
        for id, *fields in self.execute("SELECT id, at, kind, user_name, table_name, detail, sql FROM audit"):
            parts = [None if part is None else str(part).encode() for part in ["record", previous, *fields]]
            message = b"".join(b"\xff" * 8 if it is None else len(it).to_bytes(8, "big") + it for it in parts)
            seal = hmac.new(key, message, hashlib.sha256).hexdigest()
            self.execute("UPDATE audit SET previous = ?, seal = ? WHERE id = ?", previous, seal, id)
            previous = seal

    def checkpoint(self):
        return run(self.folder, "audit", "checkpoint").stdout

    def verify(self, checkpoints=None):
        """Returns what it says, which is that the chain is whole only if it succeeds."""
        if checkpoints is not None:
            (self.folder / "saved").write_bytes(checkpoints.encode() if isinstance(checkpoints, str) else checkpoints)
        outcome = run(self.folder, "audit", "verify", *([] if checkpoints is None else ["--checkpoint", "saved"]))
        status = 0 if "is whole" in outcome.stdout else 7 if "is broken" in outcome.stderr else 1
        assert outcome.returncode == status, outcome
        return outcome.stdout + outcome.stderr


@pytest.fixture
def chain(original, tmp_path):
    return Chain(original, tmp_path)


def test_an_untouched_chain_is_whole(chain):
    assert f"is whole: {chain.length} records; a cut tail shows only with --checkpoint" in chain.verify()


ALTERATIONS = [
    "at = at + 1",
    "at = 'noon'",
    "kind = 'gap'",
    "user_name = coalesce(user_name || ' ', '')",
    "table_name = iif(table_name IS NULL, '', NULL)",
    "detail = detail || 'x'",
    "detail = x'ff'",
    "sql = coalesce(substr(sql, 2), 'x')",
    "detail = detail || coalesce(substr(sql, 1, 1), 'x'), sql = substr(sql, 2)",
    "previous = seal",
    "seal = upper(seal)",
]


@pytest.mark.parametrize("alteration", ALTERATIONS)
def test_an_altered_record_is_named(chain, alteration):
    chain.execute(f"UPDATE audit SET {alteration} WHERE id = 9")
    assert "record 9 was altered" in chain.verify()


@pytest.mark.parametrize("seed", range(24))
def test_the_first_of_random_edits_is_named(chain, seed):
    chance, checkpoint, findings = random.Random(seed), chain.checkpoint(), {}
    untouched = chance.sample(range(1, chain.length + 1), chain.length)
    for _ in range(chance.randint(1, 3)):
        id, edit = untouched.pop(), chance.choice(["altered", "removed", "reordered"])
        if edit == "altered":
            chain.execute(f"UPDATE audit SET {chance.choice(ALTERATIONS)} WHERE id = ?", id)
        elif edit == "removed":
            chain.execute("DELETE FROM audit WHERE id = ?", id)
        else:
            id, other = sorted([id, untouched.pop()])
            chain.swap(id, other)
            edit += f": it is now at {other}"
        findings[id] = f"record {id} was {edit}"
    assert findings[min(findings)] in chain.verify(checkpoint), findings


def test_a_gap_that_is_closed_still_shows(chain):
    chain.execute("DELETE FROM audit WHERE id = 5")
    chain.execute("UPDATE audit SET id = id - 1 WHERE id > 5")
    assert "record 5 was removed" in chain.verify()


def test_only_the_key_can_seal_a_chain_again(chain):
    checkpoint, key = chain.checkpoint(), chain.folder / "icepilot-data/audit.key"
    assert key.stat().st_mode & 0o077 == 0
    assert key.read_bytes() not in (chain.folder / "icepilot-data/store.db").read_bytes()
    chain.execute("UPDATE audit SET user_name = 'someone else' WHERE id = 9")
    chain.reseal(b"a guess")
    assert "record 1 was altered, or the audit key is not the one" in chain.verify()
    assert chain.checkpoint() == ""
    chain.reseal(key.read_bytes())
    assert "is whole" in chain.verify()
    assert "not that of the checkpoint" in chain.verify(checkpoint)


def test_a_cut_tail_shows_against_a_checkpoint(chain):
    checkpoint, end = chain.checkpoint(), chain.length
    assert f"with the checkpoint at {end}" in chain.verify(checkpoint)
    chain.execute("DELETE FROM audit WHERE id >= ?", end - 1)
    assert "is whole" in chain.verify()
    earlier = chain.checkpoint()
    assert f"record {end - 1} was removed, as the tail was cut" in chain.verify(earlier + checkpoint)

    (chain.folder / "rows.csv").write_text("id\n1\n")
    for name in ("new.a", "new.b", "new.c"):
        assert run(chain.folder, "import", name, "rows.csv").returncode == 0
    assert f"is whole: {end + 1} records" in chain.verify(earlier)
    assert f"record {end} is not that of the checkpoint" in chain.verify(checkpoint + earlier)
    chain.execute("DELETE FROM audit")
    assert "record 1 was removed" in chain.verify(earlier)


def test_checkpoints_are_read_as_people_save_them(chain):
    line = chain.checkpoint().strip()
    for saved in [
        line.encode(),
        f"{line}\r\n{line}\r\n".encode(),
        f"{line}\r{line}\r".encode(),
        f"\n  {line} \t\n\n".encode(),
        f"{line}\n".encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + f"{line}\r\n".encode("utf-16-le"),
        codecs.BOM_UTF16_BE + f"{line}\r\n".encode("utf-16-be"),
    ]:
        assert f"with the checkpoint at {chain.length}" in chain.verify(saved), saved


def test_a_bad_checkpoint_file_is_an_error(chain):
    line = chain.checkpoint()
    for saved, cause in [
        ("", "holds no checkpoint"),
        ("\r\n \n", "holds no checkpoint"),
        (line[:-3], "line 1: it is not a line"),
        (f"{line}\nthe audit chain is broken\n", "line 3: it is not a line"),
        (line.replace(f" {chain.length} ", " -1 "), "line 1"),
        (line.replace(f" {chain.length} ", f" {10**30} "), "line 1"),
        (bytes(range(128, 256)), "could not use saved"),
    ]:
        assert cause in chain.verify(saved), saved
    assert "could not use missing" in run(chain.folder, "audit", "verify", "--checkpoint", "missing").stderr


def test_a_missing_key_or_store_does_not_pass_for_a_whole_chain(chain):
    for name, cause in [("audit.key", "audit.key is missing"), ("store.db", "there is no store")]:
        (chain.folder / "icepilot-data" / name).unlink()
        assert cause in chain.verify()
        assert not (chain.folder / "icepilot-data" / name).exists()
