"""The gate's Kafka source, against a real broker. PyIceberg reads what was committed."""

import json
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from pyiceberg.exceptions import NoSuchTableError

from .harness.api import Api
from .harness.gate import counts, gate_config, invoice_contract, invoices, serve_gate
from .harness.kafka import CODECS, LOGIN, run_kafka
from .harness.lake import Lake
from .harness.process import run
from .harness.replicas import ROOT_USER, run_replicas, store_config
from .harness.server import write_config
from .harness.tls import Authority
from .harness.wait import wait_for

TABLE = "billing.invoices"
CREDENTIALS = {"user": LOGIN.user, "password": LOGIN.password}


def source(**settings):
    return "[[kafka]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())


def keys(records):
    return sorted(record["invoice_id"] for record in records)


def renamed(record, old, new):
    return {new if name == old else name: value for name, value in record.items()}


class Feed:
    """A topic of its own, which has yet to be created, and a lake for the example contract."""

    def __init__(self, kafka, folder):
        self.kafka, self.folder, self.lake = kafka, folder, Lake(folder)
        self.topic = f"billing.invoices-{uuid.uuid4().hex[:8]}"

    def create(self, partitions=1):
        self.kafka.create(self.topic, partitions)

    def send(self, values, partition=0, producer=None, **fields):
        return self.kafka.send(self.topic, values, partition, producer, **fields)

    def source(self, listener="PLAINTEXT", **settings):
        own = {"contract": "invoices", "brokers": [self.kafka.address(listener)], "topic": self.topic}
        return source(**own | settings)

    def serve(self, *sources, autonomy=None):
        config = "".join(sources or [self.source()])
        return serve_gate(self.folder, self.lake, invoice_contract(), autonomy=autonomy, config=config)

    @contextmanager
    def serve_and_kill(self):
        with pytest.raises(RuntimeError, match="status -9"), self.serve() as gate:  # noqa: PT012
            yield gate
            gate.server.process.child.kill()
            gate.server.process.child.wait()
        assert "panicked" not in gate.server.process.output()

    def offsets(self, topic=None):
        try:
            text = self.lake.catalog.load_table(TABLE).properties.get(f"icepilot.kafka.{topic or self.topic}")
        except NoSuchTableError:
            return {}
        return dict(map(int, pair.split(":")) for pair in text.split(",")) if text else {}

    def catch_up(self, topic=None):
        ends = {partition: end for partition, end in self.kafka.ends(topic or self.topic).items() if end}
        wait_for(f"the offsets {ends}", lambda: ends.items() <= self.offsets(topic).items(), 30)

    def rows(self):
        return self.lake.catalog.load_table(TABLE).scan().to_arrow().sort_by("invoice_id").to_pylist()

    def quarantine(self):
        return self.lake.catalog.load_table(f"{TABLE}_quarantine").scan().to_arrow().to_pylist()


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with run_kafka(tmp_path_factory.mktemp("kafka")) as kafka:
        yield kafka


@pytest.fixture
def feed(kafka, tmp_path):
    return Feed(kafka, tmp_path)


@pytest.fixture
def closed_port():
    """Bound, so that nothing else takes it, but not listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def problem(gate, contract="invoices"):
    return Api(gate.server).get(f"/contracts/{contract}")["contract"]["problem"]


def counted(gate, outcome):
    lines = gate.server.get("/metrics").splitlines()
    counters = (line for line in lines if line.startswith("icepilot_ingest_records_total{"))
    return sum(float(line.split()[-1]) for line in counters if f'outcome="{outcome}"' in line)


def wait_for_no_lag(gate, topic):
    def is_zero():
        lines = gate.server.get("/metrics").splitlines()
        gauges = [line for line in lines if line.startswith("icepilot_kafka_lag_records{") and f'"{topic}"' in line]
        return [float(line.split()[-1]) for line in gauges] == [0]

    wait_for("a lag of zero", is_zero, 15)


def test_every_partition_is_read_from_its_start_and_then_followed(feed):
    feed.create(partitions=3)
    records = invoices(90)
    feed.send(records[:10], 0, key=b"a key", headers={"trace": b"\x00\xff", "empty": None})
    feed.send(records[10:30], 2)
    with feed.serve() as gate:
        feed.catch_up()
        assert keys(feed.rows()) == keys(records[:30])
        for partition in range(3):
            feed.send(records[30 + partition :: 3], partition)
        feed.catch_up()
        wait_for_no_lag(gate, feed.topic)
        assert (counted(gate, "accepted"), problem(gate)) == (90, None)
    assert feed.lake.catalog.load_table(TABLE).properties[f"icepilot.kafka.{feed.topic}"] == "0:30,1:20,2:40"
    assert [row | {"issued_at": f"{row['issued_at']:%Y-%m-%dT%H:%M:%SZ}"} for row in feed.rows()] == records
    assert feed.quarantine() == []


def test_every_codec_is_read_as_librdkafka_and_as_java_write_it(kafka, feed):
    """The two frame Snappy differently. A batch of 400 records has several blocks."""
    feed.create(len(CODECS))
    records = invoices(800 * len(CODECS))
    for number, codec in enumerate(CODECS):
        producer = kafka.producer({"compression.type": codec, "linger.ms": 1000})
        feed.send(records[800 * number :][:400], number, producer)
        assert codec in kafka.stored_codecs(feed.topic, number)
        kafka.create(f"{feed.topic}-{codec}", settings={"compression.type": codec.replace("none", "uncompressed")})
        plain = kafka.producer({"linger.ms": 1000})
        kafka.send(f"{feed.topic}-{codec}", records[800 * number :][400:800], producer=plain)
        assert kafka.stored_codecs(f"{feed.topic}-{codec}") == {codec}
    topics = [feed.topic, *(f"{feed.topic}-{codec}" for codec in CODECS)]
    with feed.serve(*(feed.source(topic=topic) for topic in topics)):
        for topic in topics:
            feed.catch_up(topic)
    assert (keys(feed.rows()), feed.quarantine()) == (keys(records), [])


def test_a_bad_message_is_quarantined_with_its_place_and_costs_only_itself(feed):
    feed.create(partitions=2)
    [other] = invoices(1, 1000)

    def changed(**changes):
        return json.dumps(other | changes).encode()

    bad = [
        (b'{"invoice_id": "inv_', "malformed"),
        (b"\x00\x00\x00\x00\x07\xff\xfeAvro", "malformed"),
        (b"", "malformed"),
        (changed() + b"\n" + changed(invoice_id="inv_00001001"), "malformed"),
        (changed(note="x" * 2 * 2**20), "malformed"),
        (b'{"note":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "malformed"),
        (changed(currency="XXX"), "invalid"),
        (changed(status="paid", amount_cents=0), "invariant"),
        (changed(invoice_id="inv_00000000"), "conflict"),
    ]
    good = invoices(len(bad) + 1)
    pairs = ([record, message] for record, (message, _) in zip(good, bad, strict=False))
    feed.send([*(value for pair in pairs for value in pair), json.dumps(good[-1], indent=2).encode()], 1)
    with feed.serve():
        feed.catch_up()
    assert keys(feed.rows()) == keys(good)
    held = {row["source"]: (row["raw"], row["kind"]) for row in feed.quarantine()}
    places = [f"kafka:{feed.topic}/1@{2 * number + 1}" for number in range(len(bad))]
    assert {place: kind for place, (_, kind) in held.items()} == {p: b[1] for p, b in zip(places, bad, strict=True)}
    assert [place for place, (message, _) in zip(places, bad, strict=True) if held[place][0] != message] == []


def test_offsets_move_on_when_no_row_is_added(feed):
    feed.create()
    records = invoices(3)
    with feed.serve() as gate:
        assert gate.post("invoices", records) == counts(3)
        for values in (records, [b"not json"]):
            feed.send(values)
            feed.catch_up()
        wait_for("three duplicates", lambda: counted(gate, "duplicate") == 3, 10)
    assert (keys(feed.rows()), [row["raw"] for row in feed.quarantine()]) == (keys(records), [b"not json"])


def test_tombstones_are_skipped(feed):
    feed.create()
    first, second = invoices(2)
    feed.send([None, first, None, None, second], key=first["invoice_id"])
    with feed.serve() as gate:
        feed.catch_up()
        feed.send([None], key=second["invoice_id"])
        feed.catch_up()
        wait_for_no_lag(gate, feed.topic)
    assert (keys(feed.rows()), feed.quarantine()) == (keys([first, second]), [])


def test_only_committed_transactions_are_read(kafka, feed):
    feed.create()
    one, other = (kafka.transactional_producer(f"{feed.topic}-{name}") for name in ("one", "other"))
    aborted, committed = invoices(30, 100), invoices(40)
    one.begin_transaction()
    other.begin_transaction()
    feed.send(aborted[:10], producer=one)
    feed.send(committed[:10], producer=other)
    feed.send(committed[10:20])
    feed.send([*aborted[10:20], b"not json"], producer=one)
    one.abort_transaction()
    other.commit_transaction()
    one.begin_transaction()
    feed.send(committed[20:30], producer=one)
    one.commit_transaction()
    other.begin_transaction()
    feed.send(aborted[20:], producer=other)
    other.abort_transaction()
    feed.send(committed[30:])
    with feed.serve():
        wait_for("the last record", lambda: feed.offsets() and keys(committed)[-1] in keys(feed.rows()))
    assert (keys(feed.rows()), feed.quarantine()) == (keys(committed), [])


@pytest.mark.parametrize("ending", ["commit", "abort"])
def test_an_open_transaction_holds_back_its_partition_alone(kafka, feed, ending):
    feed.create(partitions=2)
    before, inside, behind, beside = (invoices(5, start) for start in (0, 10, 20, 30))
    producer = kafka.transactional_producer(feed.topic)
    feed.send(before)
    producer.begin_transaction()
    feed.send(inside, producer=producer)
    feed.send(behind)
    with feed.serve() as gate:
        wait_for("the records before it", feed.offsets)
        feed.send(beside, 1)
        wait_for("the other partition", lambda: feed.offsets().get(1) == 5)
        assert (keys(feed.rows()), feed.offsets()) == (keys(before + beside), {0: 5, 1: 5})
        getattr(producer, f"{ending}_transaction")()
        wait_for("the records behind it", lambda: feed.offsets()[0] >= 15)
        # The partition now ends with the transaction's marker, which is no record.
        wait_for_no_lag(gate, feed.topic)
    assert keys(feed.rows()) == keys(before + behind + beside + (inside if ending == "commit" else []))


def test_after_a_kill_the_offsets_say_exactly_which_messages_are_in_the_tables(feed):
    feed.create(partitions=3)
    sent, stop = {}, threading.Event()

    def produce():
        for number in range(3000):
            records = invoices(20, 20 * number)
            records[7]["currency"] = "XXX"
            places = ((number % 3, offset) for offset in feed.send(records, number % 3))
            sent.update(zip(places, records, strict=True))
            if stop.wait(0.01):
                return
        raise AssertionError("the stream ended before the last kill")

    def stored():
        return feed.offsets(), keys(feed.rows()), keys(json.loads(row["raw"]) for row in feed.quarantine())

    def expected(offsets):
        read = [record for (partition, offset), record in sent.items() if offset < offsets.get(partition, 0)]
        return offsets, *(keys(r for r in read if (r["currency"] == "XXX") == is_bad) for is_bad in (False, True))

    states = []
    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce)
        try:
            for pause in (0, 0.04, 0.15, 0.3):
                before = feed.offsets()
                with feed.serve_and_kill():
                    wait_for("a commit", lambda before=before: feed.offsets() != before)
                    stop.wait(pause)
                states.append(stored())
        finally:
            stop.set()
        producing.result()
    for state in states:
        assert state == expected(state[0])
    unread = len(sent) - sum(feed.offsets().values())
    assert unread > 0
    with feed.serve() as gate:
        feed.catch_up()
        wait_for("the counters", lambda: counted(gate, "accepted") + counted(gate, "quarantined") >= unread, 10)
        assert (counted(gate, "accepted") + counted(gate, "quarantined"), counted(gate, "duplicate")) == (unread, 0)
    assert stored() == expected(feed.kafka.ends(feed.topic))


def test_a_rename_in_a_topic_is_healed_and_the_stream_goes_on(feed):
    feed.create()
    records = invoices(400)
    drifted = [renamed(record, "customer_id", "client_id") for record in records]
    feed.send(records[:200])
    with feed.serve(autonomy="autonomous") as gate, gate.server.client() as client:
        feed.catch_up()
        feed.send(drifted[200:300])
        incidents = "SELECT cause, status FROM icepilot.incidents WHERE kind = 'drift'"
        wait_for("the repair", lambda: client.rows(incidents) == [("field_renamed", "resolved")], 30)
        feed.send(drifted[300:350] + records[350:])
        feed.catch_up()
        assert client.rows(incidents) == [("field_renamed", "resolved")]
    assert [row["customer_id"] for row in feed.rows()] == [record["customer_id"] for record in records]
    assert (feed.quarantine(), feed.offsets()) == ([], {0: 400})


@pytest.mark.parametrize(("old", "new"), [(0, 100), (300, 100), (40, 360)])
def test_a_change_of_unit_is_held_from_where_it_starts_in_a_backlog(feed, old, new):
    """The consumer, not the producer, decides which messages come in one fetch."""
    feed.create()
    feed.send(invoices(200))
    with feed.serve():
        feed.catch_up()
    shifted = [record | {"amount_cents": record["amount_cents"] * 100} for record in invoices(new, 200 + old)]
    feed.send(invoices(old, 200))
    feed.send(shifted)
    with feed.serve():
        feed.catch_up()
    held = keys(json.loads(row["raw"]) for row in feed.quarantine())
    assert (len(feed.rows()), len(held)) == (200 + old, new)
    assert held == keys(shifted)


def test_a_backlog_larger_than_the_buffer_is_read(kafka, feed):
    feed.create()
    records = [record | {"note": "x" * 20_000} for record in invoices(200)]
    feed.send(records, producer=kafka.producer({"compression.type": "zstd"}))
    with feed.serve(feed.source(), '[ingest]\nmax_request = "1MiB"\nbuffer = "1MiB"\n'):
        feed.catch_up()
    assert (keys(feed.rows()), feed.quarantine()) == (keys(records), [])


def test_a_topic_may_appear_late_and_gain_partitions(kafka, feed):
    with feed.serve() as gate:
        assert feed.topic in wait_for("a problem", lambda: problem(gate), 15)
        # The broker would create it for any client that allowed that.
        assert feed.topic not in kafka.topics()
        feed.create()
        feed.send(invoices(5))
        feed.catch_up()
        wait_for("the problem to go", lambda: problem(gate) is None, 15)
        kafka.grow(feed.topic, 3)
        feed.send(invoices(5, 5), 2)
        wait_for("the new partition", lambda: feed.offsets().get(2) == 5, 15)
    assert keys(feed.rows()) == keys(invoices(10))


def errors(gate):
    return [line for line in gate.server.process.output().splitlines() if "ERROR" in line]


def test_deleted_records_are_an_error_only_if_they_were_due(kafka, feed):
    feed.create()
    records = invoices(30)
    feed.send(records[:10])
    kafka.delete_records(feed.topic, before=4)
    with feed.serve() as gate:
        feed.catch_up()
        assert errors(gate) == []
    feed.send(records[10:])
    kafka.delete_records(feed.topic, before=20)
    with feed.serve() as gate:
        feed.catch_up()
        [error] = errors(gate)
        assert feed.topic in error
    assert keys(feed.rows()) == keys(records[4:10] + records[20:])


def test_a_topic_that_was_made_anew_and_is_shorter_is_read_from_its_start(kafka, feed):
    feed.create()
    feed.send(invoices(10))
    with feed.serve():
        feed.catch_up()
    kafka.delete(feed.topic)
    feed.create()
    feed.send(invoices(4, 8))
    with feed.serve() as gate:
        feed.catch_up()
        assert any(feed.topic in error for error in errors(gate))
    assert (keys(feed.rows()), feed.quarantine()) == (keys(invoices(12)), [])


def test_a_broker_that_is_down_is_a_problem_until_it_is_back(kafka, feed):
    feed.create()
    feed.send(invoices(5))
    with feed.serve(feed.source("RELAYED")) as gate:
        feed.catch_up()
        with kafka.line.cut():
            wait_for("a problem", lambda: problem(gate), 15)
            feed.send(invoices(5, 5))
            assert gate.post("invoices", invoices(5, 10)) == counts(5)
            assert feed.offsets() == {0: 5}
        feed.catch_up()
        wait_for("the problem to go", lambda: problem(gate) is None, 15)
        assert counted(gate, "duplicate") == 0
    assert keys(feed.rows()) == keys(invoices(15))


def test_a_partition_is_followed_from_leader_to_leader(kafka, feed):
    def send_and_read(leaders):
        kafka.wait_for_leaders(feed.topic, *leaders)
        producer = kafka.producer({"enable.idempotence": True})
        for partition in range(2):
            sent.extend(invoices(10, len(sent)))
            feed.send(sent[-10:], partition, producer)
        feed.catch_up()

    sent = []
    with feed.serve() as gate:
        with kafka.second_broker():
            kafka.create_on(feed.topic, [1, 2], [2, 1])
            send_and_read(leaders=(1, 2))
        send_and_read(leaders=(1, 1))
        with kafka.second_broker():
            send_and_read(leaders=(1, 2))
            wait_for("the problem to go", lambda: problem(gate) is None, 15)
        assert (counted(gate, "duplicate"), errors(gate)) == (0, [])
    assert (keys(feed.rows()), feed.quarantine()) == (keys(sent), [])


def test_another_replica_reads_on_where_a_dead_one_stopped(feed, tmp_path, postgres_database):
    feed.create()
    feed.send(invoices(10))
    config = store_config(postgres_database) + feed.source()
    config = gate_config(tmp_path, feed.lake, invoice_contract(), config=config) + ROOT_USER
    with run_replicas(tmp_path, config, config) as pair:

        def accepted():
            return [counted(replica, "accepted") for replica in pair]

        feed.catch_up()
        # Until they know of each other, both may read.
        for start in range(10, 40, 10):
            wait_for("the counters", lambda start=start: sum(accepted()) == start)
            before = accepted()
            feed.send(invoices(10, start))
            feed.catch_up()
        wait_for("the counters", lambda: sum(accepted()) == 40)
        reader, other = pair if accepted()[0] > before[0] else reversed(pair)
        duplicates = counted(other, "duplicate")
        reader.kill()
        feed.send(invoices(10, 40))
        wait_for("the other to read on", lambda: feed.offsets() == {0: 50})
        assert counted(other, "duplicate") == duplicates
    assert (keys(feed.rows()), feed.quarantine()) == (keys(invoices(50)), [])


@pytest.mark.parametrize("codec", ["gzip", "lz4", "zstd"])
def test_a_batch_that_is_too_large_once_unpacked_stops_its_partition_there(kafka, feed, codec):
    feed.create(partitions=2)
    before, behind, beside = (invoices(5, start) for start in (0, 10, 20))
    sizes = dict.fromkeys(("message.max.bytes", "batch.size"), 2**29)
    producer = kafka.producer(sizes | {"compression.type": codec, "linger.ms": 60_000})
    feed.send(before)
    end = feed.send([b" " * 2**20] * 257, producer=producer)[-1] + 1
    feed.send(behind)
    with feed.serve() as gate:
        assert "partition 0: " in wait_for("a problem", lambda: "holds over" in (it := problem(gate) or "") and it)
        feed.send(beside, 1)
        wait_for("all that can be read", lambda: feed.offsets() == {0: 5, 1: 5})
        kafka.delete_records(feed.topic, before=end)
        feed.catch_up()
    assert (keys(feed.rows()), feed.quarantine()) == (keys(before + behind + beside), [])


def test_the_server_starts_and_stops_without_its_broker(feed, closed_port):
    with feed.serve(feed.source(brokers=[f"127.0.0.1:{closed_port}"])) as gate:
        wait_for("a problem", lambda: problem(gate), 15)
        assert gate.post("invoices", invoices(5)) == counts(5)


@pytest.mark.parametrize("first", ["refuses", "hangs up"])
def test_one_broker_of_the_list_is_enough(kafka, feed, closed_port, first):
    feed.create()
    feed.send(invoices(5))
    down = f"127.0.0.1:{closed_port}" if first == "refuses" else kafka.address("RELAYED")
    with kafka.line.cut(), feed.serve(feed.source(brokers=[down, kafka.address()])):
        feed.catch_up()
    assert keys(feed.rows()) == keys(invoices(5))


def test_tls_and_every_mechanism(kafka, feed):
    tls = {"tls": True, "ca_file": str(kafka.authority.ca_file)}
    ways = {"tls": ("SSL", tls), "default": ("SASL_PLAINTEXT", CREDENTIALS)}
    for mechanism in ("plain", "scram-sha-256", "scram-sha-512"):
        ways[mechanism] = ("SASL_PLAINTEXT", CREDENTIALS | {"mechanism": mechanism})
        ways[f"tls-{mechanism}"] = ("SASL_SSL", CREDENTIALS | {"mechanism": mechanism} | tls)
    records, sources = invoices(len(ways)), {}
    for record, (name, (listener, settings)) in zip(records, ways.items(), strict=True):
        kafka.create(topic := f"{feed.topic}-{name}")
        kafka.send(topic, [record])
        sources[topic] = feed.source(listener, topic=topic, **settings)
    with feed.serve(*sources.values()) as gate:
        for topic in sources:
            feed.catch_up(topic)
        assert LOGIN.password not in gate.server.process.output() + json.dumps(Api(gate.server).get("/config"))
    assert keys(feed.rows()) == keys(records)


def test_a_refused_connection_is_a_problem_that_says_why_and_keeps_the_password(kafka, feed, tmp_path):
    wrong = {"user": LOGIN.user, "password": "not-the-secret"}
    ways = {
        "plain": ("SASL_PLAINTEXT", wrong, "authentication"),
        "scram": ("SASL_PLAINTEXT", wrong | {"mechanism": "scram-sha-512"}, "authentication"),
        "stranger": ("SSL", {"tls": True, "ca_file": str(Authority(tmp_path / "other").ca_file)}, "certificate"),
        "untrusted": ("SSL", {"tls": True}, "certificate"),
        "no_login": ("SASL_PLAINTEXT", {}, feed.topic),
        "no_tls": ("SSL", {}, feed.topic),
    }
    feed.create()
    feed.send(invoices(5))
    config = "".join(feed.source(listener, contract=name, **settings) for name, (listener, settings, _) in ways.items())
    with serve_gate(tmp_path, feed.lake, *map(invoice_contract, ways), config=config) as gate:
        said = {name: wait_for(f"the problem of {name}", lambda name=name: problem(gate, name), 20) for name in ways}
        assert {name: text for name, text in said.items() if ways[name][2] not in text.lower()} == {}
        assert wrong["password"] not in json.dumps(said) + gate.server.process.output()
        assert counted(gate, "accepted") == 0


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"contract": "invoice"}, "invoice"),
        ({"brokers": []}, "brokers"),
        ({"brokers": ["127.0.0.1:kafka"]}, "127.0.0.1:kafka"),
        ({"topic": None}, "topic"),
        ({"topic": "no spaces"}, "topic"),
        ({"group": "g"}, "group"),
        ({"user": "u"}, "password"),
        ({"password": "hunter2"}, "user"),
        ({"user": "u", "password": "hunter2", "mechanism": "gssapi"}, "scram-sha-256"),
        # Not a loopback address, and yet it would lead only to the port that the test holds.
        ({"user": "u", "password": "hunter2", "brokers": ["0.0.0.0:PORT"]}, "tls"),
        ({"ca_file": "ca.pem"}, "tls"),
        ({"tls": True, "ca_file": "missing.pem"}, "missing.pem"),
    ],
    ids=str,
)
def test_a_bad_source_makes_the_config_invalid(tmp_path, closed_port, changes, named):
    Authority(tmp_path)
    settings = {"contract": "invoices", "brokers": ["127.0.0.1:PORT"], "topic": "t"} | changes
    text = source(**{key: value for key, value in settings.items() if value is not None})
    assert named in refusal(tmp_path, text.replace("PORT", str(closed_port)))


def test_a_contract_cannot_have_two_topics_of_one_name(tmp_path, closed_port):
    """They would share their offsets."""
    text = source(contract="invoices", brokers=[f"127.0.0.1:{closed_port}"], topic="twice")
    assert "twice" in refusal(tmp_path, text * 2)


def refusal(folder, sources):
    write_config(folder, gate_config(folder, Lake(folder), invoice_contract(), config=sources))
    done = run(folder, "check")
    assert done.returncode == 3, done.stdout + done.stderr
    assert "hunter2" not in done.stdout + done.stderr
    return done.stderr.replace(str(folder), "")
