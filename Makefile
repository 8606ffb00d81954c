PREFIX ?= $(HOME)/.local
CACHE := $(or $(ROUSE_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rouse)
LINT_VERSION := v2.15.0
LINT := $(CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint
VULNCHECK_VERSION := v1.11.0
VULNCHECK := $(CACHE)/govulncheck-$(VULNCHECK_VERSION)/govulncheck
GRPCURL_VERSION := v1.9.4
GRPCURL := $(CACHE)/grpcurl-$(GRPCURL_VERSION)/grpcurl
SMOKESCREEN_VERSION := v0.1.0
SMOKESCREEN := $(CACHE)/smokescreen-$(SMOKESCREEN_VERSION)/smokescreen
export PATH := $(dir $(GRPCURL)):$(dir $(SMOKESCREEN)):$(PATH):$(CACHE)/nginx/usr/sbin:$(CACHE)/prometheus/usr/bin
BIN := bin
PROGRAMS := rouse roused rouse-egress rouse-guest
BUILD := CGO_ENABLED=0 go build -ldflags='-s -w'

# End-to-end tests run a roused and a rouse-egress that have the race detector too.
TEST := ROUSE_REQUIRE_DEPS=1 ROUSE_BIN='$(CURDIR)/bin/race' go test -race -count=1

.PHONY: gvisor test-gvisor build caddy run setup install copy release vulncheck lint test test-full fuzz test-programs soak bench clean
.NOTPARALLEL:

build:
	$(BUILD) -o bin/ $(PROGRAMS:%=./cmd/%)

# The standard Caddy, with the rouse module.
caddy:
	$(BUILD) -tags stockcaddy -o bin/ ./cmd/caddy

run: setup build
	@exec scripts/run.sh $(ROUSED_FLAGS)

setup:
	@scripts/setup.sh curl=curl

gvisor:
	@scripts/setup.sh gcc=gcc
	@scripts/gvisor.sh

# A packager, who gives DESTDIR, wants nothing set up on this machine. The version is
# stamped even if the user's GOFLAGS turn that off.
install: BUILD += -buildvcs=auto
install: $(if $(DESTDIR),,setup) build copy

copy:
	install -D -t '$(DESTDIR)$(PREFIX)/bin' $(PROGRAMS:%=$(BIN)/%)
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/rouse' $(filter-out %_test.yaml,$(wildcard packaging/*)) Caddyfile.example
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/doc/rouse' README.md CHANGELOG.md LICENSE
	install -D -m 644 -t '$(DESTDIR)$(PREFIX)/share/doc/rouse/docs' docs/*

release:
	GOOS=linux GOARCH=amd64 $(BUILD) -trimpath -buildvcs=true -o bin/release/ $(PROGRAMS:%=./cmd/%)
	@scripts/release.sh bin/release

$(LINT):
	CGO_ENABLED=0 GOBIN='$(@D)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(VULNCHECK):
	CGO_ENABLED=0 GOBIN='$(@D)' go install golang.org/x/vuln/cmd/govulncheck@$(VULNCHECK_VERSION)

$(GRPCURL):
	CGO_ENABLED=0 GOBIN='$(@D)' go install github.com/fullstorydev/grpcurl/cmd/grpcurl@$(GRPCURL_VERSION)

$(SMOKESCREEN):
	CGO_ENABLED=0 GOBIN='$(@D)' go install github.com/stripe/smokescreen@$(SMOKESCREEN_VERSION)

lint: $(LINT)
	go vet -tags full ./...
	'$(LINT)' run ./...

# It reads the Go project's database of vulnerabilities over the network, or the copy at VULNDB.
vulncheck: $(VULNCHECK)
	CGO_ENABLED=0 '$(VULNCHECK)' $(VULNDB:%=-db %) ./cmd/...

test-programs: setup gvisor
	@scripts/setup.sh ssh=openssh-client gcc=gcc /usr/include/stdlib.h=libc6-dev newuidmap=uidmap fuse2fs=fuse2fs
	$(BUILD) -o bin/race/ ./cmd/rouse ./cmd/rouse-guest
	@scripts/setup.sh --nginx
	@scripts/setup.sh --promtool
	CGO_ENABLED=1 go build -race -tags stockcaddy -o bin/race/ ./cmd/roused ./cmd/rouse-egress ./cmd/caddy

test: test-programs lint
	RAPID_SEED=1 $(TEST) -timeout 30m $(TESTFLAGS) ./...

test-full: $(GRPCURL) test-programs lint fuzz
	@scripts/setup.sh debootstrap=debootstrap newuidmap=uidmap psql=postgresql-client rsync=rsync chromium=chromium npm=npm git=git systemd-analyze=systemd
	$(TEST) -timeout 60m -tags full $(TESTFLAGS) ./...
	@if [ "$$(id -u)" = 0 ]; then $(MAKE) test-gvisor; else echo 'The tests of gVisor need root, so the end-to-end tests did not run on it.'; fi

# Every end-to-end test again, with gVisor as the runtime.
test-gvisor: $(GRPCURL) test-programs
	ROUSE_TEST_RUNTIME=gvisor $(TEST) -timeout 60m -tags full $(TESTFLAGS) ./e2e

fuzz:
	@scripts/fuzz.sh $(FUZZTIME)

# Two runs of SOAK each: the second with kills.
SOAK ?= 10m
soak: setup build
	ROUSE_BIN='$(CURDIR)/bin' go run ./e2e/soak -for '$(SOAK)' $(SOAKFLAGS)

bench: $(SMOKESCREEN) setup gvisor build caddy
	@scripts/setup.sh --nginx
	@scripts/setup.sh --nginx-stream
	@scripts/setup.sh wrk=wrk dnsmasq=dnsmasq-base
	@scripts/setup.sh debootstrap=debootstrap newuidmap=uidmap ssh=openssh-client
	ROUSE_BIN='$(CURDIR)/bin' go run ./bench $(BENCHFLAGS) $(BENCH)

clean:
	rm -rf bin dist bench/out
