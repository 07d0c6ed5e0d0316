#!/usr/bin/env bash
# Cross-builds NEON into build/arm64/gcc9 with GCC 9.3, which JetPack 5 has, as Debian 11 does.
set -euo pipefail
cd "$(dirname "$0")/.."
home=$PWD/build/gcc9 package=g++-9-aarch64-linux-gnu
[ "$(uname -m)" != aarch64 ] || package=g++-9
scripts/debian_root.sh "$home/root" "$(dpkg --print-architecture)" extract $package bullseye
# Its links to libraries would lead to this machine's newer ones.
find "$home/root/usr/lib" -type l -lname '/lib/*' | while read -r link; do
  ln -sfn "$home/root$(readlink "$link")" "$link"
done
mkdir -p "$home/bin"
cat >"$home/bin/aarch64-linux-gnu-g++" <<END
#!/bin/sh
export LD_LIBRARY_PATH="$home/root/usr/lib/$(uname -m)-linux-gnu" PATH="$home/root/usr/bin:\$PATH"
exec aarch64-linux-gnu-g++-9 --sysroot="$home/root" "\$@"
END
chmod +x "$home/bin/aarch64-linux-gnu-g++"
PATH=$home/bin:$PATH scripts/arm64_setup.sh gcc9 --config-settings cmake.define.NEONRPC_BACKENDS=neon
