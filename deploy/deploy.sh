#!/usr/bin/env bash
# `make deploy HOST=pi@board [CERTS=folder] [METRICS=lan]`: builds the image here, sends it over
# ssh and starts it there. It needs no registry.
set -euo pipefail
here=$(dirname "$0")
fail() { echo "deploy: $*" >&2; exit 1; }
host=${HOST:-} certs=${CERTS:-}
certs=${certs/#\~/$HOME}

[[ $host =~ ^[[:alnum:]_][][:alnum:]_.@:%-]*$ ]] || fail "name the board, as in: make deploy HOST=pi@board"
case $(echo "${METRICS:-}" | tr '[:upper:]' '[:lower:]') in
  "") metrics=default ;;
  lan) metrics=0.0.0.0:9464 ;;
  loopback) metrics=127.0.0.1:9464 ;;
  *) fail "METRICS is '$METRICS'; expected lan or loopback" ;;
esac
server_files=(ca.crt server.crt server.key)
for file in "${server_files[@]}"; do
  [ -z "$certs" ] || [ -r "$certs/$file" ] || fail "cannot read $certs/$file; \`neonrpc certs HOST\` writes such a folder"
done
"$here/../scripts/require.sh" docker:docker-ce ssh:openssh-client

# One login serves every step, so a password is asked for once.
socket=$(mktemp -d /tmp/neonrpc.XXXXXX)
board() { ssh -o ControlMaster=auto -o ControlPersist=600 -o ControlPath="$socket/ssh" -- "$host" "$@"; }
trap 'ssh -o ControlPath="$socket/ssh" -O exit -- "$host" 2>/dev/null; rm -rf "$socket"' EXIT

# 32-bit Raspberry Pi OS runs a 64-bit kernel, so uname alone would not tell.
system=$(board 'echo "$(uname -m) $(getconf LONG_BIT)"' | tail -n 1) || fail "cannot log in to $host"
case $system in
  "aarch64 64") arch=arm64 ;;
  "x86_64 64") arch=amd64 ;;
  *" 32") fail "$host runs a 32-bit system. neonrpc needs a 64-bit one, such as Raspberry Pi OS (64-bit)" ;;
  *) fail "$host is '$system'; the image is for aarch64 and x86_64" ;;
esac
board docker version >/dev/null ||
  fail "docker does not work on $host; install it there, and add the user to the docker group"

echo "Building the $arch image"
DOCKER_BUILDKIT=1 docker build --platform "linux/$arch" --tag neonrpc "$here/.." || {
  docker buildx version >/dev/null 2>&1 ||
    fail "the build needs BuildKit. Install docker-buildx, or docker-buildx-plugin from Docker's own repository"
  exit 1
}
echo "Sending it to $host"
docker save neonrpc | gzip -1 | board docker load
if [ -n "$certs" ]; then
  # The authority's key and the client's files stay here.
  tar -C "$certs" -cf - "${server_files[@]}" |
    board 'umask 077 && mkdir -p .config/neonrpc/certs && tar -C .config/neonrpc/certs -xmof -'
fi
board sh -s -- $metrics ${certs:+tls} <"$here/start.sh"

echo "Healthy. Try: neonrpc check $([ -n "$certs" ] && echo "${host#*@} --tls-dir $certs" || echo "ssh://$host")"
[ $metrics != 0.0.0.0:9464 ] || echo "The live page is at http://${host#*@}:9464/"
