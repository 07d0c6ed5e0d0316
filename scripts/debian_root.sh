#!/usr/bin/env bash
# debian_root.sh TARGET ARCH VARIANT PACKAGES [SUITE]: a Debian tree, from this machine's own mirror.
set -euo pipefail
target=$1 arch=$2 variant=$3 packages=$4 suite=${5:-bookworm}
[ ! -e "$target" ] || exit 0
"$(dirname "$0")/require.sh" mmdebstrap:mmdebstrap
sources=()
for file in /etc/apt/sources.list.d/debian.sources /etc/apt/sources.list; do
  if grep -qs bookworm $file; then sources=("$file"); break; fi
done
if [ "$suite" != bookworm ] && [ ${#sources[@]} = 1 ]; then
  sources=("$(grep -m 1 -oE '[a-z]+://[^ ]+/debian/?( |$)' "${sources[0]}" | tr -d ' ')")
fi
mode=auto
[ "$variant" != extract ] || [ "$(id -u)" = 0 ] || mode=chrootless
mkdir -p "$(dirname "$target")"
rm -rf "$target.partial"
mmdebstrap --quiet --mode=$mode --format=directory --variant="$variant" --arch="$arch" --include="$packages" \
  "$suite" "$target.partial" "${sources[@]}"
mv "$target.partial" "$target"
