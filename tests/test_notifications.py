"""Each receiver hears of an incident in its own format, in order, however often that takes."""

import hashlib
import hmac
import random

import pytest

from .harness.lake import Lake
from .harness.pipeline import Pipeline, received, receiver, wait_for_incident
from .harness.process import run
from .harness.relay import HANG_UP, Response
from .harness.server import serve, write_config
from .harness.wait import wait_for

POLICY = '[[policies]]\ntables = "lake.*"\ncheck_every = "200ms"\n'


def notification(kind, hook, more=""):
    return f'[[notifications]]\ntype = "{kind}"\nurl = "{hook.url}/hook-token"\n{more}\n'


def spoil(lake, name):
    pipeline = Pipeline(lake, name, random.Random(1)).start()
    pipeline.load(nulls=1, is_bad=True)
    return pipeline.full_name


def test_each_format_is_sent_until_it_is_taken(tmp_path):
    lake = Lake(tmp_path)
    table = spoil(lake, "shop.<!channel>")
    with (
        receiver(Response(500), HANG_UP) as generic,
        receiver(Response(429, headers={"retry-after": "1"})) as slack,
        receiver() as pager,
        receiver() as other,
    ):
        config = POLICY + '[incidents]\nwebhook_secret = "shared"\n' + notification("generic", generic)
        config += notification("slack", slack) + notification("pagerduty", pager, 'routing_key = "R0UT1NG"')
        config += notification("generic", other, 'tables = "lake.other.*"')
        with serve(tmp_path, lake.config() + config) as server, server.client() as client:
            incident = wait_for_incident(client, table, "suggested")
            client.rows(f"CALL system.apply_fix({incident['id']})")
            wait_for(
                "all",
                lambda: [sum(status == 202 for _, status in it.seen) for it in (generic, slack, pager)] == [3, 3, 2],
            )
    assert [it["event"] for it in received(generic)] == [
        "incident.suggested",
        "incident.repairing",
        "incident.resolved",
    ]
    for request, _ in generic.seen:
        signature = hmac.new(b"shared", request.body, hashlib.sha256).hexdigest()
        assert request.headers["x-icepilot-signature"] == f"sha256={signature}"
    assert received(slack)[0]["text"].startswith("Incident 1 on lake.shop.&lt;!channel&gt; is suggested")
    trigger, resolve = received(pager)
    assert (trigger["event_action"], resolve["event_action"]) == ("trigger", "resolve")
    assert (trigger["routing_key"], trigger["dedup_key"]) == ("R0UT1NG", resolve["dedup_key"])
    assert (trigger["payload"]["source"], trigger["payload"]["severity"]) == (table, "warning")
    assert other.seen == []
    assert not any(secret in server.process.output() for secret in ("hook-token", "R0UT1NG", "shared"))


def test_a_restart_loses_none_and_a_refused_one_holds_up_no_other(tmp_path):
    lake = Lake(tmp_path)
    tables = [spoil(lake, f"shop.t{number}") for number in range(2)]
    with receiver(Response(400)) as hook:
        config = lake.config() + POLICY + notification("generic", hook)
        hook.layers.append(lambda request, upstream: Response(503))
        with serve(tmp_path, config) as server, server.client() as client:
            second = max(wait_for_incident(client, table)["id"] for table in tables)
        hook.layers.clear()
        with serve(tmp_path, config):
            assert [it["incident"]["id"] for it in wait_for("the second", lambda: received(hook))] == [second]


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ('[[notifications]]\ntype = "slack"', "needs a `url`"),
        ('[[notifications]]\ntype = "pagerduty"', "needs a `routing_key`"),
        ('[[notifications]]\ntype = "slack"\nurl = "http://example.com/x"', "must be an https URL"),
        ('[[policies]]\ntables = "lake.*"\nrerun = "ftp://x"', "`rerun` must be an https URL"),
        ('[[policies]]\ntables = "lake.*"\nverifiers = { v = "DELETE FROM {table}" }', "it must be one query"),
        ('[[policies]]\ntables = "lake.*"\nverifiers = { v = "SELECT (" }', 'verifier "v" can\'t be run'),
    ],
)
def test_bad_settings_are_named(tmp_path, config, problem):
    write_config(tmp_path, config)
    assert problem in run(tmp_path, "check").stderr
