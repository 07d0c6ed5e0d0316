#!/usr/bin/env bash
# debian_root.sh TARGET ARCH VARIANT PACKAGES: a Debian 12 tree, from this machine's own mirror.
set -euo pipefail
target=$1 arch=$2 variant=$3 packages=$4
[ ! -e "$target" ] || exit 0
"$(dirname "$0")/require.sh" mmdebstrap:mmdebstrap
sources=()
for file in /etc/apt/sources.list.d/debian.sources /etc/apt/sources.list; do
  if grep -qs bookworm $file; then sources=("$file"); break; fi
done
mode=auto
[ "$variant" != extract ] || [ "$(id -u)" = 0 ] || mode=chrootless
mkdir -p "$(dirname "$target")"
rm -rf "$target.partial"
mmdebstrap --quiet --mode=$mode --format=directory --variant="$variant" --arch="$arch" --include="$packages" \
  bookworm "$target.partial" "${sources[@]}"
mv "$target.partial" "$target"
