# Go compiles every dependency anew for each build configuration, so there are
# only two: static, and with the race detector, which needs gcc.
export CGO_ENABLED := 0
# Caddy links databases for a CA that Tug never runs. Without them, tugd's processes hold about 4 MB less.
export GOFLAGS := $(shell go env GOFLAGS) -tags=nobadger,nomysql,nopgx
WITH_RACE = CGO_ENABLED=1 GOFLAGS="$(GOFLAGS) -race"
ifeq ($(RACE),1)
CHECK_ENV := $(WITH_RACE)
endif

# Property tests draw the same cases every time. RAPID_SEED=0 draws new ones.
export RAPID_SEED ?= 1

# A program that runs briefly, or never, is not worth optimising.
UNOPTIMISED := -N -l -dwarf=false

TOOLS := bin/tools
BUF := $(TOOLS)/buf
PROTO_TOOLS := $(TOOLS)/buf $(TOOLS)/protoc-gen-go $(TOOLS)/protoc-gen-go-grpc

OS := $(shell uname -s | tr A-Z a-z)
PROGRAMS := tugctl $(if $(filter linux,$(OS)),tugd)
PREFIX ?= /usr/local
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
# The commit's tag, else its time and hash, which sort before every tag.
VERSION ?= $(shell git describe --tags --exact-match --match 'v[0-9]*' 2>/dev/null || \
	TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=v0.0.0-%cd-%h 2>/dev/null)
LAST_RELEASE = $(lastword $(shell cat test/upgrade/releases.txt))
STAMP = -X github.com/tugctl/tug/internal/version.stamped=$(VERSION)

.PHONY: build install dist docs test race-build simulate generate lint lint-go lint-proto lint-platforms demo demo-stop bench chaos saturation install-trial

build:
	go build -ldflags '$(STAMP)' -o bin/ $(PROGRAMS:%=./cmd/%)

# After `make`, `sudo make install` finds these up to date, so root needs no Go.
bin/tugctl bin/tugd: go.mod go.sum $(shell find cmd controller gen internal nodeagent placement -name '*.go')
	go build -ldflags '$(STAMP)' -o $@ ./cmd/$(@F)

install: $(PROGRAMS:%=bin/%)
	packaging/install $(OS) bin "$(PREFIX)" "$(DESTDIR)$(PREFIX)"

dist: bin/tugctl bin/tugd
	packaging/dist dist '$(VERSION)' '$(STAMP)' $(PLATFORMS)

# Each program rewrites its own section of docs/reference/cli.md.
docs:
	go test -count 1 -p 1 -run TestReferencePage ./cmd/tugctl ./cmd/tugd -update

# RACE=1 puts every test under the race detector, the daemons on test hosts included.
# RACE=concurrent puts only these packages there, which are the ones that run goroutines.
CONCURRENT := ./cmd/... ./controller/... ./nodeagent/... ./internal/blob/... ./internal/client/... ./internal/datalink/... ./internal/dockerconfig/... ./internal/image/... ./internal/link/...
RACED = $(if $(filter concurrent,$(RACE)),$(shell go list $(CONCURRENT)))
RACED_ENV = $(if $(RACE),$(WITH_RACE))
GO_TEST = TUG_TEST_FULL=$(FULL) go test -vet=off -parallel 3 -timeout 30m
# The agent's and the builder's tests of images run on both Dockers, whose image stores differ.
IMAGE_TESTS := -run '^TestOnRealDocker$$|^TestOnDocker$$/(image|pull|deliver|digests|logins|platform)' ./nodeagent/internal/reconciler ./internal/image
CURRENT_DOCKER := /var/cache/tug-test/docker.recipe

# Three tests on real hosts at once suit two cores, and their longest package starts first.
# The closing note asks the same questions as test/hosts does before it skips.
test: $(TOOLS)/etcdctl $(TOOLS)/docker-compose
	@failed=; \
	$(CHECK_ENV) $(GO_TEST) ./test/e2e $(filter-out $(RACED),$(shell go list ./...)) || failed=1; \
	$(if $(RACED),$(WITH_RACE) $(GO_TEST) $(CONCURRENT) || failed=1;) \
	if [ -e $(CURRENT_DOCKER) ]; then echo "On the machine's own Docker:"; \
	$(RACED_ENV) TUG_TEST_DOCKER=machine $(GO_TEST) $(IMAGE_TESTS) || failed=1; fi; \
	[ -z "$$failed" ]
	@skipped() { echo "SKIPPED: every test that needs real Docker hosts, because $$1."; }; \
	if [ "$$(id -u)" != 0 ]; then skipped 'they need root (sudo env "PATH=$$PATH:/usr/sbin" make test)'; \
	elif ! command -v dockerd >/dev/null; then skipped "dockerd is not on the PATH"; \
	elif ! command -v nsenter >/dev/null; then skipped "nsenter is not on the PATH"; \
	elif ! unshare --net true 2>/dev/null; then skipped "namespaces cannot be made here"; \
	elif ! ls /usr/sbin/nginx /usr/bin/python3 /usr/lib/postgresql/*/bin/postgres /usr/sbin/mariadbd /usr/bin/sqlite3 \
	/bin/busybox /usr/sbin/gosu /usr/lib/*/libnss_wrapper.so >/dev/null 2>&1; then \
	echo "SKIPPED: the tests with real nginx, Python or databases, because they need Debian's packages" \
	"nginx, python3, postgresql, mariadb-server, sqlite3, busybox, gosu and libnss-wrapper."; fi
	@for program in restic rsync mkfs.xfs setfattr setfacl; do command -v $$program >/dev/null || { \
	echo "SKIPPED: some tests of backups and moves, because they need Debian's packages restic, rsync, xfsprogs, attr and acl."; break; }; done
	@ls -d /usr/sbin/haproxy /usr/bin/htpasswd $(addprefix /usr/lib/python3/dist-packages/,django channels whitenoise psycopg2 uvicorn) >/dev/null 2>&1 || \
	echo "SKIPPED: some tests of the ingress, because they need Debian's packages haproxy, apache2-utils, python3-django," \
	"python3-django-channels, python3-whitenoise, python3-psycopg2 and python3-uvicorn."
	@test -e $(CURRENT_DOCKER) || \
	echo "SKIPPED: the current Docker and its containerd image store, because they need: sudo scripts/debian-root docker"
	@git cat-file -e $(LAST_RELEASE) 2>/dev/null || \
	echo "SKIPPED: the upgrade tests, because they need the whole history: git fetch --unshallow"

# It compiles what RACE=concurrent needs, so that CI can do so while other tests wait.
race-build:
	$(WITH_RACE) go list -export -deps -test $(CONCURRENT) >/dev/null

# SEED=n runs that seed alone, and prints its history.
# RECORD=FOLDER writes each seed's trace there, and COMPARE=FOLDER fails where behaviour differs from those traces.
SEEDS := 1000
SEED := 0
simulate:
	GOGC=400 go test -C controller/internal/simulation -timeout 0 -seeds $(SEEDS) -seed $(SEED) -timings $(if $(filter 0,$(SEED)),4,0) \
		-record '$(abspath $(RECORD))' -compare '$(abspath $(COMPARE))'

# The targets that follow need root, and fail rather than skip without it.
ON_HOSTS := TUG_TEST_REQUIRE_DOCKER=1 go test -count 1

# BENCH=Rolling runs only the benchmarks that match. A missed target fails, after all have run.
BENCH := .
MEASURE = $(ON_HOSTS) -run '^$$' -bench '$(BENCH)' -benchtime 1x -timeout 50m
bench: $(TOOLS)/docker-compose-optimised
	@status=0; \
	$(MEASURE) ./test/bench -compose "$(CURDIR)/$<" || status=1; \
	$(MEASURE) ./test/scale || status=1; \
	exit $$status

# SEED=0 draws one, and KINDS is a regular expression for the faults' names.
# Every wait has its own limit. The daemons' logs stay under bin/_artifacts.
SEED ?= 0
FAULTS ?= 100
CHAOS := mkdir -p bin && $(ON_HOSTS) -v -timeout 0 -artifacts -outputdir "$(CURDIR)/bin" ./test/chaos -chaos

chaos:
	$(CHAOS) -run TestFaults -seed $(SEED) -faults $(FAULTS) -kinds '$(KINDS)'

# It installs a package of the working tree, and a clone of HEAD, only on test hosts.
install-trial: bin/tugctl bin/tugd
	scripts/debian-root server
	packaging/dist bin/trial '$(VERSION)' '$(STAMP)' linux/$(shell go env GOARCH)
	$(ON_HOSTS) -v -timeout 40m ./test/install -dist "$(CURDIR)/bin/trial"

saturation:
	$(CHAOS) -run Saturated

generate: $(PROTO_TOOLS)
	$(BUF) generate

lint: lint-go lint-proto lint-platforms

lint-go: $(TOOLS)/golangci-lint
	@files=$$(gofmt -l .) && [ -z "$$files" ] || { echo "run gofmt -w on:" $$files; exit 1; }
	$(CHECK_ENV) go vet ./...
	$(CHECK_ENV) $(TOOLS)/golangci-lint run ./...

lint-proto: $(PROTO_TOOLS)
	$(BUF) lint
	@released=$$(mktemp -d) && trap 'rm -rf "$$released"' EXIT && git archive -o "$$released/source.tar" $(LAST_RELEASE) buf.yaml proto && \
	tar -C "$$released" -xf "$$released/source.tar" && echo "buf breaking, against $(LAST_RELEASE)" && $(BUF) breaking --against "$$released"
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(BUF) generate --output "$$fresh" && \
	{ diff -ru gen "$$fresh/gen" || { echo "gen/ is out of date: run make generate"; exit 1; }; }

COMPILE = go build -gcflags='all=$(UNOPTIMISED)' -ldflags='-s -w' -o /dev/null
lint-platforms:
	GOOS=darwin GOARCH=arm64 $(COMPILE) ./cmd/tugctl
	GOOS=windows GOARCH=amd64 $(COMPILE) ./cmd/tugctl

demo: build
	@scripts/demo start

demo-stop:
	@scripts/demo stop

$(TOOLS)/buf: PACKAGE := github.com/bufbuild/buf/cmd/buf
$(TOOLS)/etcdctl: PACKAGE := go.etcd.io/etcd/etcdctl/v3
$(TOOLS)/golangci-lint: PACKAGE := github.com/golangci/golangci-lint/v2/cmd/golangci-lint
$(TOOLS)/protoc-gen-go: PACKAGE := google.golang.org/protobuf/cmd/protoc-gen-go
$(TOOLS)/protoc-gen-go-grpc: PACKAGE := google.golang.org/grpc/cmd/protoc-gen-go-grpc

# The standard library keeps its usual flags, so that all static builds share it.
TOOL_GCFLAGS := $(UNOPTIMISED)
$(TOOLS)/golangci-lint: TOOL_GCFLAGS := -dwarf=false
BUILD_TOOL = go build -C $(<D) -gcflags='all=$(TOOL_GCFLAGS)' -gcflags=std= -ldflags='-s -w' -o "$(CURDIR)/$@"

$(TOOLS)/%: tools/go.mod tools/go.sum
	$(BUILD_TOOL) $(PACKAGE)
	@touch $@

# In a module of its own, Docker Compose gets the dependencies that it was released with.
$(TOOLS)/docker-compose-optimised: TOOL_GCFLAGS := -dwarf=false
$(TOOLS)/docker-compose $(TOOLS)/docker-compose-optimised: tools/compose/go.mod tools/compose/go.sum
	$(BUILD_TOOL) github.com/docker/compose/v5/cmd
	@touch $@
