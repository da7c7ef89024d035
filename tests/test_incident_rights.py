"""Who may propose and apply a fix: nobody gets around the approval that it waits for."""

import random
from contextlib import ExitStack

import pytest

from .harness.lake import Lake
from .harness.pipeline import Pipeline, incidents, wait_for_incident
from .harness.server import Login, serve
from .harness.wait import wait_for

CONFIG = """
[roles]
writer.grants = [{ tables = "lake.*", allow = ["all"] }]
reader.grants = [{ tables = "lake.*", allow = ["select"] }]
approver.approver = true
[users]
anyone = { password = "anything", admin = true }
writer = { password = "secret", roles = ["writer"] }
reader = { password = "secret", roles = ["reader"] }
boss = { password = "secret", roles = ["writer", "approver"] }
[incidents]
breaker_tables = 100
[[policies]]
tables = "lake.*"
check_every = "300ms"
[[policies]]
tables = "lake.gated.*"
autonomy = { quality = "act_with_approval" }
"""


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("lake"))


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("rights"), lake.config() + CONFIG) as server:
        yield server


@pytest.fixture
def login(server):
    with ExitStack() as stack:
        yield lambda user: stack.enter_context(server.client(login=Login(user, "secret")))


def spoiled(lake, name):
    pipeline = Pipeline(lake, name, random.Random(name)).start()
    pipeline.load(nulls=1, is_bad=True)
    return pipeline


def apply(incident):
    return f"CALL system.apply_fix({incident['id']})"


def propose(incident, fix):
    return f"CALL system.propose_fix({incident['id']}, '{fix}')"


def deny(client, pipeline):
    approval = wait_for("the approval", lambda: incidents(client, pipeline.full_name)[0]["approval_id"])
    client.rows(f"CALL system.deny({approval})")
    wait_for_incident(client, pipeline.full_name, "escalated")


def assert_repaired(client, pipeline):
    wait_for_incident(client, pipeline.full_name, "resolved")
    assert pipeline.ids() == sorted(pipeline.good)


def test_a_suggested_fix_takes_only_the_rights_to_do_it_by_hand(lake, client, login):
    pipeline = spoiled(lake, "shop.suggested")
    incident = wait_for_incident(client, pipeline.full_name, "suggested")
    login("reader").refusal(apply(incident), "42501")
    login("writer").rows(apply(incident))
    assert_repaired(client, pipeline)


def test_a_gated_fix_takes_an_approver_before_during_and_after_its_approval(lake, client, login):
    writer, pipeline = login("writer"), spoiled(lake, "gated.denied")
    # It stays `detected` for a second, before anybody is asked.
    [incident] = wait_for("the incident", lambda: incidents(client, pipeline.full_name))
    writer.refusal(apply(incident), "42501")
    wait_for_incident(client, pipeline.full_name, "awaiting_approval")
    writer.refusal(apply(incident), "42501")
    deny(client, pipeline)
    writer.refusal(apply(incident), "42501")
    login("boss").rows(apply(incident))
    assert_repaired(client, pipeline)


def test_a_proposal_is_applied_only_by_an_approver_who_did_not_make_it(lake, client, login):
    boss, writer, pipeline = login("boss"), login("writer"), spoiled(lake, "shop.proposed")
    incident = wait_for_incident(client, pipeline.full_name, "suggested")
    boss.rows(propose(incident, "rollback"))
    boss.refusal(apply(incident), "42501")
    deny(client, pipeline)
    for user in (boss, writer):
        user.refusal(apply(incident), "42501")
    client.rows(apply(incident))
    assert_repaired(client, pipeline)


def test_replacing_a_fix_that_is_not_ones_own_takes_the_right_to_maintain(lake, client, login):
    pipeline = spoiled(lake, "shop.replaced")
    incident = wait_for_incident(client, pipeline.full_name, "suggested")
    for user, fix, is_taken in [
        ("reader", "maintain", False),
        ("reader", "rollback", True),
        ("reader", "maintain", True),
        ("writer", "rollback", True),
        ("reader", "maintain", False),
    ]:
        if is_taken:
            login(user).rows(propose(incident, fix))
            wait_for("its approval", lambda: incidents(client, pipeline.full_name)[0]["approval_id"])
        else:
            login(user).refusal(propose(incident, fix), "42501")
    assert incidents(client, pipeline.full_name)[0]["fix"] == "rollback"
