#!/usr/bin/env bash
# Lists the changes to the exported API since a commit, and fails on those that break programs.
set -euo pipefail
cd "$(dirname "$0")/.."
base=${1:?usage: make apicheck BASE=<commit or tag>}
module=$(go list -m)

tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT
GOBIN=$tmp go install golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5
mkdir "$tmp/base"
git archive "$base" | tar -x -C "$tmp/base"
(cd "$tmp/base" && "$tmp/apidiff" -m -w "$tmp/old" "$module")
"$tmp/apidiff" -m -w "$tmp/new" "$module"

"$tmp/apidiff" -m "$tmp/old" "$tmp/new" 2>"$tmp/notes" >"$tmp/report" || { cat "$tmp/notes" >&2; exit 1; }
cat "$tmp/report"
if grep -q '^Incompatible changes' "$tmp/report"; then
	exit 1
fi
echo "The API is compatible with $base."
