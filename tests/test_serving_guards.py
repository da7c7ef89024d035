"""Logins and guards on the REST catalog at /iceberg."""

import json
from pathlib import Path

import pyarrow as pa
import pytest
from pyiceberg import exceptions

from .harness.lake import Lake
from .harness.served import SCHEMA, Served, add_snapshot, commit, update
from .harness.server import Login, serve

ADMIN, WRITER, READER, MASKED = (Login(name, f"{name} +%41&=") for name in ("admin", "writer", "reader", "masked"))
GROUPS = """
[groups.readers.guards]
read_only = true
[groups.masked.guards]
mask = { "lake.SHOP.People.email" = "hash", "lake.shop.before.email" = "null", "lake.shop.after.email" = "null" }
"""
USERS = "".join(
    f'[users.{login.user}]\npassword = "{login.password}"\n{settings}\n'
    for login, settings in [
        (ADMIN, "admin = true"),
        (WRITER, ""),
        (READER, 'group = "readers"'),
        (MASKED, 'group = "masked"'),
    ]
)
PEOPLE = pa.table({"id": [1], "email": ["ana@example.com"]})
TABLES = "namespaces/shop/tables"
EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("guarded"))
    for name in ("people", "before", "open"):
        lake.write(f"shop.{name}", PEOPLE)
    return lake


@pytest.fixture(scope="module")
def server(lake, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server"), lake.config() + GROUPS + USERS) as server:
        yield server


def grant(served, **form):
    return served.send("POST", "oauth/tokens", data={"grant_type": "client_credentials"} | form)


def token_of(server, login):
    return grant(Served(server), client_id=login.user, client_secret=login.password).json()["access_token"]


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def rename(source, destination):
    return {
        key: {"namespace": ["shop"], "name": name} for key, name in [("source", source), ("destination", destination)]
    }


def test_pyiceberg_logs_in_by_oauth2_or_basic(server):
    basic = {"type": "basic", "basic": {"username": READER.user, "password": READER.password}}
    for catalog in (Served(server, READER).pyiceberg(), Served(server).pyiceberg(auth=basic)):
        assert len(catalog.load_table("shop.open").scan().to_arrow()) == 1
    with pytest.raises(exceptions.UnauthorizedError):
        Served(server).pyiceberg()
    with pytest.raises(exceptions.OAuthError, match="invalid_client"):
        Served(server, Login("reader", "wrong")).pyiceberg()


def test_nothing_is_answered_without_a_login(server):
    token = token_of(server, READER)
    altered = ("A" if token[0] != "A" else "B") + token[1:]
    for path in ("config", "namespaces", f"{TABLES}/open", "absent/namespaces"):
        for login in (None, Login("reader", "wrong"), Login("nobody", ""), Login("anonymous", "")):
            assert "NotAuthorized" in Served(server, login).refusal(401, "GET", path)
        for header in (bearer(altered), bearer(token[:20]), bearer("x"), {"Authorization": "Basic !"}):
            Served(server).refusal(401, "GET", path, headers=header)
    assert READER.password not in server.process.output()


def test_tokens_are_granted_and_renewed(server):
    anyone = Served(server)
    granted = grant(Served(server, READER)).json()
    assert (granted["token_type"], granted["expires_in"]) == ("bearer", 3600)
    renewed = grant(anyone, grant_type=EXCHANGE, subject_token=granted["access_token"]).json()["access_token"]
    assert anyone.send("GET", "namespaces", headers=bearer(renewed)).status_code == 200
    assert "read-only" in anyone.refusal(403, "DELETE", f"{TABLES}/open", headers=bearer(renewed))
    for form, status, error in [
        ({}, 401, "invalid_client"),
        ({"client_id": "admin", "client_secret": ""}, 401, "invalid_client"),
        ({"grant_type": EXCHANGE, "subject_token": "forged"}, 401, "invalid_client"),
        ({"grant_type": "password"}, 400, "unsupported_grant_type"),
    ]:
        response = grant(anyone, **form)
        assert (response.status_code, response.json()["error"]) == (status, error), form


def test_a_token_outlives_a_restart_but_not_its_password(tmp_path):
    with serve(tmp_path, GROUPS + USERS) as server:
        tokens = [token_of(server, login) for login in (READER, WRITER)]
    with serve(tmp_path, GROUPS + USERS.replace(WRITER.password, "changed")) as server:
        assert [Served(server).send("GET", "config", headers=bearer(token)).status_code for token in tokens] == [
            200,
            401,
        ]


@pytest.mark.parametrize(("login", "cause"), [(READER, "read-only"), (MASKED, "has masks")])
def test_read_only_and_masked_groups_change_nothing(server, lake, login, cause):
    people = lake.catalog.load_table("shop.people")
    stolen = add_snapshot(9, manifest_list=people.current_snapshot().manifest_list)
    in_transaction = {"identifier": {"namespace": ["shop"], "name": "people"}} | commit()
    for method, path, body in [
        ("POST", "namespaces", {"namespace": ["mine"]}),
        ("POST", "namespaces/shop/properties", {"updates": {"location": people.location()}}),
        ("DELETE", "namespaces/shop", None),
        ("POST", TABLES, {"name": "mine", "schema": SCHEMA, "location": people.location()}),
        ("POST", TABLES, {"name": "mine", "schema": SCHEMA, "stage-create": True}),
        ("POST", "namespaces/shop/register", {"name": "mine", "metadata-location": people.metadata_location}),
        ("POST", f"{TABLES}/people", commit()),
        ("POST", f"{TABLES}/open", commit(stolen)),
        ("POST", f"{TABLES}/open", commit(update("set-location", location=people.location()))),
        ("POST", "transactions/commit", {"table-changes": [in_transaction]}),
        ("POST", "tables/rename", rename("people", "mine")),
        ("DELETE", f"{TABLES}/people", None),
    ]:
        assert cause in Served(server, login).refusal(403, method, path, body), path


def test_a_masked_table_is_listed_but_not_loaded(server):
    served = Served(server, MASKED)
    catalog = served.pyiceberg()
    assert ("shop", "people") in catalog.list_tables("shop")
    assert len(catalog.load_table("shop.open").scan().to_arrow()) == 1
    with pytest.raises(exceptions.ForbiddenError, match="only by SQL"):
        catalog.load_table("shop.people")
    for path in (f"lake/{TABLES}/people", f"{TABLES}/%70eople?snapshots=refs", f"{TABLES}/people/"):
        served.refusal(403, "GET", path)
    served.refusal(403, "POST", f"{TABLES}/people/metrics", {"report-type": "scan-report"})


def test_a_table_is_not_renamed_from_under_its_masks(server):
    served = Served(server, ADMIN)
    assert 'group "masked"' in served.refusal(403, "POST", "tables/rename", rename("before", "elsewhere"))
    served.call("POST", "tables/rename", rename("before", "after"))
    Served(server, MASKED).refusal(403, "GET", f"{TABLES}/after")


def test_only_admins_reach_outside_the_warehouse(server, lake, tmp_path):
    writer, admin = Served(server, WRITER), Served(server, ADMIN)
    path = writer.new_table()
    tables, space = path.removesuffix("/t"), path.removesuffix("/tables/t")
    metadata = writer.call("GET", path)["metadata"]
    for outside in (f"file://{tmp_path}", f"{lake.warehouse}-2", f"{lake.warehouse}/../x"):
        inside = Path(lake.warehouse.removeprefix("file://")) / "leads-out.metadata.json"
        inside.write_text(json.dumps(metadata | {"location": outside}))
        elsewhere = {"write.metadata.path": outside}
        for target, body in [
            ("namespaces", {"namespace": ["out"], "properties": {"location": outside}}),
            (f"{space}/properties", {"updates": {"location": outside}}),
            (tables, {"name": "u", "schema": SCHEMA, "location": outside}),
            (tables, {"name": "u", "schema": SCHEMA, "properties": elsewhere}),
            (f"{space}/register", {"name": "u", "metadata-location": f"{outside}/v1.metadata.json"}),
            (f"{space}/register", {"name": "u", "metadata-location": str(inside)}),
            (path, commit(update("set-location", location=outside))),
            (path, commit(update("set-properties", updates=elsewhere))),
        ]:
            assert "outside the warehouse" in writer.refusal(403, "POST", target, body), body
        writer.refusal(400, "POST", path, commit(["set-location", outside]))
    assert list(tmp_path.iterdir()) == []

    admin.call("POST", f"{space}/properties", {"updates": {"location": f"file://{tmp_path}"}})
    writer.pyiceberg().create_table_transaction((space.split("/")[1], "u"), PEOPLE.schema).commit_transaction()
    assert (tmp_path / "u/metadata").is_dir()


def test_registering_reveals_nothing_of_a_file_that_is_no_table(server, tmp_path):
    for name, contents in [("notes.txt", "private"), ("a.json", '{"format-version": 2, "last-column-id": "private"}')]:
        (tmp_path / name).write_text(contents)
        body = {"name": "leak", "metadata-location": f"file://{tmp_path}/{name}"}
        assert "private" not in Served(server, ADMIN).refusal(400, "POST", "namespaces/shop/register", body)


def test_with_no_users_only_local_programs_are_answered(tmp_path):
    with serve(tmp_path) as server:
        served, port = Served(server), server.ports["http"]
        for host in (f"localhost:{port}", f"[::1]:{port}", "127.0.0.1"):
            assert served.send("GET", "config", headers={"Host": host}).status_code == 200
        for headers in [
            {"Host": f"example.com:{port}"},
            {"Host": "localhost.example.com"},
            {"Origin": "http://example.com"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
        ]:
            assert "no users" in served.refusal(403, "POST", "namespaces", {"namespace": ["n"]}, headers=headers)
        assert Served(server, Login("anyone", "anything")).pyiceberg().list_namespaces() == []
