"""Logging in to the admin API, the console's cookie, keys, and who may see and do what."""

import datetime as dt
import random

import pyarrow as pa
import pytest
import requests

from .harness.api import Api
from .harness.clients import tagged
from .harness.issuer import run_issuer
from .harness.lake import Lake
from .harness.pending import ENDLESS, Pending
from .harness.pipeline import Pipeline
from .harness.server import Login, serve
from .harness.wait import wait_for
from .test_api import ROUTES, incident_on, running

CONFIG = """
[groups]
masked.guards.mask = { "lake.hr.pay.note" = "null" }
filtered.guards.row_filter = { "lake.hr.pay" = "id < 10" }
careful.guards.approval = [{ on = ["delete"] }]
readers.guards.read_only = true

[roles]
public.grants = [{ tables = "lake.demo.*", allow = ["select"] }]
approver.approver = true

[users]
root = { password = "secret", admin = true }
masked = { password = "secret", admin = true, group = "masked" }
filtered = { password = "secret", admin = true, group = "filtered" }
fenced = { password = "secret", admin = true, roles = ["public"] }
ana = { password = "secret", group = "careful" }
bo = { password = "secret", roles = ["public"] }
meg = { password = "secret", roles = ["approver"] }
rita = { password = "secret", group = "readers" }

[[policies]]
tables = "lake.hr.*"
check_every = "300ms"
"""
RESTRICTED_ADMINS = ("masked", "filtered", "fenced")
# Bodies that would do, so that only the caller is wrong.
BODIES = {
    "/config/versions": {"changes": {"groups.new": {}}},
    "/config/replay": {"changes": {"groups.new": {}}},
    "/keys": {"user_name": "root"},
}
SELECT = {"sql": "SELECT 1"}


def login(user):
    return Login(user, "secret")


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("lake"))
    lake.write("demo.nums", pa.table({"n": range(500)}))
    Pipeline(lake, "hr.pay", random.Random(1)).start()
    return lake


@pytest.fixture(scope="module")
def issuer():
    with run_issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def server(lake, issuer, tmp_path_factory):
    oidc = issuer.config() + 'members = [{ claim = "*", group = "readers" }]\n'
    with serve(tmp_path_factory.mktemp("sessions"), lake.config() + CONFIG + oidc) as server:
        yield server


@pytest.fixture(scope="module")
def root(server):
    return Api(server, login("root"))


@pytest.fixture(scope="module")
def incident(server, lake, root):
    """On `hr.pay`. Beside it there is something in every listing that not everyone may see."""
    Pipeline(lake, "hr.pay", random.Random(2), next_id=10_000).load(nulls=1)
    incident = incident_on(root, "lake.hr.pay", "suggested")
    Api(server, login("ana")).refusal(409, "POST", "/sql", {"sql": "DELETE FROM hr.pay"})
    sql, tag = tagged("SELECT count(*) FROM hr.pay WHERE note = 'confidential' AND amount > 5")
    root.rows(sql)
    root.recorded(tag)
    return incident


def routes(*rights):
    return [route.split() for route, right in ROUTES.items() if right in rights]


def assert_forbidden(api, *rights):
    for method, path in routes(*rights):
        assert api.refusal(403, method, path, BODIES.get(path, {}) if method == "POST" else None).startswith("42501")


def test_every_route_takes_a_login(server):
    nobody = Api(server)
    for method, path in routes("login", "read", "write"):
        nobody.refusal(401, method, path)
    # A browser would answer a Basic challenge with a prompt of its own.
    assert "Basic" not in nobody.send("GET", "/session").headers.get("WWW-Authenticate", "")


def test_a_wrong_name_gets_what_a_wrong_password_does(server):
    answers = [Api(server).send("POST", "/session", {"user": user, "password": "wrong"}) for user in ("meg", "mog")]
    assert [(answer.status_code, "Set-Cookie" in answer.headers) for answer in answers] == [(401, False)] * 2
    assert answers[0].text.replace("meg", "mog") == answers[1].text


def test_a_session_tells_what_its_user_may_do(server, root, issuer):
    reader = root.new_key("root", "policies:read").password
    for given, expected in [
        (login("root"), ["root", "default", True, True, True]),
        (login("ana"), ["ana", "careful", False, False, False]),
        (login("meg"), ["meg", "default", False, False, True]),
        (Login("root", reader), ["root", "default", True, False, False]),
        (Login("token", reader), ["root", "default", True, False, False]),
        (Login("token", issuer.token()), ["olga", "readers", False, False, False]),
    ]:
        for api in (Api(server, given), root.browser(given)):
            session = api.get("/session")
            assert [session[it] for it in ("user", "group", "is_admin", "may_configure", "may_approve")] == expected
            assert (session["is_open"], session["csrf_token"]) == (False, api.headers.get("X-CSRF-Token"))


def test_the_cookie_is_kept_from_scripts_and_other_sites(server):
    response = Api(server).send("POST", "/session", {"user": "ana", "password": "secret"})
    cookie, *attributes = response.headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict", "Max-Age=43200"} <= set(attributes)
    assert "no-store" in response.headers["Cache-Control"]
    value = cookie.partition("=")[2]
    assert response.json()["csrf_token"] not in (value, None)
    assert value not in server.process.output()
    Api(server, headers={"Cookie": cookie[:-8]}).refusal(401, "GET", "/session")
    assert Api(server, headers={"Cookie": f"theme=dark; {cookie}; a=b"}).get("/session")["user"] == "ana"


def test_with_the_cookie_a_change_takes_that_sessions_token(server, root):
    browser, other = root.browser(login("root")), root.browser(login("root"))
    for token in (None, "", other.headers["X-CSRF-Token"]):
        forged = Api(server, headers=browser.headers | {"X-CSRF-Token": token})
        for method, path in [*routes("login", "read", "write"), ("DELETE", "/session")]:
            if method != "GET":
                assert "CSRF" in forged.refusal(403, method, path, BODIES.get(path, SELECT)), path
    assert forged.items("/engines")


def test_with_the_cookie_a_body_must_be_json_and_so_must_a_login(root):
    browser, credentials = root.browser(login("root")), {"user": "root", "password": "secret"}
    for headers in ({"Content-Type": "text/plain"}, {"Sec-Fetch-Site": "cross-site"}):
        Api(root.server).refusal(403, "POST", "/session", credentials, headers=headers)
    as_form = {"data": b'{"sql": "SELECT 1"}', "headers": {"Content-Type": "text/plain"}}
    assert root.call("POST", "/sql", **as_form)["rows"] == browser.post("/sql", SELECT)["rows"] == [[1]]
    assert browser.send("POST", "/sql", **as_form).status_code in (400, 403)


def test_the_cookie_opens_only_the_api(root):
    headers = root.browser(login("root")).headers
    assert requests.get(f"{root.url}/iceberg/v1/namespaces", headers=headers, timeout=60).status_code == 401
    assert requests.post(f"{root.url}/mcp", json={}, headers=headers, timeout=60).status_code == 401


def test_logging_out_ends_that_session_alone(root):
    browser, other = root.browser(login("ana")), root.browser(login("ana"))
    response = browser.send("DELETE", "/session")
    assert (response.status_code, "Max-Age=0" in response.headers["Set-Cookie"]) == (204, True)
    browser.refusal(401, "GET", "/session")
    browser.refusal(401, "POST", "/sql", SELECT)
    assert other.rows("SELECT current_user") == [["ana"]]


def test_without_users_there_is_no_login_and_no_way_in_for_web_pages(tmp_path):
    with serve(tmp_path) as server:
        api = Api(server)
        session = api.get("/session")
        assert (session["is_open"], session["is_admin"], session["may_configure"]) == (True, True, True)
        assert api.change({"groups.new": {}})["version"] == 1
        for headers in ({"Origin": "http://example.com"}, {"Host": "example.com"}):
            assert requests.post(f"{api.url}/api/v1/sql", json=SELECT, headers=headers, timeout=60).status_code == 403


def test_a_key_is_shown_once_and_ends_with_its_sessions(root):
    key = root.post("/keys", {"user_name": "bo", "label": "nightly"}, 201)
    secret = key.pop("secret")
    assert (key["scopes"], key["status"], key["label"]) == (["tables:read"], "active", "nightly")
    assert (dt.date.fromisoformat(key["expires_at"][:10]) - dt.date.fromisoformat(key["created_at"][:10])).days == 90
    assert key in root.items("/keys")
    assert secret[21:] not in str(root.get("/keys")) + str(root.get("/audit")) + root.server.process.output()
    holders = [root.bearing(secret), root.browser(Login("bo", secret))]
    assert [api.rows("SELECT current_user") for api in holders] == [[["bo"]]] * 2
    assert root.post(f"/keys/{key['id']}/revoke")["status"] == "revoked"
    wait_for("its end", lambda: all(api.send("GET", "/session").status_code == 401 for api in holders))
    assert len([it for it in root.items("/audit", kind="key", user="root") if key["id"] in it["detail"]]) == 2
    assert root.post("/keys", {"user_name": "bo", "expires": "never"}, 201)["expires_at"] is None
    assert "nobody" in root.refusal(400, "POST", "/keys", {"user_name": "nobody"})
    root.refusal(404, "POST", "/keys/ipk_0000000000000000/revoke")


def test_a_key_gives_no_scope_that_it_lacks(root):
    narrow = root.bearing(root.new_key("root", "policies:write", "tables:read").password)
    narrow.new_key("root", "tables:read")
    assert "tables:delete" in narrow.refusal(403, "POST", "/keys", {"user_name": "root", "scopes": ["tables:delete"]})


@pytest.mark.parametrize("user", ["ana", "meg"])
def test_only_admins_administer_whatever_a_keys_scopes(server, root, user):
    assert_forbidden(Api(server, login(user)), "read", "write")
    assert_forbidden(Api(server, root.new_key(user, "policies:read", "policies:write")), "read", "write")
    wait_for("a record of the refusals", lambda: root.items("/audit", kind="refusal", user=user))


def test_an_admins_key_is_held_to_its_scopes(server, root, incident):
    tables = Api(server, root.new_key("root", "tables:read"))
    assert_forbidden(tables, "read", "write")
    assert {query["user_name"] for query in tables.items("/queries")} == {"root"}
    tables.refusal(403, "POST", "/sql", {"sql": "DELETE FROM demo.nums"})
    tables.refusal(403, "POST", "/tables/lake.demo.nums/maintenance", {"dry_run": False})
    tables.refusal(403, "POST", f"/incidents/{incident['id']}/dismiss")

    policies = Api(server, root.new_key("root", "policies:read"))
    assert_forbidden(policies, "write")
    for method, path in routes("read"):
        policies.call(method, path, {} if method == "POST" else None)
    assert policies.items("/tables") == policies.items("/incidents") == []
    policies.refusal(403, "POST", "/approvals/1/approve")
    assert root.get("/config")["version"] == 0


@pytest.mark.parametrize("user", ["root", *RESTRICTED_ADMINS, "ana", "bo", "meg"])
def test_listings_show_what_the_system_tables_do(server, incident, user):
    api = Api(server, login(user))
    with server.client(login=login(user)) as client:
        for path, table, columns in [
            ("/tables", "tables", ["name", "rows", "bytes", "sort_order", "partition_skew", "sort_drift"]),
            ("/incidents?all=true", "incidents", ["id", "summary"]),
            ("/approvals", "approvals", ["id", "sql", "effect", "plan"]),
            ("/queries?limit=1000", "queries", ["id", "user_name", "sql", "error"]),
            ("/audit?limit=1000", "audit", ["id", "user_name", "table_name", "detail", "sql"]),
            ("/engines", "engines", ["name", "last_error"]),
        ]:
            # Both logs grow meanwhile.
            lookup = f"SELECT {', '.join(f't.{column}' for column in columns)} FROM icepilot.{table} t"
            before = set(client.rows(lookup))
            listed = {tuple(item[column] for column in columns) for item in api.items(path)}
            assert before <= listed <= set(client.rows(lookup)), path
        insights = [(table["name"], it["finding"]) for table in api.items("/tables") for it in table["insights"]]
        assert sorted(insights) == sorted(client.rows("SELECT table_name, finding FROM icepilot.insights"))
    assert "confidential" not in str(api.get("/queries"))
    assert api.items("/queries", search="confidential") == []


@pytest.mark.parametrize("user", ["filtered", "fenced", "bo"])
def test_a_table_that_is_partly_hidden_has_no_page_and_no_maintenance(server, incident, user):
    api = Api(server, login(user))
    api.refusal(403, "GET", "/tables/lake.hr.pay")
    for dry_run in (True, False):
        api.refusal(403, "POST", "/tables/lake.hr.pay/maintenance", {"dry_run": dry_run})
    api.refusal(404, "GET", f"/incidents/{incident['id']}")
    for verb in ("apply", "undo", "dismiss"):
        api.refusal(404, "POST", f"/incidents/{incident['id']}/{verb}")
    assert api.get("/tables/lake.demo.nums")["table"]["rows"] == 500
    if user in RESTRICTED_ADMINS:
        assert api.get("/overview")["open_incidents"] == 0


def test_replay_shows_a_key_only_the_statements_that_it_may_read(server, root, incident):
    writer = Api(server, root.new_key("root", "policies:write"))
    assert "ana" in {it["user_name"] for it in root.post("/config/replay", BODIES["/config/replay"])["queries"]}
    response = writer.send("POST", "/config/replay", BODIES["/config/replay"])
    assert response.status_code == 403 or {it["user_name"] for it in response.json()["queries"]} <= {"root"}


def test_a_masked_column_is_not_pictured_and_its_table_is_not_maintained(server, root, incident):
    def pictured(api):
        return {it["column"] for it in api.get("/tables/lake.hr.pay")["overlap"]}

    masked = Api(server, login("masked"))
    masked.refusal(403, "POST", "/tables/lake.hr.pay/maintenance", {"dry_run": True})
    masked.refusal(403, "POST", "/sql", {"sql": 'SELECT * FROM hr."pay$files"'})
    assert (pictured(root), pictured(masked)) == ({"amount", "note"}, {"amount"})


def test_a_hidden_table_looks_like_an_absent_one(server):
    bo = Api(server, login("bo"))
    hidden, absent = (bo.refusal(403, "GET", f"/tables/lake.hr.{name}") for name in ("pay", "absent"))
    assert hidden.replace("pay", "absent") == absent


def test_guards_hold_over_the_api(server, incident):
    assert Api(server, login("masked")).rows("SELECT count(note) FROM hr.pay") == [[0]]
    assert Api(server, login("filtered")).rows("SELECT count(*) FROM hr.pay") == [[10]]
    rita = Api(server, login("rita"))
    assert rita.refusal(403, "POST", "/sql", {"sql": "DELETE FROM demo.nums"}).startswith("25006")
    rita.refusal(403, "POST", "/tables/lake.demo.nums/maintenance", {"dry_run": False})
    rita.refusal(403, "POST", f"/incidents/{incident['id']}/apply")


def test_a_query_is_seen_and_cancelled_by_its_user_and_by_admins(server, root):
    ana, bo, reader = (Api(server, it) for it in (login("ana"), login("bo"), root.new_key("root", "policies:read")))
    with server.client(login=login("ana")) as client:
        for canceller in (ana, root):
            pending = Pending(client, ENDLESS)
            [query] = running(ana)
            path = f"/queries/{query['query_id']}/cancel"
            assert (bo.items("/queries/running"), len(reader.items("/queries/running"))) == ([], 1)
            bo.refusal(404, "POST", path)
            reader.refusal(403, "POST", path)
            assert not pending.has_ended()
            canceller.post(path, status=202)
            assert pending.outcome() == "57014"


def test_a_running_query_shows_no_masked_value(server, root):
    with server.client(login=login("root")) as client:
        pending = Pending(client, f"{ENDLESS}, hr.pay p WHERE p.note <> 'confidential'")
        [query] = running(Api(server, login("masked")))
        assert pending.cancel() == "57014"
    assert "p.note <> ?" in query["sql"]
