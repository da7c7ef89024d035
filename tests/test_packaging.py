"""The release archive, and the files of deploy/ as far as they can be checked without systemd or a Docker engine."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import trustme

from .harness.install import try_install
from .harness.process import binary
from .harness.services import installed

ROOT = Path(__file__).parent.parent
DEPLOY = ROOT / "deploy"
SECRETS = {name: name.lower() * 3 for name in ("ADMIN_PASSWORD", "AUDIT_KEY", "CLUSTERS_PASSWORD", "STORAGE_PASSWORD")}


def succeed(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose(secrets):
    program = installed("compose") / "bin/docker-compose"
    return [program, "--file", DEPLOY / "compose.yaml", "--env-file", secrets, "config", "--format", "json"]


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    # The unoptimized binary is large.
    variables = os.environ | {"ICEPILOT_BINARY": str(binary()), "GZIP": "-1"}
    yield Path(succeed(ROOT / "scripts/release", ".", cwd=folder, env=variables).strip())
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def unpacked(archive):
    succeed("tar", "-xzf", archive, cwd=archive.parent)
    return archive.with_name(archive.name.removesuffix(".tar.gz"))


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """As Compose itself resolves them."""
    secrets = tmp_path_factory.mktemp("compose") / "secrets"
    secrets.write_text("".join(f"{name}={value}\n" for name, value in SECRETS.items()))
    return json.loads(succeed(*compose(secrets), env={}))["services"]


def test_the_archive_has_a_checksum_and_all_that_an_install_needs(archive, unpacked):
    version = succeed(unpacked / "icepilot", "--version").split()[-1]
    assert re.fullmatch(rf"icepilot-{re.escape(version)}-\w+-unknown-linux-\w+\.tar\.gz", archive.name)
    succeed("sha256sum", "--check", f"{archive.name}.sha256", cwd=archive.parent)
    for name in ("LICENSE", "README.md", "docs/operations.md", "deploy/icepilot.service", "deploy/icepilot.toml"):
        assert (unpacked / name).is_file(), name
    for name in ("icepilot.bash", "_icepilot", "icepilot.fish"):
        assert "serve" in (unpacked / "completions" / name).read_text(), name


def test_the_archive_finds_duckdb_by_its_own_script(unpacked):
    succeed(unpacked / "scripts/install-duckdb", cwd=unpacked)


def test_the_archive_runs_the_demo_and_serves_the_console(unpacked, tmp_path, monkeypatch):
    monkeypatch.setenv("ICEPILOT_BINARY", str(unpacked / "icepilot"))
    try_install(tmp_path)


@pytest.mark.parametrize("has_options", [False, True])
def test_the_example_config_is_valid(tmp_path, has_options):
    config = (DEPLOY / "icepilot.toml").read_text()
    if has_options:
        certificate = trustme.CA().issue_cert("localhost")
        certificate.cert_chain_pems[0].write_to_path(tmp_path / "certificate.pem")
        certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
        config = re.sub(r"^# (?=\[|[\w.]+ = )", "", config, flags=re.MULTILINE)
    (tmp_path / "icepilot.toml").write_text(config)
    succeed(binary(), "check", cwd=tmp_path, env=SECRETS | {"POSTGRES_PASSWORD": "secret"})


def test_the_config_of_each_replica_is_valid_in_its_container(services):
    for replica in (services["icepilot-1"], services["icepilot-2"]):
        [folder] = [mount["source"] for mount in replica["volumes"] if mount["target"] == "/etc/icepilot"]
        succeed(binary(), "check", cwd=folder, env=replica["environment"])


def test_each_container_gets_the_files_and_variables_that_it_names(services):
    stages = re.findall(r"^FROM \S+ AS (\w+)$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    for name, service in services.items():
        assert "image" in service or service["build"]["target"] in stages, name
        for path in (Path(mount["source"]) for mount in service["volumes"] if mount["type"] == "bind"):
            text = "".join(file.read_text() for file in (path.iterdir() if path.is_dir() else [path]))
            assert set(re.findall(r"\${(?:env:|ENV:)?(\w+)}", text)) <= set(service["environment"]), path


def test_the_compose_file_has_no_default_secret_and_publishes_only_on_loopback(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    refused = subprocess.run(compose(os.devnull), capture_output=True, text=True, env={})
    assert refused.returncode != 0
    assert "set it in deploy/.env" in refused.stderr


def test_the_compose_file_has_the_versions_that_the_tests_run(services):
    def version(program, package):
        return re.search(rf"{package}==([\d.]+)", (installed(program) / "installed").read_text())[1]

    assert services["trino"]["image"] == f"trinodb/trino:{version('trino', 'trino-server')}"
    assert services["spark"]["image"].startswith(f"apache/spark:{version('spark', 'pyspark')}-")
    assert services["postgres"]["image"] == f"postgres:{version('postgres', 'postgresql').partition('.')[0]}"
    rust = re.search(r'rust-version = "(.*)"', (ROOT / "Cargo.toml").read_text())[1]
    assert f"FROM rust:{rust}-" in (DEPLOY / "Dockerfile").read_text()
