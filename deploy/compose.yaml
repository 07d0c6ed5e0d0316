# On the board: docker compose up --detach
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
