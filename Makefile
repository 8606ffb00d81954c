PREFIX ?= $(HOME)/.local
CACHE := $(or $(ROUSE_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rouse)
LINT_VERSION := v2.15.0
LINT := $(CACHE)/golangci-lint-$(LINT_VERSION)/golangci-lint
PROGRAMS := rouse roused rouse-guest
BUILD := CGO_ENABLED=0 go build -ldflags='-s -w'

# End-to-end tests run a roused that has the race detector too.
TEST := ROUSE_REQUIRE_DEPS=1 ROUSE_BIN='$(CURDIR)/bin/race' go test -race -count=1

.PHONY: build run setup install lint test test-full fuzz test-programs bench clean
.NOTPARALLEL:

build:
	$(BUILD) -o bin/ $(PROGRAMS:%=./cmd/%)

run: setup build
	@exec scripts/run.sh $(ROUSED_FLAGS)

setup:
	@scripts/setup.sh curl=curl

install: setup build
	install -D -t '$(DESTDIR)$(PREFIX)/bin' $(PROGRAMS:%=bin/%)

$(LINT):
	CGO_ENABLED=0 GOBIN='$(@D)' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

lint: $(LINT)
	go vet -tags full ./...
	'$(LINT)' run ./...

test-programs: setup
	@scripts/setup.sh ssh=openssh-client gcc=gcc /usr/include/stdlib.h=libc6-dev
	$(BUILD) -o bin/race/ ./cmd/rouse ./cmd/rouse-guest
	CGO_ENABLED=1 go build -race -o bin/race/ ./cmd/roused

test: test-programs lint
	RAPID_SEED=1 $(TEST) -timeout 14m $(TESTFLAGS) ./...

test-full: test-programs lint fuzz
	@scripts/setup.sh debootstrap=debootstrap newuidmap=uidmap
	$(TEST) -timeout 60m -tags full $(TESTFLAGS) ./...

fuzz:
	@scripts/fuzz.sh $(FUZZTIME)

bench: setup build
	@scripts/setup.sh debootstrap=debootstrap newuidmap=uidmap ssh=openssh-client
	ROUSE_BIN='$(CURDIR)/bin' go run ./bench $(BENCHFLAGS) $(BENCH)

clean:
	rm -rf bin bench/out
