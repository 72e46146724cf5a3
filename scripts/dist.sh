#!/usr/bin/env bash
# Builds release archives of the command, and their checksums, in dist/ or in $DIST/dist.
set -euo pipefail
cd "$(dirname "$0")/.."
version=${1:-$(git describe --tags --always --dirty)}
dist=${DIST:-.}/dist
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build() { CGO_ENABLED=0 go build -ldflags "-s -w -X main.version=$version" -trimpath -o "$1/" ./cmd/baton; }

# What every archive has. A baton for this machine writes the man pages and the completions.
common=$work/common
mkdir -p "$common"/{man/man1,completions,examples}
cp -R LICENSE README*.md CHANGELOG.md docs "$common"
cp -R examples/{kubernetes,prometheus} "$common/examples"
GOOS='' GOARCH='' build "$work"
"$work/baton" man "$common/man/man1"
for file in bash:baton.bash zsh:_baton fish:baton.fish powershell:baton.ps1; do
	"$work/baton" completion "${file%:*}" >"$common/completions/${file#*:}"
done

rm -rf "$dist"
mkdir -p "$dist"
for target in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64; do
	os=${target%/*} arch=${target#*/}
	name=baton_${version}_${os}_$arch
	cp -R "$common" "$dist/$name"
	GOOS=$os GOARCH=$arch build "$dist/$name"
	if [[ $os == windows ]]; then
		(cd "$dist" && python3 -m zipfile -c "$name.zip" "$name")
	else
		tar -C "$dist" -czf "$dist/$name.tar.gz" "$name"
	fi
	rm -r "${dist:?}/$name"
done
cd "$dist"
shasum -a 256 baton_* | tee SHA256SUMS
