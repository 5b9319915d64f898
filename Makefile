# Needs only Python: the version in .python-version, or a later one. Everything is installed in .venv.
VERSION := $(shell cat .python-version)
RECENT := import sys; sys.exit(sys.version_info < tuple(map(int, "$(VERSION)".split("."))))
CANDIDATES = python$(VERSION) python3 $(sort $(notdir $(wildcard $(addsuffix /python3.??,$(subst :, ,$(PATH))))))
PYTHON ?= $(shell for name in $(CANDIDATES); do $$name -c '$(RECENT)' 2>/dev/null && echo $$name && break; done)
BIN := .venv/bin
BENCHMARKS ?= $(basename $(notdir $(shell grep -l '^if __name__' benchmarks/*.py)))

.PHONY: demo test lint bench broker

demo: .venv/has-base  ## show even loads, even shifts and a worker who joins
	@$(BIN)/stream-wkm demo

# Many tests wait for a broker or a daemon, so there are more workers than cores. Each starts Python many times.
test: .venv/has-dev  ## run the tests
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 4 --dist loadgroup $(TESTS)

lint: .venv/has-dev  ## check style, types and layers
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench  ## run every benchmark, or those in BENCHMARKS="pipe library"
	@set -e; for name in $(BENCHMARKS); do printf '\n## %s\n\n' $$name; $(BIN)/python -m benchmarks.$$name; done

broker: .venv/has-dev  ## run a Kafka broker on localhost:9092; needs Java 25 and Maven
	@$(BIN)/python -m tests.kafka.broker

# A .venv that an older Python made is replaced.
.venv/python$(VERSION):
	@$(BIN)/python -c '$(RECENT)' 2>/dev/null || { \
	    $(or $(PYTHON),false) -c '$(RECENT)' || { echo "needs Python $(VERSION) or later; name it with make PYTHON=..." >&2; exit 1; }; \
	    $(or $(PYTHON),false) -m venv --clear .venv; }
	@touch $@

.venv/has-%: pyproject.toml .venv/python$(VERSION)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.$(if $(filter-out base,$*),[$*])'
	@touch $@
