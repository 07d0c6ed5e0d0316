#!/usr/bin/env bash
# `make deploy HOST=pi@board [MODELS=folder] [CERTS=folder] [METRICS=lan]`: builds the image here,
# sends it over ssh and starts it there. It needs no registry. A Mac runs this with bash 3.2.
set -euo pipefail
here=$(dirname "$0")
fail() { echo "deploy: $*" >&2; exit 1; }
# zsh and sh leave the ~ of NAME=~/folder as it is.
with_home() { if [[ $1 == \~ || $1 == \~/* ]]; then printf %s "$HOME${1:1}"; else printf %s "$1"; fi; }
quoted() { printf "'%s'" "$(printf %s "$1" | LC_ALL=C sed "s/'/'\\\\''/g")"; }
host=${HOST:-} certs=$(with_home "${CERTS:-}") models=$(with_home "${MODELS:-}") python=${PYTHON:-python3}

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
if [ -n "$models" ]; then
  [[ -d $models && -r $models ]] || fail "MODELS is '$models', which is not a folder that can be read"
  shopt -s nullglob
  model_files=("${models%/}"/*.[nN][eE][oO][nN][rR][pP][cC])  # as the server picks them: none hidden
  shopt -u nullglob
  [ ${#model_files[@]} -gt 0 ] || fail "$models holds no NAME.neonrpc; \`neonrpc pack\` and layer.save write them"
  for file in "${model_files[@]}"; do
    [[ -f $file && -r $file ]] || fail "$file is not a file that can be read, or a link to one"
  done
fi
"$here/../scripts/require.sh" docker:docker-ce ssh:openssh-client "$python:python3"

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
if [ -n "$models" ]; then
  # The server ignores a hidden folder, so it sees no model until all have arrived.
  arriving=.config/neonrpc/models/.arriving
  board "umask 077 && rm -rf $arriving && mkdir -p $arriving"
  for file in "${model_files[@]}"; do
    echo "Sending $file"
    board "umask 077 && cat >$arriving/$(quoted "${file##*/}")" <"$file" || {
      board rm -rf $arriving || true
      fail "could not send $file. The board's models are as they were"
    }
  done
  board sh -s <"$here/install_models.sh"
fi
echo "Starting it"
board sh -s -- $metrics ${certs:+tls} <"$here/start.sh"
board 'docker logs neonrpc 2>&1' | "$python" "$here/unserved.py"

echo "Healthy. Try: neonrpc check $([ -n "$certs" ] && echo "${host#*@} --tls-dir $certs" || echo "ssh://$host")"
[ $metrics != 0.0.0.0:9464 ] || echo "The live page is at http://${host#*@}:9464/"
