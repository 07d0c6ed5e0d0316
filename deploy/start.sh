#!/bin/sh
# start.sh METRICS_ADDRESS|default [tls], on the board: replaces the container, and waits until it
# is healthy.
set -eu
metrics=$1 tls=${2:-}
settings=$HOME/.config/neonrpc/env models=$HOME/.config/neonrpc/models
# Docker lets --env win over --env-file, so a default is passed only where the file has no value.
is_in_settings() { grep -qs "^[^#=]*$1=" "$settings"; }

set --
[ ! -f "$settings" ] || set -- --env-file "$settings"
if [ "$metrics" != default ]; then
  set -- "$@" --env "NEONRPC_METRICS=$metrics"
elif ! is_in_settings NEONRPC_METRICS; then
  set -- "$@" --env NEONRPC_METRICS=127.0.0.1:9464
fi
[ -z "$tls" ] || set -- "$@" --volume "$HOME/.config/neonrpc/certs:/certs:ro"
[ ! -d "$models" ] || set -- "$@" --volume "$models:/models:ro"
if [ -n "$tls" ] || [ -d "$models" ]; then
  # The key and the models are private to this user, so the server runs as this user.
  set -- "$@" --user "$(id -u):$(id -g)"
fi
# Docker masks the device tree, which has the board's name.
board=$(tr -d '\0' 2>/dev/null </proc/device-tree/model) || board=
[ -z "$board" ] || is_in_settings NEONRPC_BOARD || set -- "$@" --env "NEONRPC_BOARD=$board"

if docker container inspect neonrpc >/dev/null 2>&1; then
  docker stop neonrpc >/dev/null
  docker rm neonrpc >/dev/null
fi
docker run --detach --name neonrpc --restart unless-stopped --network host --read-only \
  --cap-drop ALL --security-opt no-new-privileges --log-opt max-size=5m "$@" neonrpc >/dev/null

# Models may take minutes to load. Docker ends "starting" once the image's start period is over.
while true; do
  case $(docker container inspect --format '{{.State.Health.Status}} {{.RestartCount}}' neonrpc) in
    "healthy 0") exit 0 ;;
    "starting 0") sleep 1 ;;
    *) break ;;
  esac
done
echo "deploy: the server did not become healthy. Its log ends:" >&2
docker logs --tail 5 neonrpc >&2
exit 1
