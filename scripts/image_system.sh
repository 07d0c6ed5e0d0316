#!/usr/bin/env bash
# image_system.sh ARCH, in the Dockerfile: installs a compiler, and unpacks ARCH's Python into
# /image and its headers into /headers. None of ARCH's programs is run.
set -euo pipefail
arch=$1
case $arch in
  arm64) machine=aarch64 ;;
  amd64) machine=x86_64 ;;
  *) echo "neonrpc needs a 64-bit system (arm64 or amd64), and the target is $arch" >&2; exit 1 ;;
esac
echo $machine >/machine

compiler=g++
[ "$arch" = "$(dpkg --print-architecture)" ] || compiler=g++-${machine/_/-}-linux-gnu
apt-get update -qq
apt-get install -qq --no-install-recommends ca-certificates python3-venv $compiler >/dev/null

# With an empty status file, apt fetches everything that the packages depend on.
mkdir -p /fetch/{lists,archives}/partial
touch /fetch/status
foreign=(-qq -o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o Dir::State::status=/fetch/status
  -o Dir::State::lists=/fetch/lists -o Dir::Cache::archives=/fetch/archives)
cd /fetch
apt-get "${foreign[@]}" update
apt-get "${foreign[@]}" install --download-only --no-install-recommends python3 libstdc++6
apt-get "${foreign[@]}" download libpython3.11-dev
dpkg-deb --extract libpython3.11-dev_*.deb /headers
for package in archives/*.deb; do dpkg-deb --extract "$package" /image; done

# Of the programs only Python stays, and of the documents only the licences.
find /image/{,usr/}{s,}bin ! -type d ! -name python3 ! -name python3.11 -delete 2>/dev/null || true
find /image/usr/share/doc ! -type d ! -name copyright -delete
rm -rf /image/usr/share/{info,locale,man}
