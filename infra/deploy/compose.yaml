# A whole cluster on one Docker host. In this folder:
#
#   (umask 077; for name in POSTGRES_PASSWORD S3_SECRET PREFECT_PASSWORD RAY_AUTH_TOKEN; do
#       echo "$name=$(openssl rand -hex 32)"; done > .env)
#   docker compose up --build --wait
#   docker compose exec ray-head attnflow run demo compute.storage=s3://attnflow/store
#
# Only the two UIs are published, and only on loopback.
name: attnflow

x-attnflow: &attnflow
  image: attnflow
  pull_policy: never # it is built here; an image of that name in a registry is a stranger's
  init: true
  restart: unless-stopped

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: attnflow
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?see the top of compose.yaml}

x-s3: &s3
  <<: *s3-keys
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-ray: &ray
  <<: *s3
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?see the top of compose.yaml}

x-patience: &patience
  interval: 10s
  start_period: 3m

services:
  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: attnflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    configs:
      - { source: databases, target: /docker-entrypoint-initdb.d/databases.sql }
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      <<: *patience
      test: pg_isready --host 127.0.0.1 --username attnflow

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Its master, volume server and filer ask for no key, so they stay on the container's loopback.
    command: >-
      server -s3 -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.ip.bind=0.0.0.0
      -s3.port.iceberg=0 -master.peers=none -master.telemetry=false
    environment: *s3-keys
    volumes: [s3:/data]
    healthcheck: # it also makes the bucket
      <<: *patience
      test: >-
        echo s3.bucket.list | weed shell -master=127.0.0.1:9333 | grep -qw attnflow ||
        { echo s3.bucket.create -name attnflow | weed shell -master=127.0.0.1:9333; false; }

  mlflow:
    <<: *attnflow
    build: { context: ../.., dockerfile: infra/deploy/Dockerfile }
    pull_policy: build
    command: >-
      mlflow server --host 0.0.0.0 --port 5000 --workers 2
      --allowed-hosts mlflow:5000,localhost:5000,127.0.0.1:5000
    environment:
      <<: *s3
      MLFLOW_BACKEND_STORE_URI: postgresql+psycopg://attnflow:${POSTGRES_PASSWORD:?}@postgres/mlflow
      MLFLOW_ARTIFACTS_DESTINATION: s3://attnflow/mlflow
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: { condition: service_healthy }
      s3: { condition: service_healthy }
    healthcheck:
      <<: *patience
      test: wget -qO- http://127.0.0.1:5000/health

  prefect:
    <<: *attnflow
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_API_AUTH_STRING: attnflow:${PREFECT_PASSWORD:?see the top of compose.yaml}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://localhost:4200
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://attnflow:${POSTGRES_PASSWORD:?}@postgres/prefect
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /srv/runs/ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *patience
      test: wget -qO- http://127.0.0.1:4200/api/health

  # The flow runs here, and takes no part in the work.
  ray-head:
    <<: *attnflow
    command: ray start --block --head --port 6379 --num-cpus 0 --include-dashboard false
    environment:
      <<: *ray
      RAY_ADDRESS: auto
      MLFLOW_TRACKING_URI: http://mlflow:5000
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: attnflow:${PREFECT_PASSWORD:?}
    shm_size: 2g
    volumes: [work:/srv/runs]
    depends_on:
      mlflow: { condition: service_healthy }
      prefect: { condition: service_healthy }
    healthcheck:
      <<: *patience
      test: ray health-check --address 127.0.0.1:6379

  ray-worker:
    <<: *attnflow
    command: ray start --block --address ray-head:6379
    environment: *ray
    shm_size: 2g
    # gpus: all
    depends_on:
      ray-head: { condition: service_healthy }

configs:
  databases:
    content: |
      CREATE DATABASE mlflow;
      CREATE DATABASE prefect;

volumes:
  postgres:
  s3:
  work:
