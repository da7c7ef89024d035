"""The admin API. Every answer is checked against the OpenAPI document of the server that gave it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import requests
from jsonschema import Draft202012Validator, FormatChecker

from .server import Login, Server
from .wait import wait_for

Json = dict[str, Any]


@dataclass
class Api:
    server: Server
    login: Login | None = None
    headers: dict[str, str] = field(default_factory=dict)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.server.ports['http']}"

    @cached_property
    def document(self) -> Json:
        return dict(self._request("GET", "/openapi.json").json())

    def send(self, method: str, path: str, body: Any = None, **options: Any) -> requests.Response:
        """`options` are those of `requests`."""
        response = self._request(method, path, json=body, **options)
        self._validate(method, path, response)
        return response

    def call(self, method: str, path: str, body: Any = None, status: int = 200, **options: Any) -> Json:
        response = self.send(method, path, body, **options)
        if response.status_code != status:
            raise AssertionError(f"{method} {path}: expected {status}, got {response.status_code} {response.text}")
        return dict(response.json()) if response.content else {}

    def get(self, path: str, **query: Any) -> Json:
        return self.call("GET", path, params=query)

    def post(self, path: str, body: Any = None, status: int = 200) -> Json:
        return self.call("POST", path, body, status)

    def items(self, path: str, **query: Any) -> list[Json]:
        """The items of an answer that is one list."""
        [items] = self.get(path, **query).values()
        return list(items)

    def refusal(self, status: int, method: str, path: str, body: Any = None, **options: Any) -> str:
        """Returns the SQLSTATE, the message and the hint of the error, which must have `status`."""
        error = self.call(method, path, body, status, **options)["error"]
        return f"{error['sqlstate']}: {error['message']}\n{error['hint'] or ''}"

    def rows(self, sql: str, **fields: Any) -> Any:
        return self.post("/sql", {"sql": sql} | fields)["rows"]

    def recorded(self, tag: str) -> Json:
        """Waits for the finished query that carries `tag`."""
        return wait_for(f"{tag} in the query log", lambda: self.items("/queries", search=tag))[0]

    def change(self, changes: Mapping[str, Any], **fields: Any) -> Json:
        """Sets sections of the config, and returns the new version."""
        return self.post("/config/versions", {"changes": changes} | fields, 201)

    def sections(self) -> dict[str, Json]:
        return {section["name"]: section for section in self.get("/config")["sections"]}

    def new_key(self, user: str, *scopes: str) -> Login:
        return Login(user, self.post("/keys", {"user_name": user, "scopes": scopes}, 201)["secret"])

    def bearing(self, token: str) -> "Api":
        return Api(self.server, headers={"Authorization": f"Bearer {token}"})

    def browser(self, login: Login) -> "Api":
        """Logs in as the console does, and from then on sends the cookie and the CSRF token."""
        response = Api(self.server).send("POST", "/session", {"user": login.user, "password": login.password})
        response.raise_for_status()
        cookie = response.headers["Set-Cookie"].partition(";")[0]
        return Api(self.server, headers={"Cookie": cookie, "X-CSRF-Token": response.json()["csrf_token"]})

    def _request(self, method: str, path: str, **options: Any) -> requests.Response:
        with requests.Session() as session:
            session.trust_env = False
            session.auth = (self.login.user, self.login.password) if self.login else None
            session.headers.update(self.headers)
            return session.request(method, f"{self.url}/api/v1{path}", **{"timeout": 60, **options})

    def _validate(self, method: str, path: str, response: requests.Response) -> None:
        asked = f"{method} {path} gave {response.status_code} {response.text[:300]}"
        answers = self._operation(method, path)["responses"]
        status = str(response.status_code)
        answer = answers.get(status) or (None if response.ok else answers.get(f"{status[0]}XX", answers.get("default")))
        if answer is None:
            raise AssertionError(f"{asked}, a status that the document doesn't have")
        if "$ref" in answer:
            answer = self.document["components"]["responses"][answer["$ref"].rpartition("/")[2]]
        if "content" not in answer and not response.content:
            return
        if "content" not in answer or response.headers.get("Content-Type") != "application/json":
            raise AssertionError(f"{asked}, as {response.headers.get('Content-Type')}, but the document has {answer}")
        schema = answer["content"]["application/json"]["schema"] | {"components": self.document["components"]}
        Draft202012Validator(schema, format_checker=FormatChecker()).validate(response.json())

    def _operation(self, method: str, path: str) -> Json:
        # A literal segment sorts before `{`, and so wins over a parameter.
        for template, operations in sorted(self.document["paths"].items()):
            pattern = re.sub(r"\{\w+\}", "[^/]+", template.removeprefix("/api/v1"))
            if re.fullmatch(pattern, path.partition("?")[0]) and method.lower() in operations:
                return dict(operations[method.lower()])
        raise AssertionError(f"the document has no {method} {path}")
