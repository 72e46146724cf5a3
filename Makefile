LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
# Most tests sleep through leases, so more of them run at once than there are cores.
GOTEST := go test -race -parallel 16 -timeout 30m $(TESTFLAGS)

.PHONY: test demo servers lint test-matrix dist apicheck

test: servers
	$(GOTEST) ./...

# Three shops under load, unprotected and then protected. STORE=url keeps the locks there.
demo:
	@go run ./examples/demo -store "$$STORE"

servers:
	@scripts/install-servers.sh

lint:
	go vet ./...
	GOOS=darwin go build ./cmd/baton/... ./store/...
	GOOS=windows go build ./cmd/baton/... ./store/...
	go run $(LINT) run

# The conformance suite on newer servers than Debian's. Needs micromamba.
test-matrix:
	scripts/test-matrix.sh

# Archives for Linux, macOS and Windows, with checksums, in dist/.
dist:
	scripts/dist.sh $(VERSION)

# Fails if the exported API breaks programs written for commit BASE.
apicheck:
	scripts/apicheck.sh $(BASE)
