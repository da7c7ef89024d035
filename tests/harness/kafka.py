"""Real Kafka brokers, small JVMs on loopback, from where scripts/test installs them. librdkafka writes to them."""

import json
import select
import socket
import subprocess
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from confluent_kafka import ElectionType, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from confluent_kafka.cimpl import NewPartitions, NewTopic
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from .api import Json
from .clusters import CHEAP_JVM, Jvm, running
from .server import Login
from .services import free_port, installed
from .tls import Authority
from .wait import wait_for

LOGIN = Login("gate", "kafka-secret")
# The protocol of each. Clients reach RELAYED through `Kafka.line`.
LISTENERS = {name: name for name in ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")} | {"RELAYED": "PLAINTEXT"}
SCRAM = ("SCRAM-SHA-256", "SCRAM-SHA-512")
# In the order of their numbers in a record batch.
CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
MAX_MESSAGE_BYTES = 8 * 2**20
WAIT_SECONDS = 60
# Bytes are sent as they are, and `None` is a tombstone.
Value = Json | bytes | None


class Line:
    """Passes connections on to a port. While it is cut it hangs up on all, as a broker that is down would."""

    def __init__(self, listener: socket.socket, port: int) -> None:
        self.port: int = listener.getsockname()[1]
        self._is_cut = False
        self._passing: set[socket.socket] = set()
        threading.Thread(target=self._accept, args=[listener, port], daemon=True).start()

    @contextmanager
    def cut(self) -> Iterator[None]:
        self._is_cut = True
        for near in self._passing.copy():
            with suppress(OSError):
                near.shutdown(socket.SHUT_RDWR)
        try:
            yield
        finally:
            self._is_cut = False

    def _accept(self, listener: socket.socket, port: int) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._pass_on, args=[listener.accept()[0], port], daemon=True).start()

    def _pass_on(self, near: socket.socket, port: int) -> None:
        self._passing.add(near)
        with suppress(OSError), near, socket.create_connection(("127.0.0.1", port)) as far:
            while not self._is_cut and (data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16)):
                (far if source is near else near).sendall(data)
        self._passing.remove(near)


class Kafka:
    def __init__(self, folder: Path, ports: Mapping[str, int], authority: Authority, line: Line) -> None:
        self.folder, self.ports, self.authority, self.line = folder, ports, authority, line
        self._admin = AdminClient({"bootstrap.servers": self.address()})
        self._producers: list[Producer] = []
        self._producer = self.producer()

    def close(self) -> None:
        """Clients that outlived the broker would go on dialing its port."""
        for producer in self._producers:
            producer.close()
        del self._admin

    def address(self, listener: str = "PLAINTEXT") -> str:
        return f"127.0.0.1:{self.ports[listener]}"

    def producer(self, settings: Mapping[str, Any] | None = None) -> Producer:
        own = {"bootstrap.servers": self.address(), "message.max.bytes": MAX_MESSAGE_BYTES, "max.in.flight": 1}
        self._producers.append(Producer(own | dict(settings or {})))
        return self._producers[-1]

    def transactional_producer(self, name: str) -> Producer:
        producer = self.producer({"transactional.id": name})
        producer.init_transactions(WAIT_SECONDS)
        return producer

    def send(
        self, topic: str, values: Iterable[Value], partition: int = 0, producer: Producer | None = None, **fields: Any
    ) -> list[int]:
        """Returns their offsets, once the broker has them all. `fields` are those of `Producer.produce`."""
        reports: list[tuple[KafkaError | None, Message]] = []
        producer = self._producer if producer is None else producer
        for value in values:
            data = json.dumps(value).encode() if isinstance(value, dict) else value
            producer.produce(topic, data, partition=partition, on_delivery=lambda *sent: reports.append(sent), **fields)
        if producer.flush(WAIT_SECONDS):
            raise TimeoutError(f"waited {WAIT_SECONDS} s for the broker to take messages for {topic}")
        if errors := [error for error, _ in reports if error is not None]:
            raise KafkaException(errors[0])
        return [message.offset() or 0 for _, message in reports]

    def topics(self) -> dict[str, int]:
        """The number of partitions of each."""
        found = self._admin.list_topics(timeout=WAIT_SECONDS).topics
        return {name: len(topic.partitions) for name, topic in found.items()}

    def create(self, topic: str, partitions: int = 1, settings: Mapping[str, str] | None = None) -> None:
        self._admin.create_topics([NewTopic(topic, partitions, config=dict(settings or {}))])[topic].result()
        self._wait_for_partitions(topic, partitions)

    def create_on(self, topic: str, *brokers: list[int]) -> None:
        """With a partition on each list of brokers, whose first leads it."""
        self._admin.create_topics([NewTopic(topic, len(brokers), replica_assignment=list(brokers))])[topic].result()
        self._wait_for_partitions(topic, len(brokers))

    def wait_for_leaders(self, topic: str, *brokers: int) -> None:
        """Has each partition go back to its first broker, as soon as that is up and has caught up."""

        def are_leading() -> bool:
            places = [TopicPartition(topic, number) for number in range(len(brokers))]
            with suppress(KafkaException):
                self._admin.elect_leaders(ElectionType.PREFERRED, places).result()
                found = self._admin.list_topics(topic, timeout=WAIT_SECONDS).topics[topic].partitions
                return [found[place.partition].leader for place in places] == list(brokers)
            return False

        wait_for(f"{brokers} to lead {topic}", are_leading)

    @contextmanager
    def second_broker(self) -> Iterator[None]:
        """Broker 2, which keeps its data and its port. It hands its partitions over before it stops."""
        folder = self.folder / "second"
        folder.mkdir(exist_ok=True)
        ports = {"PLAINTEXT": self.ports["SECOND"]}
        settings = _settings(folder, self.ports["CONTROLLER"], ports, ports) | {"process.roles": "broker", "node.id": 2}
        with running(broker := _start(folder, settings)):
            yield
            broker.child.terminate()
            broker.child.wait(WAIT_SECONDS)

    def grow(self, topic: str, partitions: int) -> None:
        self._admin.create_partitions([NewPartitions(topic, partitions)])[topic].result()
        self._wait_for_partitions(topic, partitions)
        self._forget_topics()

    def delete(self, topic: str) -> None:
        self._admin.delete_topics([topic])[topic].result()
        wait_for(f"{topic} to go", lambda: topic not in self.topics())
        self._forget_topics()

    def delete_records(self, topic: str, before: int, partition: int = 0) -> None:
        [deleted] = self._admin.delete_records([TopicPartition(topic, partition, before)]).values()
        deleted.result()

    def ends(self, topic: str) -> dict[int, int]:
        """The offset that the next message of each partition will have."""
        asked = {TopicPartition(topic, number): OffsetSpec.latest() for number in range(self.topics()[topic])}
        return {place.partition: end.result().offset for place, end in self._admin.list_offsets(asked).items()}

    def stored_codecs(self, topic: str, partition: int = 0) -> set[str]:
        """Those of the batches on the broker's disk. See https://kafka.apache.org/documentation/#recordbatch."""
        log, found = (self.folder / f"data/{topic}-{partition}/{0:020}.log").read_bytes(), set()
        while log:
            found.add(CODECS[log[22] & 7])
            log = log[12 + int.from_bytes(log[8:12], "big") :]
        return found

    def _forget_topics(self) -> None:
        """A producer believes for minutes what it has learnt of a topic."""
        self._producer = self.producer()

    def _wait_for_partitions(self, topic: str, partitions: int) -> None:
        def are_led() -> bool:
            with suppress(KafkaException, KeyError):
                return len(self.ends(topic)) == partitions
            return False

        wait_for(f"{partitions} partitions of {topic}", are_led)


@contextmanager
def run_kafka(folder: Path) -> Iterator[Kafka]:
    authority = Authority(folder / "tls")
    ports = {name: free_port() for name in (*LISTENERS, "CONTROLLER")}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        line = Line(listener, ports["RELAYED"])
        advertised = ports | {"RELAYED": line.port}
        settings = _settings(folder, ports["CONTROLLER"], ports, advertised) | _security(authority)
        with (
            running(_start(folder, settings | {"process.roles": "broker,controller", "node.id": 1})),
            closing(Kafka(folder, advertised | {"SECOND": free_port()}, authority, line)) as kafka,
        ):
            yield kafka


def _security(authority: Authority) -> Json:
    modules = "org.apache.kafka.common.security"
    logins = {"PLAIN": f'{modules}.plain.PlainLoginModule required user_{LOGIN.user}="{LOGIN.password}";'}
    logins |= dict.fromkeys(SCRAM, f"{modules}.scram.ScramLoginModule required;")
    return {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.key": _pkcs8(authority.key_file).replace("\n", "\\n"),
        "ssl.keystore.certificate.chain": authority.certificate_file.read_text().replace("\n", "\\n"),
        "sasl.enabled.mechanisms": ",".join(logins),
        **{
            f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config": login
            for listener in ("sasl_plaintext", "sasl_ssl")
            for mechanism, login in logins.items()
        },
    }


def _settings(folder: Path, controller: int, ports: Mapping[str, int], advertised: Mapping[str, int]) -> Json:
    def listed(ports: Mapping[str, int]) -> str:
        return ",".join(f"{name}://127.0.0.1:{port}" for name, port in ports.items())

    protocols = LISTENERS | {"CONTROLLER": "PLAINTEXT"}
    return {
        "log.dirs": folder / "data",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": listed(ports),
        "advertised.listeners": listed(advertised),
        "listener.security.protocol.map": ",".join(f"{name}:{protocol}" for name, protocol in protocols.items()),
        "message.max.bytes": MAX_MESSAGE_BYTES,
        "offsets.topic.replication.factor": 1,
        "transaction.state.log.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "num.network.threads": 1,
        "num.io.threads": 2,
        "log.cleaner.dedupe.buffer.size": 2**21,
        "log.index.size.max.bytes": 2**16,
    }


def _pkcs8(key_file: Path) -> str:
    """Kafka reads no other form of a key."""
    key = load_pem_private_key(key_file.read_bytes(), None)
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def _start(folder: Path, settings: Json) -> Jvm:
    (folder / "server.properties").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    flags = ["-Xmx384m", *CHEAP_JVM, "-XX:-UsePerfData", f"-Djava.io.tmpdir={folder}"]
    java = [str(installed("java") / "lib/jvm/bin/java"), *flags, "-cp", f"{installed('jars/kafka')}/*"]
    users = [f"--add-scram={mechanism}=[name={LOGIN.user},password={LOGIN.password}]" for mechanism in SCRAM]
    storage = ["kafka.tools.StorageTool", "format", "--cluster-id=icepilot", "--config=server.properties"]
    storage += users if "controller" in settings["process.roles"] else ["--ignore-formatted"]
    formatted = subprocess.run([*java, *storage], cwd=folder, env={}, capture_output=True, text=True)
    if formatted.returncode != 0:
        raise RuntimeError(f"formatting Kafka's storage failed:\n{formatted.stdout}{formatted.stderr}")
    log = folder / "kafka.log"
    with log.open("w") as output:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        child = subprocess.Popen([*java, "kafka.Kafka", "server.properties"], cwd=folder, env={}, **streams)
    return Jvm(child, log, "Kafka Server started")
