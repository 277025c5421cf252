MODULES := . internal/e2e
LINT_VERSION := v2.15.0
LINT := $(CURDIR)/.bin/golangci-lint-$(LINT_VERSION)

# Runs a command in each module and stops at the first failure.
each = for module in $(MODULES); do (cd $$module && $(1)) || exit 1; done

.PHONY: test test-compiling test-faults test-root test-e2e test-newest-clients lint vet demo check-example bench crash-test failover-test api soak test-old-fasthttp test-ogen-corpus servers

# `make vet` does the vetting. By default the race detector sleeps for a second at every exit.
GO_TEST := env IDEMGEN_REQUIRE_SERVERS=1 GORACE=atexit_sleep_ms=0 go test -vet=off -count=1 -timeout 30m

# The root module requires the oldest go-redis and pgx that work, and internal/e2e the newest.
STORES := $(addprefix github.com/idemgen/idemgen/runtime/,redisstore pgstore)

# Packages that mostly parse and compile. The race detector makes that up to ten times
# slower, so it sees only their tests in which goroutines share something.
COMPILING := /(cmd|openapi|generator|fingerprint|release|mounts|swagger2|swag|goswagger)(/|$$)
CONCURRENT := SideBySide|ShareNoState|TakeTurns|OnCluster|CtrlC|LongSearch
CONCURRENT_IN := ./cmd/... ./generator ./runtime/internal/fingerprint

# Tests that are too large for the race detector. Smaller ones cover the same code with it.
LARGE := AtScale|SuiteOnRedis|EveryServersCode|CatchesAFlaw
RACE_TEST := $(GO_TEST) -race -skip '$(LARGE)'

# Tests both modules against real servers; here a missing server is a failure. The
# compiling packages get the time that those with leases leave.
test:
	@$(MAKE) --no-print-directory -j3 test-root test-e2e test-compiling

test-compiling: servers
	@$(call each,nice $(GO_TEST) $$(go list ./... | grep -E '$(COMPILING)'))
	@nice $(GO_TEST) -race -run '$(CONCURRENT)' $(CONCURRENT_IN)
	@nice $(GO_TEST) -run '$(LARGE)' ./runtime ./runtime/internal/storage

# These have the shortest leases, so they run beside no other package that has leases.
test-faults: servers
	@cd internal/e2e && $(RACE_TEST) ./faults/...
	@cd internal/e2e && $(GO_TEST) -run '$(LARGE)' ./faults
	@cd internal/e2e && $(RACE_TEST) ./history

# Many of these tests wait for a lease or a server, so the two modules run side by side.
test-root: test-faults
	@$(RACE_TEST) -p 2 $$(go list ./... | grep -vE '$(COMPILING)')

test-e2e: test-faults
	@cd internal/e2e && $(RACE_TEST) -p 2 $$(go list ./... | grep -vE '$(COMPILING)|/faults|/history')
	@cd internal/e2e && $(GO_TEST) -run '$(LARGE)' ./routers ./history
	@cd internal/e2e && $(GO_TEST) $(STORES)

test-newest-clients: servers
	@cd internal/e2e && $(GO_TEST) -race $(STORES)

lint: $(LINT)
	@$(call each,$(LINT) run --config $(CURDIR)/.golangci.yml ./...)

vet:
	@$(call each,go vet ./...)

# Generates and runs the petstore, and shows each of the guard's answers, and an order that outlives a kill -9.
demo:
	@scripts/demo.sh

# Fails, with a diff, if an example's generated files are stale.
check-example:
	cd examples/petstore/api && go tool idemgen -check -oapi-config oapi.yaml openapi.yaml
	cd examples/quickstart && go tool idemgen -check -oapi-config oapi.yaml openapi.yaml
	cd examples/webhooks && go tool idemgen -check -oapi-config oapi.yaml openapi.yaml

# Prints the figures of docs/performance.md. Run it on an idle machine.
bench: servers
	cd internal/e2e/bench && IDEMGEN_REQUIRE_SERVERS=1 go test -timeout 1h -run '^$$' -bench . -benchtime 1x
	cd internal/e2e/listing && IDEMGEN_REQUIRE_SERVERS=1 go test -timeout 30m -run '^$$' -bench . -benchtime 2s

# Kills a service on Postgres 200 times in each of nine runs. While clients retry: the petstore with
# and without CompleteTx, and with and without steps; and payouts at a bank that takes no keys, with
# StepOrRecover, with Step, and under `replay: all`. While they never retry: the petstore with and
# without Resume. Four more runs kill the petstore on MySQL and on SQLite, with and without
# CompleteTx. `make test` kills 8 times in each run.
crash-test: servers
	cd internal/e2e && IDEMGEN_REQUIRE_SERVERS=1 go test -count=1 -timeout 30m -v ./crash -skip //paused -kills 200

# Makes 10 planned Sentinel failovers and 10 kills of the master under load, and 6 forced
# failovers of a Cluster, by default and with NoReplicas. Then it measures what replicas cost.
failover-test: servers
	cd internal/e2e && IDEMGEN_REQUIRE_SERVERS=1 go test -count=1 -timeout 1h -v ./replicas -failovers 10 -bench . -benchtime 1x

# Generates and compiles each document in IDEMGEN_CORPUS that ogen accepts; `make test` takes the small ones.
test-ogen-corpus:
	cd internal/e2e && go test -count=1 -timeout 30m -v ./ogen -run PublicDocuments -corpus-bytes 0

# Records the public API as released. Tests fail on any incompatible change to it.
api:
	cd internal/e2e && go test ./release -run TestAPI -record-api

# Checks the history of REQUESTS requests under FAULTS faults, on each of Redis, Postgres,
# MySQL and SQLite; SEED picks their order. Then it runs the long forms of two other tests.
SEED ?= 1
REQUESTS ?= 1000000
FAULTS ?= 200
LONG_TEST := cd internal/e2e && IDEMGEN_REQUIRE_SERVERS=1 go test -count=1 -timeout 0
soak: servers
	$(LONG_TEST) -v ./history -run HistoryUnderFaults -requests $(REQUESTS) -faults $(FAULTS) -seed $(SEED)
	$(LONG_TEST) ./faults -run TemporaryFiles -long
	$(LONG_TEST) ./routers -run AnySequence -sequences 1000 -seed $(SEED)

# Tests fiber v2 on the fasthttp that it pins; beside v3, the module has a newer one.
test-old-fasthttp:
	cd internal/e2e && copy=$$(mktemp -d) && trap 'rm -r "$$copy"' EXIT && cp go.mod go.sum "$$copy" && \
	go mod edit -replace github.com/valyala/fasthttp=github.com/valyala/fasthttp@v1.51.0 "$$copy/go.mod" && \
	go test -race -mod=mod -modfile "$$copy/go.mod" -tags oldfasthttp ./routers -skip EveryServersCode

servers:
	@scripts/install-servers.sh

$(LINT):
	GOBIN=$(CURDIR)/.bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
	mv $(CURDIR)/.bin/golangci-lint $@
