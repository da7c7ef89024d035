# Two replicas with PostgreSQL, MinIO, Trino and Spark, to try on one machine. It needs a checkout, and four secrets
# in deploy/.env. No Docker engine has run this file yet: see docs/operations.md.
name: icepilot

x-replica: &replica
  build:
    context: ..
    dockerfile: deploy/Dockerfile
    target: icepilot
  environment:
    ADMIN_PASSWORD: ${ADMIN_PASSWORD:?set it in deploy/.env}
    AUDIT_KEY: ${AUDIT_KEY:?set it in deploy/.env}
    CLUSTERS_PASSWORD: ${CLUSTERS_PASSWORD:?set it in deploy/.env}
    STORAGE_PASSWORD: ${STORAGE_PASSWORD:?set it in deploy/.env}
  networks:
    default:
      # Trino and Spark reach the catalog by this name, on either replica.
      aliases: [icepilot]
  depends_on:
    postgres: { condition: service_healthy }
    minio: { condition: service_healthy }
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Keep it well above drain_timeout.
  stop_grace_period: 60s
  restart: unless-stopped

services:
  icepilot-1:
    <<: *replica
    hostname: icepilot-1
    ports: ["127.0.0.1:5433:5433", "127.0.0.1:3307:3307", "127.0.0.1:50051:50051", "127.0.0.1:8181:8181"]
    volumes: ["./compose/icepilot:/etc/icepilot:ro", "icepilot-1:/var/lib/icepilot"]

  icepilot-2:
    <<: *replica
    hostname: icepilot-2
    ports: ["127.0.0.1:5434:5433", "127.0.0.1:3308:3307", "127.0.0.1:50052:50051", "127.0.0.1:8182:8181"]
    volumes: ["./compose/icepilot:/etc/icepilot:ro", "icepilot-2:/var/lib/icepilot"]

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: icepilot
      POSTGRES_PASSWORD: ${STORAGE_PASSWORD}
    volumes:
      - ./compose/postgres.sql:/docker-entrypoint-initdb.d/icepilot.sql:ro
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, which is off while the databases are being made.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=icepilot]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  minio:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: minio
    environment:
      MINIO_ROOT_USER: icepilot
      MINIO_ROOT_PASSWORD: ${STORAGE_PASSWORD}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["minio:/data"]
    healthcheck:
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:9000/minio/health/cluster')"]
      interval: 5s
      start_period: 60s
    restart: unless-stopped

  trino:
    image: trinodb/trino:434
    environment:
      CLUSTERS_PASSWORD: ${CLUSTERS_PASSWORD}
      STORAGE_PASSWORD: ${STORAGE_PASSWORD}
    volumes: ["./compose/trino.properties:/etc/trino/catalog/lake.properties:ro"]
    # The image takes 80% of what it sees for its heap.
    mem_limit: 4g
    restart: unless-stopped

  spark:
    image: apache/spark:4.1.2-scala2.13-java17-ubuntu
    command:
      - /opt/spark/bin/spark-submit
      - --properties-file=/etc/spark.properties
      - --class=org.apache.spark.sql.connect.service.SparkConnectServer
      - spark-internal
    environment:
      CLUSTERS_PASSWORD: ${CLUSTERS_PASSWORD}
      AWS_ACCESS_KEY_ID: icepilot
      AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD}
      AWS_REGION: us-east-1
    volumes: ["./compose/spark.properties:/etc/spark.properties:ro", "spark:/opt/spark/work-dir"]
    mem_limit: 4g
    restart: unless-stopped

volumes:
  icepilot-1:
  icepilot-2:
  postgres:
  minio:
  spark:
