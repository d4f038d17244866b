# Pawl on one machine with a GPU. Run ./prepare first; docs/deployment.md has the steps.
name: pawl

x-confined: &confined
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging: {driver: local}

x-pawl: &pawl
  <<: *confined
  image: ${PAWL_IMAGE:-pawl:0.1.0}
  pull_policy: never
  init: true
  read_only: true
  cap_drop: [ALL]
  stop_grace_period: 40s # Pawl drains for up to 25
  env_file:
    - {path: ./secrets/tools.env, required: false} # your tools' credentials
  environment:
    PAWL_URL: ${PAWL_URL:?Run ./prepare first}
    DATABASE_URL: postgresql://pawl_app:${DATABASE_PASSWORD:?}@postgres:5432/pawl
    MODEL_URL: http://vllm:8000/v1
    MODEL_NAME: ${MODEL_NAME:-Qwen/Qwen3-8B}
    MODEL_API_KEY: ${MODEL_API_KEY:?}
    QDRANT_API_KEY: ${QDRANT_API_KEY:?}
    OPA_TOKEN: ${OPA_TOKEN:?}
  volumes:
    - ./workspace:/workspace:ro
    - state:/workspace/.pawl
    - ./secrets/pawl:/run/secrets/pawl:ro
    - ./models/embeddings:/models/embeddings:ro
  tmpfs: [/tmp]

x-serving: &serving
  <<: *pawl
  networks: [outside, data, models]
  depends_on:
    migrate: {condition: service_completed_successfully}
    opa: {condition: service_started}
    qdrant: {condition: service_started}
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import http.client as h; c = h.HTTPConnection('127.0.0.1:8080'); c.request('GET', '/readyz'); assert c.getresponse().status == 200
    interval: 10s
    timeout: 5s
    start_period: 60s

services:
  migrate:
    <<: *pawl
    command: [migrate]
    restart: "no"
    networks: [data]
    depends_on:
      postgres: {condition: service_healthy}

  server:
    <<: *serving
    command: [serve, --no-worker, --host, 0.0.0.0, --port, "8080"]
    ports: ["${PAWL_LISTEN:-127.0.0.1:8080}:8080"] # plain HTTP, for a TLS proxy on this machine

  worker:
    <<: *serving
    command: [worker, --host, 0.0.0.0, --port, "8080"]
    scale: ${PAWL_WORKERS:-2}

  postgres:
    <<: *confined
    image: ${POSTGRES_IMAGE:-postgres:15}
    command: [postgres, -c, max_connections=200]
    shm_size: 256m
    stop_grace_period: 60s
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
      DATABASE_PASSWORD: ${DATABASE_PASSWORD:?}
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./postgres.sql:/docker-entrypoint-initdb.d/pawl.sql:ro
    networks: [data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1] # while it sets itself up, it answers only on its socket
      interval: 2s
      start_period: 60s

  qdrant:
    <<: *confined
    image: ${QDRANT_IMAGE:-qdrant/qdrant:v1.21.0}
    cap_drop: [ALL]
    environment:
      QDRANT__TELEMETRY_DISABLED: "true"
      QDRANT__SERVICE__API_KEY: ${QDRANT_API_KEY:?}
    volumes: ["qdrant:/qdrant/storage"]
    networks: [data]

  opa:
    <<: *confined
    image: ${OPA_IMAGE:-openpolicyagent/opa:1.17.0-static}
    read_only: true
    cap_drop: [ALL]
    command:
      - run
      - --server
      - --skip-version-check
      - --log-level=error
      - --addr=0.0.0.0:8181
      - --tls-cert-file=/run/secrets/opa/cert.pem
      - --tls-private-key-file=/run/secrets/opa/key.pem
      - --authentication=token
      - --authorization=basic
      - /opa-access.rego
    environment:
      OPA_TOKEN: ${OPA_TOKEN:?}
    volumes:
      - ./secrets/opa:/run/secrets/opa:ro
      - ./opa-access.rego:/opa-access.rego:ro
    networks: [data]

  # Its key does not cover /invocations, which runs inference. So only Pawl shares its network.
  vllm:
    <<: *confined
    image: ${VLLM_IMAGE:-vllm/vllm-openai:v0.35.0}
    command:
      - /models/chat
      - --served-model-name=${MODEL_NAME:-Qwen/Qwen3-8B}
      - --port=8000
      - --enable-auto-tool-choice
      - --tool-call-parser=hermes
      - --reasoning-parser=qwen3
    environment:
      VLLM_API_KEY: ${MODEL_API_KEY:?}
      VLLM_NO_USAGE_STATS: "1"
      DO_NOT_TRACK: "1"
      VLLM_HOST_IP: 127.0.0.1 # or it looks for its address by way of a public one
      HF_HUB_OFFLINE: "1"
      HF_HUB_DISABLE_TELEMETRY: "1"
    shm_size: 8g
    volumes: ["./models/chat:/models/chat:ro"]
    networks: [models]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

networks:
  outside: {} # for callers, and for the APIs that tools call
  data: {internal: true}
  models: {internal: true}

volumes:
  state: {}
  postgres: {}
  qdrant: {}
