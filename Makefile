# The commands of the README. CMake does the building.

VENV ?= .venv
# The release that is already in VENV, or else the pinned one.
SGLANG ?= $(or $(patsubst $(VENV)/sglang-%.stamp,%,$(wildcard $(VENV)/sglang-*.stamp)),1.0.1)
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600
PYTHON ?= python3
DIST ?= dist
JOBS ?= $(shell nproc)

export PATH := $(abspath $(VENV))/bin:$(PATH)
PY := $(VENV)/bin/python
PIP_INSTALL := -m pip install --quiet --disable-pip-version-check
PIP := $(PY) $(PIP_INSTALL) --no-deps
# Some tests run make, which must not take this one's job slots.
PYTEST := MAKEFLAGS= $(PY) -m pytest
PACKAGE_FILES = pyproject.toml CMakeLists.txt \
	$(shell find src include tools schemas cmake python -type f -not -name '*.pyc')
C_FILES = $(shell find $(wildcard src include tools python tests bench examples fuzz) -name '*.[ch]')

# $(call build,PRESET,FOLDER)
build = cmake --preset $(1) --log-level=WARNING && cmake --build $(2) -j $(JOBS) -- -s
# $(call build_only,PRESET,TARGET)
build_only = $(call build,$(1),build/$(1) --target $(2))
# $(call build_package,ENVIRONMENT)
build_package = echo "[$(1)] building tokenwire" && $(1)/bin/python $(PIP_INSTALL) --no-deps \
	--no-build-isolation --config-settings=build-dir=$(abspath $(1))/cmake -e .
# Makes its targets side by side, and prints the output of each when it ends.
TOGETHER = --no-print-directory --jobs=$(JOBS) --output-sync=target

.PHONY: all built install wheel example schemas venv packages run bench clean
.PHONY: test test-c test-python test-servers test-fuzz check
.PHONY: c-tests run-c run-python run-servers run-fuzz lint tidy format fuzz fuzzers

all:
	@sh dev/prerequisites.sh
	$(call build,release,build)

# As `all`, for the targets that set everything up.
built: packages
	$(call build,release,build)

install: all
	cmake --install build --prefix '$(PREFIX)'

# For the Python of PYTHON, and for machines whose glibc is about as new as this one's.
wheel:
	rm -rf build/wheel
	$(PYTHON) -m venv build/wheel
	build/wheel/bin/pip install --quiet --disable-pip-version-check -r dev/requirements/wheel.txt
	build/wheel/bin/pip wheel --quiet --disable-pip-version-check --no-deps -w build/wheel .
	PATH="$(abspath build/wheel/bin):$$PATH" auditwheel repair -w '$(DIST)' build/wheel/*.whl

example: all
	@sh examples/pipeline/run.sh build/examples

schemas: venv
	$(VENV)/bin/tokenwire export --output schemas/$(SGLANG).json

packages:
	@sh dev/packages.sh

venv: $(VENV)/tokenwire.stamp

$(VENV)/sglang-$(SGLANG).stamp: dev/venv.sh $(wildcard dev/placeholder/*.* \
		$(patsubst %,dev/requirements/%.txt,tools common vocabularies http-parsers sglang-$(SGLANG)))
	@sh dev/venv.sh $(VENV) $(SGLANG)
	@rm -f $(VENV)/sglang-*.stamp && touch $@

$(VENV)/tokenwire.stamp: $(VENV)/sglang-$(SGLANG).stamp $(PACKAGE_FILES)
	@$(call build_package,$(VENV))
	@touch $@

run: venv
	@$(PY) -m dev.demo $(if $(MODEL),--model '$(MODEL)')

# Everything is built before a suite runs, since the suites share what is built.
test: built venv c-tests fuzzers
	$(MAKE) $(TOGETHER) run-servers run-python run-c run-fuzz

check: lint built c-tests
	$(MAKE) $(TOGETHER) run-python run-c

test-c: c-tests
test-python test-servers: built venv
test-fuzz: fuzzers
test-c test-python test-servers test-fuzz:
	@$(MAKE) --no-print-directory $(@:test-%=run-%)

c-tests: packages venv
	$(call build,debug,build/debug)
	$(call build,asan,build/asan)
	$(call build_only,tsan,base_block_threads_test library_threads_test shm_ring_test \
		transport_link_threads_test)

run-c:
	ctest --test-dir build/debug -j $(JOBS) --output-on-failure
	ctest --test-dir build/asan -j $(JOBS) --output-on-failure
	ctest --test-dir build/tsan -R 'threads|shm_ring' --output-on-failure

run-python:
	$(PYTEST) tests --ignore tests/server -m 'not slow'

run-servers:
	$(PYTEST) tests/server -m 'not slow'

run-fuzz:
	$(PY) -m fuzz --runs 2000

include dev/full.mk

fuzzers: venv
	@sh dev/packages.sh clang libclang-rt-dev llvm
	$(call build_only,fuzz,fuzzers)

fuzz: fuzzers
	$(PY) -m fuzz --seconds $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: packages venv
	clang-format --dry-run --Werror $(C_FILES)
	$(call build,lint,build/lint)
	$(MAKE) $(TOGETHER) --keep-going tidy
	ruff check .
	ruff format --check .
	mypy

# A file is checked again only when it changes, or a header that it includes.
TIDIED = $(patsubst %,build/tidy/%.ok,$(filter %.c,$(C_FILES)))
tidy: $(TIDIED)
build/tidy/%.ok: % $(wildcard .clang-tidy */.clang-tidy */*/.clang-tidy) dev/requirements/tools.txt
	@mkdir -p $(@D)
	@clang-tidy -p build/lint --quiet $< --extra-arg=-Wp,-dependency-file,$(abspath $@).d,-MT,$@,-MP
	@touch $@
-include $(wildcard $(TIDIED:=.d))

format: venv
	clang-format -i $(C_FILES)
	ruff check --fix-only .
	ruff format .

build/bench/peers.stamp: dev/requirements/bench.txt | venv
	@echo "[build/bench/peers] the codecs to compare with (1 GB)"
	@rm -rf build/bench/peers
	@$(PIP) --no-compile --target build/bench/peers -r $<
	@touch $@

bench: built venv build/bench/peers.stamp
	$(PY) -m bench

clean:
	rm -rf build
