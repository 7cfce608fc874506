# A cluster on one machine, to try. With one broker it does not survive the loss of a disk.
#
#   export PASSWORD=$(openssl rand -hex 16)
#   docker compose -f deploy/compose.yaml up --build
#   docker compose -f deploy/compose.yaml exec capture weir project list
name: weir

x-weir: &weir
  build: ..
  restart: unless-stopped
  # Longer than shutdown_timeout.
  stop_grace_period: 15s
  environment:
    WEIR_KAFKA_BROKERS: kafka:9092
    WEIR_CLICKHOUSE_URL: http://weir:${PASSWORD:?choose one, of letters and digits}@clickhouse:8123
    WEIR_POSTGRES_URL: postgres://weir:${PASSWORD}@postgres/weir
    WEIR_ETCD_ENDPOINTS: http://etcd:2379
  depends_on:
    kafka: { condition: service_started }
    clickhouse: { condition: service_started }
    postgres: { condition: service_healthy }
    etcd: { condition: service_started }

services:
  capture:
    <<: *weir
    command: [serve, --role, capture]
    ports: ["127.0.0.1:8000:8000"]

  pipeline:
    <<: *weir
    command: [serve, --role, pipeline]
    deploy: { replicas: 2 }

  identity:
    <<: *weir
    command: [serve, --role, identity]
    deploy: { replicas: 2 }

  kafka:
    image: apache/kafka:4.1.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]

  clickhouse:
    image: clickhouse/clickhouse-server:26.7
    environment:
      CLICKHOUSE_USER: weir
      CLICKHOUSE_PASSWORD: ${PASSWORD}
    volumes: ["clickhouse:/var/lib/clickhouse"]

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: weir
      POSTGRES_PASSWORD: ${PASSWORD}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, weir]
      interval: 2s
      retries: 30
    volumes: ["postgres:/var/lib/postgresql/data"]

  etcd:
    image: quay.io/coreos/etcd:v3.5.21
    environment:
      ETCD_DATA_DIR: /var/lib/etcd
      ETCD_LISTEN_CLIENT_URLS: http://0.0.0.0:2379
      ETCD_ADVERTISE_CLIENT_URLS: http://etcd:2379
    volumes: ["etcd:/var/lib/etcd"]

volumes: { kafka: {}, clickhouse: {}, postgres: {}, etcd: {} }
