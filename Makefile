# The commands of the README. CMake does the building.

VENV ?= .venv
# The release that is already in VENV, or else the pinned one.
SGLANG ?= $(or $(patsubst $(VENV)/sglang-%.stamp,%,$(wildcard $(VENV)/sglang-*.stamp)),1.0.1)
PREFIX ?= /usr/local
FUZZ_SECONDS ?= 600
JOBS ?= $(shell nproc)

export PATH := $(abspath $(VENV))/bin:$(PATH)
PY := $(VENV)/bin/python
C_FILES = $(shell find $(wildcard src include tools python tests bench examples fuzz) -name '*.[ch]')

# $(call build,PRESET,FOLDER)
build = cmake --preset $(1) --log-level=WARNING && cmake --build $(2) -j $(JOBS) -- -s
# $(call build_only,PRESET,TARGET)
build_only = $(call build,$(1),build/$(1) --target $(2))

.PHONY: all install example schemas venv packages run bench clean
.PHONY: test test-full test-c test-python test-fuzz test-sanitized check lint format fuzz fuzzers

all: packages
	$(call build,release,build)

install: all
	cmake --install build --prefix '$(PREFIX)'

example: all
	@sh examples/pipeline/run.sh build/examples

schemas: venv
	$(PY) -m tokenwire export --output schemas/$(SGLANG).json

packages:
	@sh dev/packages.sh

venv: $(VENV)/tokenwire.stamp

$(VENV)/sglang-$(SGLANG).stamp: dev/venv.sh \
		$(filter-out %/bench.txt,$(wildcard dev/requirements/* dev/placeholder/*.*))
	@sh dev/venv.sh $(VENV) $(SGLANG)
	@rm -f $(VENV)/sglang-*.stamp && touch $@

$(VENV)/tokenwire.stamp: $(VENV)/sglang-$(SGLANG).stamp pyproject.toml CMakeLists.txt \
		$(shell find $(wildcard src include) python -type f -not -name '*.pyc')
	@echo "[$(VENV)] building tokenwire"
	@$(PY) -m pip install --quiet --disable-pip-version-check --no-deps --no-build-isolation -e .
	@touch $@

run: venv
	@$(PY) -m dev.demo $(if $(MODEL),--model '$(MODEL)')

test: test-c test-python test-fuzz
	$(PY) -m pytest tests/server -m 'not slow'

test-full: all test-c test-sanitized
	ROUND_TRIPS=1000000 build/debug/tests/c/library_allocation_test
	$(PY) -m pytest tests
	$(MAKE) test SGLANG=0.5.18 VENV=.venv-0.5.18

check: lint test-c test-python

test-c: packages venv
	$(call build,debug,build/debug) && ctest --test-dir build/debug --output-on-failure
	$(call build,asan,build/asan) && ctest --test-dir build/asan --output-on-failure
	$(call build_only,tsan,library_threads_test) && ctest --test-dir build/tsan -R threads --output-on-failure

test-python: all venv
	$(PY) -m pytest tests --ignore tests/server -m 'not slow'

test-fuzz: fuzzers
	$(PY) -m fuzz --runs 2000

test-sanitized: all test-c
	COMMAND_UNDER_TEST=build/asan/tokenwire $(PY) -m pytest tests/command -m 'not slow'
	sh dev/sanitized.sh $(VENV) -m pytest tests/python -m 'not slow'

fuzzers: venv
	@sh dev/packages.sh clang libclang-rt-dev llvm
	$(call build_only,fuzz,fuzzers)

fuzz: fuzzers
	$(PY) -m fuzz --seconds $(FUZZ_SECONDS) $(FUZZ_TARGETS)

lint: packages venv
	clang-format --dry-run --Werror $(C_FILES)
	$(call build,lint,build/lint)
	echo $(filter %.c,$(C_FILES)) | xargs -n 4 -P $(JOBS) clang-tidy -p build/lint --quiet
	ruff check .
	ruff format --check .
	mypy

format: venv
	clang-format -i $(C_FILES)
	ruff check --fix-only .
	ruff format .

build/bench/peers.stamp: dev/requirements/bench.txt | venv
	@echo "[build/bench/peers] the codecs to compare with (1 GB)"
	@rm -rf build/bench/peers
	@$(PY) -m pip install --quiet --disable-pip-version-check --no-deps --no-compile \
		--target build/bench/peers -r $<
	@touch $@

bench: all venv build/bench/peers.stamp
	$(PY) -m bench

clean:
	rm -rf build
