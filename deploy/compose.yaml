# On the board: MODELS=$HOME/models docker compose up --detach
# This serves the board's loopback, for ssh://. compose.tls.yaml opens it to the LAN.
name: neonrpc
services:
  neonrpc:
    image: neonrpc
    build: ..
    network_mode: host
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    # For models that only you may read, set MODELS_OWNER=$(id -u):$(id -g).
    user: ${MODELS_OWNER:-65532:65532}
    volumes:
      # The short form would take MODELS=models for the name of a volume.
      - type: bind
        source: ${MODELS:-./models}
        target: /models
        read_only: true
        bind: {create_host_path: true}
    logging:
      options:
        max-size: 5m
    environment:
      # Passed on from your shell if set. NEONRPC_METRICS=0.0.0.0:9464 opens the metrics to the LAN.
      NEONRPC_METRICS:
      NEONRPC_MEMORY_BUDGET:
      NEONRPC_THREADS:
      NEONRPC_MAX_OUTAGE:
      NEONRPC_BOARD:
