"""Traces, as a collector on loopback gets them. It reads them with OpenTelemetry's own message definitions."""

import base64
import json
import signal
import threading
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from .harness.clients import tagged
from .harness.relay import HANG_UP, Relay, Response, relay
from .harness.server import serve, write_config
from .harness.wait import wait_for

ID_BYTES = {"traceId": 16, "spanId": 8, "parentSpanId": 8}
PARENT = "00f067aa0ba902b7"
SUM = "SELECT sum(n) FROM demo.nums"
MASK = '[groups.default.guards]\nmask = { "lake.shop.customers.email" = "hash" }\n'


def as_protobuf_json(fields):
    """OTLP's JSON differs from Protobuf's: ids are hex, enums only numbers, and keys only in camel case."""
    assert not any("_" in key for key in fields), fields
    assert all(isinstance(fields.get(key, 0), int) for key in ("kind", "code")), fields
    for key, size in ID_BYTES.items():
        if fields.get(key):
            raw = bytes.fromhex(fields[key])
            assert len(raw) == size, fields
            assert any(raw), fields
            fields[key] = base64.b64encode(raw).decode()
    return fields


@dataclass
class Collector:
    relay: Relay

    def config(self, more=""):
        headers = 'otlp_headers = { authorization = "Bearer collector-secret" }'
        return f'[telemetry]\notlp_endpoint = "{self.relay.url}"\n{headers}\n{more}\n'

    def requests(self):
        return [request for request, status in self.relay.seen if status == 200]

    def batches(self):
        bodies = (json.loads(request.body, object_hook=as_protobuf_json) for request in self.requests())
        return [batch for body in bodies for batch in ParseDict(body, ExportTraceServiceRequest()).resource_spans]

    def spans(self):
        return [span for batch in self.batches() for scope in batch.scope_spans for span in scope.spans]

    def count(self, text):
        return sum(text in attributes(span).get("db.query.text", "") for span in self.spans())

    def trace(self, query_id):
        """Waits for the query's span, and returns it and its children by name."""

        def roots():
            mine = (span for span in self.spans() if attributes(span).get("icepilot.query_id") == query_id)
            return [span for span in mine if span.name == "query"]

        [root] = wait_for(f"the trace of {query_id}", roots)
        children = [span for span in self.spans() if span.parent_span_id == root.span_id]
        return root, {span.name: span for span in children}


def attributes(owner):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in owner.attributes}


def child_of(trace_id, sql=SUM, flags="01"):
    return f"{sql} /*traceparent='00-{trace_id}-{PARENT}-{flags}'*/"


@contextmanager
def collecting():
    with relay(lambda _: Response.of({})) as running:
        yield Collector(running)


@pytest.fixture(scope="module")
def collector():
    with collecting() as collector:
        yield collector


@pytest.fixture(scope="module")
def server(lake, collector, tmp_path_factory):
    with serve(tmp_path_factory.mktemp("traced"), lake.config() + collector.config() + MASK) as server:
        yield server


def test_a_query_is_a_trace_with_its_id(server, collector, protocol):
    with server.client(protocol, "duckdb") as client:
        _, record = client.observe(SUM)
    query, children = collector.trace(record["query_id"])
    assert (query.trace_id.hex(), query.parent_span_id) == (record["query_id"], b"")
    assert query.kind == Span.SPAN_KIND_SERVER
    assert query.status.code != Status.STATUS_CODE_ERROR
    expected = {"db.query.text": record["sql"], "icepilot.engine": "duckdb", "icepilot.group": "default"}
    assert attributes(query).items() >= (expected | {"user.name": "anyone"}).items()

    assert set(children) == {"plan", "execute"}
    plan, execute = children["plan"], children["execute"]
    assert plan.trace_id == execute.trace_id == query.trace_id
    assert len({query.span_id, plan.span_id, execute.span_id}) == 3
    times = [time for span in (plan, execute) for time in (span.start_time_unix_nano, span.end_time_unix_nano)]
    times = [query.start_time_unix_nano, *times, query.end_time_unix_nano]
    assert times == sorted(times)
    assert query.start_time_unix_nano / 1e9 == pytest.approx(record["started_at"].timestamp(), abs=0.001)
    assert (times[-1] - times[0]) / 1e6 == pytest.approx(record["duration_ms"], abs=0.01)


def test_the_request_is_otlp_over_http(client, collector):
    collector.trace(client.observe(SUM)[1]["query_id"])
    request = collector.requests()[-1]
    assert (request.method, request.target) == ("POST", "/v1/traces")
    assert request.headers["content-type"] == "application/json"
    assert request.headers["authorization"] == "Bearer collector-secret"
    assert attributes(collector.batches()[-1].resource)["service.name"] == "icepilot"


@pytest.mark.parametrize(
    ("sql", "sqlstate"), [("SELECT n / (n - n) FROM demo.nums", "22012"), ("SELECT * FROM demo.nothing", "42P01")]
)
def test_a_failure_has_its_code(client, collector, sql, sqlstate):
    sql, tag = tagged(sql)
    client.refusal(sql, sqlstate)
    query, _ = collector.trace(client.recorded(tag)["query_id"])
    assert (query.status.code, attributes(query)["db.response.status_code"]) == (Status.STATUS_CODE_ERROR, sqlstate)


def test_a_traceparent_makes_queries_children_with_ids_of_their_own(client, collector):
    trace_id = uuid.uuid4().hex
    ids = {client.observe(child_of(trace_id))[1]["query_id"] for _ in range(2)}
    assert len(ids - {trace_id}) == 2
    traces = [collector.trace(query_id) for query_id in ids]
    for query, children in traces:
        assert (query.trace_id.hex(), query.parent_span_id.hex()) == (trace_id, PARENT)
        assert {span.trace_id.hex() for span in children.values()} == {trace_id}
    assert traces[0][0].span_id != traces[1][0].span_id


def test_a_malformed_traceparent_is_ignored(client, collector):
    texts = [child_of("0" * 32), child_of("abc"), child_of("z" * 32), child_of("é" * 16), f"{SUM} /*traceparent='*/"]
    for query_id in [client.observe(sql)[1]["query_id"] for sql in texts]:
        query, _ = collector.trace(query_id)
        assert (query.trace_id.hex(), query.parent_span_id) == (query_id, b"")


def test_masked_constants_are_not_sent(client, collector):
    _, record = client.observe("SELECT id FROM shop.customers WHERE email = 'hidden@example.com' AND id = 1")
    sql, tag = tagged("SELECT id FROM shop.customers WHERE email = CAST('hidden@example.com' AS integer)::text")
    client.refusal(sql, "22P02")
    collector.trace(client.recorded(tag)["query_id"])
    assert "email = ? AND id = 1" in attributes(collector.trace(record["query_id"])[0])["db.query.text"]
    assert not any(b"hidden@" in request.body for request in collector.requests())


def test_a_share_is_sampled_unless_the_caller_has_decided(lake, tmp_path):
    with (
        collecting() as collector,
        serve(tmp_path, lake.config() + collector.config("sample_ratio = 0.0")) as server,
        server.client() as client,
    ):
        client.rows("SELECT 'never'")
        client.rows(child_of(uuid.uuid4().hex, "SELECT 'wanted'"))
        write_config(tmp_path, lake.config() + collector.config("sample_ratio = 0.25"))
        server.process.child.send_signal(signal.SIGHUP)
        server.process.wait_for_output("the config was reloaded")
        for _ in range(400):
            client.rows("SELECT 'sometimes'")
        for _ in range(40):
            client.rows(child_of(uuid.uuid4().hex, "SELECT 'unwanted'", flags="00"))
        client.rows(child_of(uuid.uuid4().hex, "SELECT 'last'"))
        wait_for("the last trace", lambda: collector.count("'last'"))
        assert [collector.count(word) for word in ("'never'", "'wanted'", "'unwanted'")] == [0, 1, 0]
        # Over six standard deviations either way.
        assert 45 < collector.count("'sometimes'") < 155
        assert server.metric("icepilot_traces_dropped_total") == 0


def test_a_stop_sends_what_is_left(lake, tmp_path):
    with collecting() as collector:
        with serve(tmp_path, lake.config() + collector.config()) as server, server.client() as client:
            for _ in range(20):
                client.rows("SELECT 'late'")
        assert collector.count("'late'") == 20


def test_queries_never_wait_for_the_collector(lake, tmp_path):
    asked, released = threading.Event(), threading.Event()

    def stall(*_):
        asked.set()
        released.wait(60)
        return HANG_UP

    with collecting() as collector, serve(tmp_path, lake.config() + collector.config()) as server:
        collector.relay.layers.append(stall)
        with server.client() as client:
            client.rows(SUM)
            assert asked.wait(60)
            assert [client.value(f"SELECT {number}") for number in range(200)] == list(range(200))
            assert not collector.relay.seen

            collector.relay.layers[:] = [lambda *_: Response(500)]
            released.set()
            wait_for("the loss to be counted", lambda: server.metric("icepilot_traces_dropped_total") >= 200)
            collector.relay.layers.clear()
            collector.trace(client.observe(SUM)[1]["query_id"])
    assert "collector-secret" not in server.process.output()
