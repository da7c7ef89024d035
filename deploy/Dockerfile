# From the root of a checkout: docker build --file deploy/Dockerfile --tag icepilot .
# No Docker engine has built this file yet: see docs/operations.md.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --workspace --locked --release && strip -o /icepilot target/release/icepilot

# The builds that the tests use. They hold their own paths, so they must stay in /opt/icepilot.
FROM python:3.13-slim-bookworm AS programs
ENV ICEPILOT_CACHE=/opt/icepilot
COPY scripts /source/scripts
RUN /source/scripts/install-duckdb

# For compose.yaml, since MinIO no longer publishes images.
FROM programs AS minio
RUN /opt/icepilot/venv/bin/python /source/scripts/install_program.py /opt/icepilot minio \
    && useradd --system --create-home minio && install -d -o minio /data
USER minio
# A folder there is a bucket.
CMD ["sh", "-c", "mkdir -p /data/lake && exec /opt/icepilot/minio/bin/minio server /data"]

FROM debian:bookworm-slim AS icepilot
RUN apt-get update && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 icepilot \
    && useradd --uid 10001 --gid icepilot --home-dir /var/lib/icepilot icepilot \
    && install -d -o icepilot -g icepilot -m 0700 /var/lib/icepilot
COPY --from=programs /opt/icepilot/duckdb /opt/icepilot/duckdb
COPY --from=build /icepilot /usr/local/bin/icepilot
ENV ICEPILOT_CACHE=/opt/icepilot
USER 10001:10001
VOLUME /var/lib/icepilot
# Every command reads ./icepilot.toml, so mount the config here.
WORKDIR /etc/icepilot
EXPOSE 5433 3307 50051 8181
HEALTHCHECK --interval=10s --start-period=30s CMD ["curl", "--fail", "--silent", "http://127.0.0.1:8181/readyz"]
ENTRYPOINT ["icepilot"]
CMD ["serve", "--config", "/etc/icepilot/icepilot.toml"]
