#!/usr/bin/env bash
# release.sh client|server: installs that package of the last release, from git's history, into
# build/release. It runs on the test environment's dependencies.
set -euo pipefail
cd "$(dirname "$0")/.."
commit=f78c9a0
out=build/release/$1
[ "$(cat "$out/commit" 2>/dev/null)" != $commit ] || exit 0
scripts/require.sh git:git
git cat-file -e "$commit^{commit}" || { echo "Run git fetch --unshallow" >&2; exit 1; }
scripts/environment.sh build
rm -rf "$out"
mkdir -p "$out/source"
git archive $commit | tar -x -C "$out/source"
package=$out/source
[ "$1" = server ] || package=$package/client
build/env/build/bin/pip install --quiet --no-deps --target "$out/site" "./$package"
echo $commit >"$out/commit"
