"""After `kill -9` in ingest, a replay or an undo, each acknowledged record is in the table or the quarantine, once."""

import json
import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
import requests

from .drifting import RENAMED, UNKNOWN_CURRENCY, Feed, same
from .harness.gate import Gate, gate_config, invoice_contract
from .harness.lake import Lake
from .harness.replicas import Replica
from .harness.wait import wait_for

RATE, SENDERS, REQUEST = 200, 2, 10
# A seed, and how many kills each phase gets.
RUNS = [(1, 2), *(pytest.param(seed, 6, marks=pytest.mark.full) for seed in range(2, 6))]


@dataclass
class Crashes:
    replica: Replica
    feed: Feed
    chance: random.Random
    batches: dict = field(default_factory=dict)
    """Those that were acknowledged, by their change."""
    numbering: threading.Lock = field(default_factory=threading.Lock)

    def kill(self, changes, after, within):
        """While records with each of `changes` are being sent, and up to `within` seconds after `after` returns."""
        with ThreadPoolExecutor(SENDERS) as pool:
            senders = [pool.submit(self.send, changes) for _ in range(SENDERS)]
            try:
                after()
                time.sleep(self.chance.uniform(0, within))
            finally:
                self.replica.kill()
        unanswered = [sender.result() for sender in senders]
        self.assert_each_is_kept_once()
        self.replica.start()
        self.feed.gate = Gate(self.replica.server)
        for request in unanswered:
            self.deliver(request)

    def send(self, changes):
        """Returns the request that got no answer."""
        while True:
            with self.numbering:
                request = {change: self.feed.batch(change, count=REQUEST) for change in changes}
            try:
                self.deliver(request)
            except requests.RequestException:
                return request

    def deliver(self, request):
        assert sum(self.feed.post(*request.values()).values()) == REQUEST * len(request)
        for change, batch in request.items():
            self.of(change).append(batch)

    def of(self, change):
        return self.batches.setdefault(change, [])

    def assert_each_is_kept_once(self):
        kept = Counter(it["invoice_id"] for it in [*self.feed.rows(), *map(json.loads, self.feed.held())])
        assert [key for key, times in kept.items() if times > 1] == []
        batches = [self.feed.history, self.feed.drifted, *(it for all in self.batches.values() for it in all)]
        assert [row["invoice_id"] for batch in batches for row in batch.rows if row["invoice_id"] not in kept] == []

    def incident(self, *statuses):
        with self.replica.server.client() as client:
            return self.feed.incident(client, *statuses)

    def ask(self, sql):
        with self.replica.server.client() as client:
            return client.rows(sql)


@contextmanager
def crashing(folder, seed, drift, count):
    lake, feed = Lake(folder), Feed(invoice_contract(service_levels={}), drift, count=count)
    config = f"[ingest]\nreplay_rate = {RATE}\n"
    replica = Replica(folder, gate_config(folder, lake, feed.contract, autonomy="autonomous", config=config))
    with replica.life:
        replica.start()
        yield Crashes(replica, feed.start(Gate(replica.server), lake), random.Random(seed))


@pytest.mark.parametrize(("seed", "kills"), RUNS)
def test_no_kill_during_ingest_loses_or_repeats_a_record(tmp_path, seed, kills):
    def some_are_acknowledged():
        before = len(crashes.of(same))
        wait_for("an answer", lambda: len(crashes.of(same)) > before)

    with crashing(tmp_path, seed, UNKNOWN_CURRENCY, REQUEST) as crashes:
        for _ in range(kills):
            crashes.kill([same, UNKNOWN_CURRENCY], some_are_acknowledged, within=0.3)
        crashes.feed.assert_holds(*crashes.of(same), held=[crashes.feed.drifted, *crashes.of(UNKNOWN_CURRENCY)])


@pytest.mark.parametrize(("seed", "kills"), RUNS)
def test_no_kill_during_a_replay_or_an_undo_loses_or_repeats_a_record(tmp_path, seed, kills):
    def some_are_replayed():
        wait_for("the replay", lambda: feed.counted("replayed") or not feed.held())

    with crashing(tmp_path, seed, RENAMED, count=RATE * (2 * kills + 1)) as crashes:
        feed, changes = crashes.feed, [same, RENAMED]
        wait_for("the replay to begin", lambda: feed.counted("replayed"))
        for number in range(kills):
            crashes.kill(changes, some_are_replayed, within=0.5)
            assert number or feed.held(), "the first kill came after the replay"
        incident = crashes.incident("resolved", "escalated")
        assert incident["status"] == "resolved"
        feed.assert_holds(feed.drifted, *crashes.of(same), *crashes.of(RENAMED))

        # The server takes the order up within a second, or as soon as it has started again.
        crashes.kill(changes, lambda: crashes.ask(f"CALL system.undo_fix({incident['id']})"), within=1)
        for _ in range(kills - 1):
            crashes.kill(changes, lambda: None, within=0.5)
        crashes.incident("escalated")
        feed.assert_holds(*crashes.of(same), held=[feed.drifted, *crashes.of(RENAMED)])
        assert feed.read("_repaired") == []
        assert crashes.ask("SELECT incident_id, status FROM icepilot.patches") == [(incident["id"], "undone")]
