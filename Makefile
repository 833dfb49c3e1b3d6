# Every target sets up what it needs, inside this checkout. `make` alone lists them.

PYTHON ?= python3
# More for the command that a target runs: make test ARGS="-k mirrored"
ARGS ?=
# Each test worker runs a cluster of its own.
WORKERS ?= 3
# The core and the protocols in one process, and everyday AMQP on one real node.
QUICK_TESTS := tests/core tests/protocols tests/formats tests/project tests/cli tests/server/config \
	tests/simulation $(patsubst %,tests/conformance/test_%.py,publishing consuming queues)
QUICK_LEFT_OUT := test_seeds test_memory test_upkeep test_long_work test_many_mirrors

VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check
# With the folders, so that removing a file counts as a change.
SOURCES := $(shell find src/warrenmq -name __pycache__ -prune -o -print)

export PATH := $(CURDIR)/.tools/bin:$(PATH)

.PHONY: help run demo test test-quick lint conformance simulate mutations chaos pod-drill migration-drill failovers bridge-drill fuzz bench bench-failover bench-limits upgrade-test build ldap etcd deploy-tools clean
.NOTPARALLEL:
.SILENT:

help:
	sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-15s %s\n", $$1, $$2 }'

run: etcd build ## Start a three-node cluster, with its data in .run
	exec $(BIN)/warrenmq cluster --nodes 3 --data-dir .run $(ARGS)

demo: etcd build $(VENV)/.has-demo ## Kill a queue's leader under load, and count what arrives
	exec $(BIN)/python examples/failover.py

test: etcd build $(VENV)/.has-test ## Run the tests on the compiled build
	echo "==> Running the tests"
	$(BIN)/pytest -n $(WORKERS) $(ARGS)

# From the source, so the plugin is named: the package may not be installed, or be an older build.
test-quick: $(VENV)/.has-build $(VENV)/.has-test ## Run the quickest tests, with no compiling
	PYTHONPATH=$(CURDIR)/src $(BIN)/pytest -n $(WORKERS) -p no:warrenmq -p warrenmq.testing.plugin \
		--broker node $(QUICK_LEFT_OUT:%=--ignore-glob='*/%.py') $(QUICK_TESTS) $(ARGS)
	PYTHONPATH=$(CURDIR)/src $(BIN)/python -m tests.simulation --seeds 20

lint: $(VENV)/.has-build $(VENV)/.has-lint ## Check style, types and layers
	echo "==> Checking style, types and layers"
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	PYTHONPATH=src PYTHONDONTWRITEBYTECODE=1 $(BIN)/lint-imports

conformance: build $(VENV)/.has-test ## Run the conformance suite against real RabbitMQ
	$(BIN)/pytest tests/conformance --broker rabbitmq $(ARGS)

simulate: build $(VENV)/.has-test ## Run the core under simulated faults
	$(BIN)/python -m tests.simulation $(ARGS)

mutations: build $(VENV)/.has-test ## Break each rule on purpose, and expect the simulator to notice
	$(BIN)/python -m tests.simulation.mutations $(ARGS)

chaos: etcd build $(VENV)/.has-test ## Kill, freeze and partition real nodes: ARGS="--minutes 30"
	$(BIN)/python -m tests.chaos $(ARGS)

pod-drill: etcd deploy-tools build $(VENV)/.has-test ## Run the Helm chart's pods through their whole life
	command -v kube-apiserver >/dev/null || scripts/fetch-programs .tools conda-forge kubernetes-server \
		kube-apiserver kube-controller-manager kube-scheduler
	$(BIN)/python -m tests.pods $(ARGS)

failovers: etcd build $(VENV)/.has-test ## Kill and drain leaders, and expect clients only to pause
	$(BIN)/python -m tests.chaos.failovers $(ARGS)

bridge-drill: etcd build $(VENV)/.has-test ## Link a cluster with RabbitMQ, and fail either and the network
	$(BIN)/python -m tests.bridges.drill $(ARGS)

migration-drill: build $(VENV)/.has-test ## Move Celery from real RabbitMQ and back, under load
	$(BIN)/pytest -s tests/migration/drill/drill_*.py $(ARGS)

upgrade-test: etcd build $(VENV)/.has-test ## Upgrade a cluster of the last release under load
	$(BIN)/python -m tests.upgrade $(ARGS)

fuzz: build $(VENV)/.has-test ## Feed the parsers random input, for longer than the tests do
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: etcd build $(VENV)/.has-test ## Measure WarrenMQ beside RabbitMQ
	$(BIN)/python -m benchmarks $(ARGS)

bench-failover: etcd build $(VENV)/.has-test ## Measure how long clients wait when a node fails
	$(BIN)/python -m benchmarks.failover $(ARGS)

bench-limits: etcd build $(VENV)/.has-test ## Measure stalls and memory under extreme use
	$(BIN)/python -m benchmarks.limits $(ARGS)

build: $(VENV)/.built ## Compile, and install warrenmq and warrenctl in .venv/bin

ldap: $(VENV)/.has-ldap ## Add the ldap extra, without which the LDAP tests are skipped

clean: ## Remove all that these targets made, the data in .run included
	rm -rf $(VENV) .tools .run dist src/*.egg-info .hypothesis .*_cache

etcd:
	scripts/provide-etcd .tools

deploy-tools: ## Fetch helm and Prometheus, without which the tests of deploy/ are skipped
	command -v helm >/dev/null || scripts/fetch-programs .tools conda-forge kubernetes-helm helm
	command -v promtool >/dev/null || scripts/fetch-programs .tools debian prometheus prometheus promtool

$(VENV)/.made:
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("WarrenMQ needs Python 3.11 or later. Name one: make PYTHON=python3.12 ...")'
	echo "==> Making a virtual environment in $(VENV)"
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.has-%: pyproject.toml $(VENV)/.made
	echo "==> Installing the $* dependencies"
	$(BIN)/python scripts/requirements.py $* >$@.txt
	$(PIP) install --requirement $@.txt
	touch $@

# The stamp is made first, so that a file saved during the build is not taken as built.
$(VENV)/.built: $(SOURCES) setup.py $(VENV)/.has-build
	echo "==> Compiling the message path to C, which takes a few minutes"
	touch $@.new
	$(PIP) install --no-build-isolation --no-deps --force-reinstall .
	mv $@.new $@
	$(BIN)/warrenmq --version
