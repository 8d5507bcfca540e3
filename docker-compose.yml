# Tapcast, a durable Redis, Prometheus and Grafana. There is no default password:
# run `sh deploy/new-secrets.sh .env` once. See docs/deployment.md.
name: tapcast

x-service: &service
  restart: unless-stopped
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates by itself

services:
  tapcast:
    <<: *service
    build: .
    image: tapcast:0.3.0
    pull_policy: never # built here; it is in no registry
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    environment:
      TAPCAST_STORE: redis://:${REDIS_PASSWORD:?run sh deploy/new-secrets.sh .env}@redis:6379
      TAPCAST_ADMIN_TOKEN: ${TAPCAST_ADMIN_TOKEN:?run sh deploy/new-secrets.sh .env}
      TAPCAST_WRITE_TOKEN: ${TAPCAST_WRITE_TOKEN:?run sh deploy/new-secrets.sh .env}
      TAPCAST_READ_TOKEN: ${TAPCAST_READ_TOKEN:?run sh deploy/new-secrets.sh .env}
    ports: ["8000:8000"]
    networks: [default, store]
    stop_grace_period: 30s
    depends_on:
      redis:
        condition: service_healthy

  # Started only with --profile connect. See docs/connect.md.
  connect:
    <<: *service
    profiles: [connect]
    image: tapcast:0.3.0
    pull_policy: never
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    hostname: tapcast-connect # its certificate names it
    command: [connect, /etc/connect.toml, --state, /data/connect, --metrics, "0.0.0.0:9464"]
    environment:
      TAPCAST_URL: http://tapcast:8000
      TAPCAST_TOKEN: ${TAPCAST_WRITE_TOKEN:?run sh deploy/new-secrets.sh .env}
    env_file:
      - {path: connect.env, required: false}
    volumes:
      - {type: bind, source: ./connect.toml, target: /etc/connect.toml, read_only: true}
      - connect:/data
    healthcheck:
      disable: true # the image's own check is for the service
    stop_grace_period: 30s
    depends_on: [tapcast]

  redis:
    <<: *service
    image: redis:8.2
    # With "always", a write is on disk before Tapcast acknowledges it.
    command:
      - redis-server
      - --appendonly
      - "yes"
      - --appendfsync
      - always
      - --maxmemory-policy
      - noeviction
      - --requirepass
      - ${REDIS_PASSWORD:?run sh deploy/new-secrets.sh .env}
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 5s
      start_period: 5m # loading a long log
    volumes: ["redis:/data"]
    networks: [store]

  # Not published, because it has no login. Grafana shows its data and its alerts.
  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=90d
    secrets: [read_token]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  grafana:
    <<: *service
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run sh deploy/new-secrets.sh .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/tapcast.json
      # Without these it would call grafana.com or gravatar.com.
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_PLUGINS_PUBLIC_KEY_RETRIEVAL_DISABLED: "true"
      GF_PLUGINS_PLUGIN_ADMIN_ENABLED: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_SECURITY_DISABLE_GRAVATAR: "true"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

networks:
  store:
    internal: true

secrets:
  read_token:
    environment: TAPCAST_READ_TOKEN

volumes:
  connect:
  redis:
  prometheus:
  grafana:
