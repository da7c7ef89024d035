"""Layers that make icepilot's own REST catalog behave as other catalogs do."""

import json
import re
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import parse_qsl

from .relay import Handler, Layer, Request, Response
from .services import Minio
from .sigv4 import temporary_credentials


def error(status: int, message: str, kind: str = "RESTException") -> Response:
    return Response.of({"error": {"message": message, "type": kind, "code": status}}, status)


def is_load(request: Request) -> bool:
    return request.method == "GET" and "/tables/" in request.path


def is_commit(request: Request) -> bool:
    return request.method == "POST" and re.search(r"/namespaces/.*/tables/|/commit$", request.path) is not None


def edited(response: Response, edit: Callable[[Any], Any]) -> Response:
    return (
        replace(response, body=json.dumps(edit(json.loads(response.body))).encode())
        if response.status == 200
        else response
    )


def when(applies: Callable[[Request], bool], layer: Layer) -> Layer:
    return lambda request, upstream: layer(request, upstream) if applies(request) else upstream(request)


def unauthenticated(request: Request, upstream: Handler) -> Response:
    """Hides the outer login and address from the server behind."""
    hidden = ("authorization", "host")
    return upstream(
        replace(request, headers={name: text for name, text in request.headers.items() if name not in hidden})
    )


def prefixed(warehouse: str, prefix: str, separator: str = "%1F") -> Layer:
    """Serves only `warehouse`, and only under `prefix`."""

    def layer(request: Request, upstream: Handler) -> Response:
        if request.path == "/v1/config":
            config = {
                "defaults": {"prefix": "wrong"},
                "overrides": {"prefix": prefix, "namespace-separator": separator},
            }
            return Response.of(config) if request.query == {"warehouse": warehouse} else error(404, "no such warehouse")
        if not request.path.startswith(f"/v1/{prefix}/") or (separator != "%1F" and "%1F" in request.target):
            return error(400, "wrong prefix or separator")
        return upstream(replace(request, target=request.target.replace(f"/{prefix}", "", 1).replace(separator, "%1F")))

    return layer


def paged(request: Request, upstream: Handler) -> Response:
    """Lists one item a page, with tokens that need encoding."""
    if "pageToken" not in request.query:
        return upstream(request)
    index = int(request.query["pageToken"].removeprefix("a+b &c=") or 0)

    def page(listing: Any) -> Any:
        key = "namespaces" if "namespaces" in listing else "identifiers"
        token = f"a+b &c={index + 1}" if index + 1 < len(listing[key]) else None
        return {key: listing[key][index : index + 1], "next-page-token": token}

    return edited(upstream(replace(request, target=re.sub(r"[?&]pageToken=[^&]*", "", request.target))), page)


@dataclass
class OAuth:
    client_id: str
    client_secret: str
    lifetime_seconds: int = 3600
    refusal_status: int = 401
    valid: set[str] = field(default_factory=set)
    forms: list[dict[str, str]] = field(default_factory=list)

    def __call__(self, request: Request, upstream: Handler) -> Response:
        if not request.path.endswith("/tokens"):
            token = request.headers.get("authorization", "").removeprefix("Bearer ")
            return upstream(request) if token in self.valid else error(self.refusal_status, f"{token} has expired")
        form = dict(parse_qsl(request.body.decode()))
        self.forms.append(form)
        if (form["client_id"], form["client_secret"]) != (self.client_id, self.client_secret):
            return Response.of(
                {"error": "invalid_client", "error_description": f"{form['client_secret']} is wrong"}, 401
            )
        self.valid.add(token := uuid.uuid4().hex)
        return Response.of({"access_token": token, "token_type": "bearer", "expires_in": self.lifetime_seconds})


@dataclass
class Vendor:
    """Vends MinIO's temporary credentials. Those last 15 minutes at least, so `gate` expires them before MinIO does."""

    minio: Minio
    endpoint: str = ""
    field_name: str = "storage-credentials"
    lifetime_seconds: int | None = None
    valid: set[str] = field(default_factory=set)

    def __call__(self, request: Request, upstream: Handler) -> Response:
        response = upstream(request)
        if "vended-credentials" not in request.headers.get("x-iceberg-access-delegation", "") or is_commit(request):
            return response
        return edited(response, lambda result: result | self._grant(result) if "metadata" in result else result)

    def gate(self, request: Request, upstream: Handler) -> Response:
        token = request.headers.get("x-amz-security-token")
        if token in self.valid:
            return upstream(request)
        cause = f"<Code>ExpiredToken</Code><Message>The provided token has expired.</Message><Token-0>{token}</Token-0>"
        return Response(400, f"<Error>{cause}</Error>".encode())

    def _grant(self, result: Any) -> dict[str, Any]:
        keys, place = (
            temporary_credentials(self.minio),
            {"s3.endpoint": self.endpoint, "client.region": self.minio.region},
        )
        self.valid.add(keys["s3.session-token"])
        if self.lifetime_seconds:
            keys["s3.session-token-expires-at-ms"] = str(int((time.time() + self.lifetime_seconds) * 1000))
        if self.field_name == "config":
            return {"config": place | keys, "storage-credentials": None}
        decoy, location = {"s3.access-key-id": "decoy", "s3.secret-access-key": "decoy"}, result["metadata"]["location"]
        scopes = [("s3://", decoy), (location, keys), (f"{location}/elsewhere", decoy)]
        return {"config": place | decoy, "storage-credentials": [{"prefix": at, "config": own} for at, own in scopes]}
