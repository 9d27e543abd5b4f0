# See docs/production.md. The four secrets have no defaults and must be set in .env.
name: trailrank

x-trailrank: &trailrank
  build: .
  image: trailrank
  init: true
  restart: unless-stopped
  stop_grace_period: 45s
  volumes:
    - data:/data
    - ./logs:/logs:ro
  environment:
    TRAILRANK_GRAPH_URL: bolt://neo4j:7687
    TRAILRANK_GRAPH_PASSWORD: ${NEO4J_PASSWORD:?set it in .env}
    TRAILRANK_INDEX_URL: http://elastic:${ELASTIC_PASSWORD:?set it in .env}@elasticsearch:9200
    TRAILRANK_MODEL_URL: http://models:8001
    TRAILRANK_SEARCH_KEY: ${TRAILRANK_SEARCH_KEY:?set it in .env}
    TRAILRANK_ADMIN_KEY: ${TRAILRANK_ADMIN_KEY:?set it in .env}
  depends_on:
    neo4j: { condition: service_healthy }
    elasticsearch: { condition: service_healthy }

x-checks: &checks
  interval: 10s
  timeout: 10s
  start_period: 10m

x-models: &models
  <<: *trailrank
  command: [model-server, --host, 0.0.0.0, --port, "8001"]
  networks:
    default:
      aliases: [models]
  healthcheck:
    <<: *checks
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8001/readyz')"]

x-nightly: &nightly
  <<: *trailrank
  # Runs the command daily at 03:17 UTC, which is 11820 seconds after midnight.
  entrypoint: [sh, -c, 'while sleep $$((86400 - ($$(date +%s) - 11820) % 86400)); do trailrank "$$@"; done', sh]
  command: [nightly, /logs, --budget, 30m]

x-gpu: &gpu
  profiles: [gpu]
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

services:
  neo4j:
    image: neo4j:5.26-community
    restart: unless-stopped
    ports: ["127.0.0.1:7474:7474", "127.0.0.1:7687:7687"]
    volumes: [graph:/data]
    environment:
      NEO4J_AUTH: neo4j/${NEO4J_PASSWORD:?set it in .env}
      NEO4J_server_memory_heap_max__size: 2g
      NEO4J_server_memory_pagecache_size: 2g
      NEO4J_dbms_usage__report_enabled: "false"
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, 'cypher-shell -u neo4j -p "$${NEO4J_AUTH#*/}" "RETURN 1"']

  elasticsearch:
    image: elasticsearch:9.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:9200:9200"]
    volumes: [index:/usr/share/elasticsearch/data]
    environment:
      ELASTIC_PASSWORD: ${ELASTIC_PASSWORD:?set it in .env}
      ES_JAVA_OPTS: -Xms2g -Xmx2g
      discovery.type: single-node
      xpack.security.enabled: "true"
      xpack.security.autoconfiguration.enabled: "false"
    healthcheck:
      <<: *checks
      test: [CMD-SHELL, 'curl -fsu "elastic:$$ELASTIC_PASSWORD" "127.0.0.1:9200/_cluster/health?wait_for_status=yellow"']

  api:
    <<: *trailrank
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]

  models-cpu:
    <<: *models
    profiles: [cpu]

  nightly-cpu:
    <<: *nightly
    profiles: [cpu]

  models-gpu:
    <<: [*gpu, *models]

  nightly-gpu:
    <<: [*gpu, *nightly]

volumes:
  data:
  graph:
  index:
