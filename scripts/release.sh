#!/usr/bin/env bash
# release.sh client|server [COMMIT...]: installs that package of each earlier release, or of those
# named, from git's history into build/release. They run on the test environment's dependencies.
set -euo pipefail
cd "$(dirname "$0")/.."
package=${1:-}
[[ $package =~ ^(client|server)$ ]] || { echo "usage: $0 client|server [COMMIT...]" >&2; exit 2; }
shift
scripts/require.sh git:git
for commit in ${@:-$(cat tests/release/commits.txt)}; do
  out=build/release/$commit/$package
  [ ! -f "$out/installed" ] || continue
  git cat-file -e "$commit^{commit}" || { echo "Run git fetch --unshallow" >&2; exit 1; }
  scripts/environment.sh build
  rm -rf "$out"
  mkdir -p "$out/source"
  git archive "$commit" | tar -x -C "$out/source"
  project=$out/source
  [ "$package" = server ] || project=$project/client
  build/env/build/bin/pip install --quiet --no-deps --target "$out/site" "./$project"
  touch "$out/installed"
done
