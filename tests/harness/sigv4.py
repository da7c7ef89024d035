"""AWS Signature Version 4, written from its description and checked by MinIO, whose STS accepts it."""

import hashlib
import hmac
import re
import time
from collections.abc import Sequence
from urllib.parse import quote, urlencode

from .relay import Request, forward
from .services import Minio


def signature(request: Request, signed: Sequence[str], scope: str, secret: str) -> str:
    """For any service but S3, which alone encodes its paths once rather than twice."""
    query = "&".join(f"{quote(key, safe='')}={quote(value, safe='')}" for key, value in sorted(request.query.items()))
    headers = "".join(f"{name}:{' '.join(request.headers[name].split())}\n" for name in signed)
    canonical = [request.method, quote(request.path), query, headers, ";".join(signed), _sha256(request.body)]
    text = ["AWS4-HMAC-SHA256", request.headers["x-amz-date"], scope, _sha256("\n".join(canonical).encode())]
    key = f"AWS4{secret}".encode()
    for part in [*scope.split("/"), "\n".join(text)]:
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex()


def is_signed(request: Request, key_id: str, secret: str, region: str, service: str) -> bool:
    scope = f"{request.headers.get('x-amz-date', '')[:8]}/{region}/{service}/aws4_request"
    pattern = rf"AWS4-HMAC-SHA256 Credential={key_id}/{scope}, ?SignedHeaders=(\S*host\S*), ?Signature=(\w+)"
    found = re.fullmatch(pattern, request.headers.get("authorization", ""))
    return found is not None and found[2] == signature(request, found[1].split(";"), scope, secret)


def temporary_credentials(minio: Minio) -> dict[str, str]:
    """New ones from MinIO's STS, as Iceberg's properties."""
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    form = {"content-type": "application/x-www-form-urlencoded"}
    headers = form | {"host": minio.endpoint.removeprefix("http://"), "x-amz-date": now}
    request = Request("POST", "/", headers, urlencode({"Action": "AssumeRole", "Version": "2011-06-15"}).encode())
    signed, scope = sorted(headers), f"{now[:8]}/{minio.region}/sts/aws4_request"
    proof = f"SignedHeaders={';'.join(signed)}, Signature={signature(request, signed, scope, minio.secret)}"
    headers["authorization"] = f"AWS4-HMAC-SHA256 Credential={minio.key_id}/{scope}, {proof}"
    answer = dict(re.findall(r"<(\w+)>([^<]+)<", forward(minio.endpoint)(request).body.decode()))
    names = {"access-key-id": "AccessKeyId", "secret-access-key": "SecretAccessKey", "session-token": "SessionToken"}
    return {f"s3.{name}": answer[element] for name, element in names.items()}


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
