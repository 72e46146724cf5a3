LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
# SQLite's translated C keeps its data outside Go's heap, where the race detector does not look.
# Instrumenting it would only make it so slow that short leases lapse.
PLAIN := -race=false -d=checkptr=0
# The ZooKeeper client has a race of its own: on a reconnect it reads its latest zxid without a lock.
RACE := -race -gcflags='modernc.org/sqlite/lib=$(PLAIN)' -gcflags='modernc.org/libc=$(PLAIN)' -gcflags='github.com/go-zookeeper/zk=-race=false'
# Most tests sleep through leases, so more of them run at once than there are cores.
# Packages take turns: one that fills the cores would make another's short leases lapse.
# The race detector would sleep for a second at the end of each.
GOTEST := env GORACE=atexit_sleep_ms=0 go test $(RACE) -vet=off -p 1 -parallel 16 -timeout 30m $(TESTFLAGS)

.PHONY: test demo servers lint lint-clients bench test-matrix dist apicheck chaos soak

# Fault tools, peers and frameworks have modules of their own, to stay out of go.mod.
MODULES := . $(dir $(wildcard */go.mod examples/*/go.mod contrib/*/go.mod))

# go list compiles on all cores first, which -p 1 would not.
test: servers
	for m in $(MODULES); do (cd $$m && go list $(RACE) -export -test ./... >/dev/null && $(GOTEST) ./...) || exit; done

# Three shops under load, unprotected and then protected. STORE=url keeps the locks there.
demo:
	@go run ./examples/demo -store "$$STORE"

servers:
	@scripts/install-servers.sh

lint:
	GOOS=darwin go build ./cmd/baton/... ./store/...
	GOOS=windows go build ./cmd/baton/... ./store/...
	for m in $(MODULES); do (cd $$m && go vet ./... && go run $(LINT) run) || exit; done

PYTHON := clients/python/src clients/python/tests examples/python test/clients/testdata/actor.py bench/testdata/cycles.py
lint: lint-clients
lint-clients: servers
	clients/java/lint.sh
	npm run --silent --prefix clients/node lint
	.tools/ruff/bin/ruff check --no-cache --config clients/python/pyproject.toml $(PYTHON)
	.tools/ruff/bin/ruff format --diff --no-cache --config clients/python/pyproject.toml $(PYTHON)
	.tools/ruff/bin/mypy --strict --python-version 3.10 --cache-dir /dev/null $(PYTHON)

# baton beside its peers. bench/doc.go lists the FLAGS.
bench: servers
	cd bench && go test -tags clientgo -run '^$$' -bench Peers -benchtime 1x -timeout 60m $(FLAGS)

# Workers under faults, and under steady load. STORE is a list such as redis,etcd.
STORE ?= all
SEED ?= 1
DURATION ?= 5m
FAULTS ?= 1
# RUN=Chaos is for locks alone, and RUN=Orders for orders.
RUN ?= Chaos|Orders
CHAOS := cd test && go test ./chaos -v -count 1 -timeout 0 -store $(STORE) -seed $(SEED) -duration $(DURATION)

chaos: servers
	$(CHAOS) -run '^Test($(RUN))$$' -faults $(FAULTS)

soak: servers
	$(CHAOS) -run TestSoak

# The conformance suite on the oldest and newest servers. Needs micromamba.
test-matrix:
	scripts/test-matrix.sh '$(ONLY)' $(GOTEST)

# Archives for Linux, macOS and Windows, with checksums, in dist/.
dist:
	scripts/dist.sh $(VERSION)

# Fails if the exported API breaks programs written for commit BASE.
apicheck:
	scripts/apicheck.sh $(BASE)
