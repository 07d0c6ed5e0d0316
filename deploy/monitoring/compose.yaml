# On the laptop, so that monitoring does not disturb what it measures. List your boards in
# boards.yaml, run `docker compose up --detach`, and open http://localhost:3000.
name: neonrpc-monitoring
services:
  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - .:/etc/prometheus:ro
      - prometheus:/prometheus
  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/neonrpc/dashboard.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/neonrpc.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/neonrpc.yaml:ro
      - ./grafana/dashboard.json:/etc/neonrpc/dashboard.json:ro
volumes:
  prometheus:
