# Put POSTGRES_PASSWORD, SURECALL_MODEL and the provider's key in .env, then:
#   docker compose up --detach --scale worker=3
# Temporal and its UI have no login, so every port is published on loopback only.
name: surecall

# There is no default: without one, PostgreSQL refuses to start and says so.
x-postgres-password: &postgres-password ${POSTGRES_PASSWORD:-}

x-surecall-environment: &surecall-environment
  TEMPORAL_ADDRESS: temporal:7233
  SURECALL_DATABASE_URL: postgresql://surecall@postgres/surecall
  PGPASSWORD: *postgres-password
  SURECALL_TEMPORAL_UI_URL: http://localhost:8233
  SURECALL_CONSOLE_URL: http://localhost:8800

x-surecall: &surecall
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  env_file: [{ path: .env, required: false }]
  depends_on:
    postgres: { condition: service_healthy }
    temporal: { condition: service_healthy }
    temporal-namespace: { condition: service_completed_successfully }

x-temporal-setup: &temporal-setup
  image: temporalio/admin-tools:1.32.2
  restart: on-failure:5
  entrypoint: [/bin/sh]
  volumes: ["./deploy:/deploy:ro"]

x-startup: &startup
  interval: 5s
  timeout: 5s
  retries: 12
  start_period: 60s

services:
  postgres:
    image: postgres:16
    user: postgres
    restart: unless-stopped
    command: [postgres, -c, max_connections=300]
    environment:
      POSTGRES_USER: surecall
      POSTGRES_PASSWORD: *postgres-password
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      <<: *startup
      # Over TCP: the server that makes the first database listens on a socket only, and then restarts.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, surecall]

  temporal-schema:
    <<: *temporal-setup
    command: [/deploy/temporal-schema.sh]
    environment:
      SQL_PASSWORD: *postgres-password
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    image: temporalio/server:1.32.2
    restart: unless-stopped
    environment:
      DB: postgres12
      DB_PORT: 5432
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: surecall
      POSTGRES_PWD: *postgres-password
      # Fixed for good at the first start. The image's default, 4, would cap the throughput.
      NUM_HISTORY_SHARDS: ${NUM_HISTORY_SHARDS:-512}
      BIND_ON_IP: 0.0.0.0
      TEMPORAL_ALLOW_NO_AUTH: "true"
      DYNAMIC_CONFIG_FILE_PATH: /deploy/temporal.yaml
    volumes: ["./deploy:/deploy:ro"]
    ports: ["127.0.0.1:7233:7233"]
    depends_on:
      temporal-schema: { condition: service_completed_successfully }
    healthcheck:
      <<: *startup
      test: [CMD, nc, -z, 127.0.0.1, "7233"]

  temporal-namespace:
    <<: *temporal-setup
    command: [/deploy/temporal-namespace.sh]
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    depends_on:
      temporal: { condition: service_healthy }

  temporal-ui:
    image: temporalio/ui:2.56.0
    restart: unless-stopped
    environment:
      TEMPORAL_ADDRESS: temporal:7233
      TEMPORAL_CORS_ORIGINS: http://localhost:8233
      TEMPORAL_NOTIFY_ON_NEW_VERSION: "false"
      TEMPORAL_DISABLE_NEWS_FETCH: "true"
    ports: ["127.0.0.1:8233:8080"]
    depends_on:
      temporal: { condition: service_healthy }
    healthcheck:
      <<: *startup
      test: [CMD, nc, -z, 127.0.0.1, "8080"]

  worker:
    <<: *surecall
    environment:
      <<: *surecall-environment
      SURECALL_MODEL:
      OPENAI_BASE_URL:
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
    volumes: ["cache:/home/surecall/.cache"]
    # A write that is killed has an unknown outcome. Allow your longest write's timeout, and two minutes more.
    stop_grace_period: ${STOP_GRACE_PERIOD:-300s}
    healthcheck:
      test: [CMD, python, worker_health.py]
      interval: 30s
      timeout: 15s
      start_period: 120s

  console:
    <<: *surecall
    command: [surecall, console, --host, 0.0.0.0, --port, "8800"]
    environment: *surecall-environment
    ports: ["127.0.0.1:8800:8800"]
    healthcheck:
      <<: *startup
      test: [CMD, python, -c, "from urllib.request import urlopen; urlopen('http://127.0.0.1:8800/healthz', timeout=4)"]

volumes:
  postgres:
  cache:
