#!/usr/bin/env bash
# Builds release archives of the command, and their checksums, in dist/.
set -euo pipefail
cd "$(dirname "$0")/.."
version=${1:-$(git describe --tags --always --dirty)}

rm -rf dist
for target in linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64; do
	os=${target%/*} arch=${target#*/}
	name=baton_${version}_${os}_$arch
	mkdir -p "dist/$name"
	CGO_ENABLED=0 GOOS=$os GOARCH=$arch go build -ldflags "-s -w -X main.version=$version" -trimpath -o "dist/$name/" ./cmd/baton
	cp LICENSE README.md "dist/$name"
	if [[ $os == windows ]]; then
		(cd dist && python3 -m zipfile -c "$name.zip" "$name")
	else
		tar -C dist -czf "dist/$name.tar.gz" "$name"
	fi
	rm -r "dist/$name"
done
cd dist
shasum -a 256 baton_* | tee SHA256SUMS
