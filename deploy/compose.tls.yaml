# CERTS=$HOME/certs docker compose -f compose.yaml -f compose.tls.yaml up --detach
services:
  neonrpc:
    # The owner of the key, which is private.
    user: ${CERTS_OWNER:-1000:1000}
    volumes:
      - ${CERTS:?set CERTS to a folder from neonrpc certs}:/certs:ro
