# `make test-full`, its stages, and the environments that they need. The Makefile includes this.
# Each stage is a target that can be run alone, and that first installs and builds what it needs.

# Environments for other versions of Python and other releases of SGLang.
VENVS := .venvs
PYTHONS ?= 3.10 3.11 3.12 3.13 3.14
RELEASES ?= $(filter-out $(SGLANG),$(ALL_RELEASES))
ALL_RELEASES := $(patsubst sglang-%.txt,%,$(notdir $(wildcard dev/requirements/sglang-*)))
# The version whose environment also has SGLang.
SERVER_PYTHON := 3.12
# test-python-full covers the version that VENV has.
OTHER_PYTHONS = $(filter-out $(VENV_PYTHON),$(PYTHONS))
VENV_PYTHON = $(patsubst $(VENV)/lib/python%/site-packages,%,$(wildcard $(VENV)/lib/python*/site-packages))

# The longest come first, so that the last to end leaves the other cores idle only briefly.
STAGES = test-servers-full test-python-full test-deployments $(RELEASES:%=test-release-%) \
	test-sanitized test-install $(OTHER_PYTHONS:%=test-python-%) test-defaults test-c \
	test-allocations test-command

PYTHON_STAGES := $(patsubst %,test-python-%,$(sort $(PYTHONS)) newest)
RELEASE_STAGES := $(ALL_RELEASES:%=test-release-%)
.PHONY: environments test-full test-huge test-pythons test-releases
.PHONY: $(STAGES) $(PYTHON_STAGES) $(RELEASE_STAGES)

# A stage that had to check a build again would start after all those that need none.
RUN_STAGES = $(MAKE) --keep-going $(addprefix --assume-old=,venv built c-tests)
test-full: environments built c-tests
	+$(RUN_STAGES) test-huge; huge=$$?; $(RUN_STAGES) $(TOGETHER) $(STAGES) && exit $$huge

test-pythons: built venv
	$(MAKE) $(TOGETHER) --keep-going $(PYTHONS:%=test-python-%)

test-releases: built venv
	$(MAKE) $(TOGETHER) --keep-going $(RELEASES:%=test-release-%)

# It needs 13 GB of memory, so no other stage runs beside it.
HUGE_TEST := tests/sglang/test_shared_memory.py::test_one_huge_feature_travels
test-huge: built venv
	$(PYTEST) $(HUGE_TEST)

test-python-full: built venv build/promtool $(VENV)/deployments.stamp
	$(PYTEST) tests --ignore tests/server --ignore tests/install --deselect $(HUGE_TEST)

test-servers-full: built venv build/promtool
	$(PYTEST) tests/server --ignore tests/server/deployments

test-deployments: built venv $(VENV)/deployments.stamp
	$(PYTEST) tests/server/deployments

# The tests make environments of their own, and need only the interpreters of these two.
INSTALL_PYTHONS := $(VENVS)/python-3.10 $(VENVS)/python-3.14
test-install: venv $(INSTALL_PYTHONS:=/python.stamp)
	PATH="$$PATH:$(subst $() ,:,$(abspath $(INSTALL_PYTHONS:=/bin)))" $(PYTEST) tests/install

# A million round trips must allocate nothing.
test-allocations: c-tests
	ROUND_TRIPS=1000000 build/debug/tests/c/library_allocation_test

# The command that pip installs, which is built from other files than build/tokenwire.
test-command: built venv
	COMMAND_UNDER_TEST=$(VENV)/bin/tokenwire $(PYTEST) tests/command -m 'not slow'

# The command and the Python extension under ASan and UBSan.
test-sanitized: built c-tests
	COMMAND_UNDER_TEST=build/asan/tokenwire $(PYTEST) tests/command -m 'not slow'
	MAKEFLAGS= sh dev/sanitized.sh $(VENV) -m pytest tests/python -m 'not slow'

# $(call pytest_in,ENVIRONMENT)
pytest_in = PATH="$(abspath $(1))/bin:$$PATH" MAKEFLAGS= $(1)/bin/python -m pytest

$(PYTHON_STAGES): test-python-%: $(VENVS)/python-%/tokenwire.stamp
	$(call pytest_in,$(<D)) tests/python -m 'not slow' $(WITHOUT)

# PyTorch's pinned release has no build for the newest Python, so the files that import it stay out.
test-python-newest: WITHOUT = $(addprefix --ignore=,$(shell grep -rlx --include='*.py' 'import torch' tests/python))

# A real server on another Python, started as an operator would start it.
test-defaults: $(VENVS)/python-$(SERVER_PYTHON)/tokenwire.stamp
	$(call pytest_in,$(<D)) tests/server/test_defaults.py

# pytest would also load the plugins of VENV's packages that this environment has replaced.
$(RELEASE_STAGES): test-release-%: $(VENVS)/sglang-%/packages.stamp built venv
	$(call pytest_in,$(<D)) --disable-plugin-autoload -m 'not slow' \
		tests/sglang tests/routers tests/detokenizer tests/server tests/attach/test_install.py \
		tests/attach/test_launch.py tests/attach/test_verify.py \
		tests/library/test_sglang_messages.py tests/command/test_with_sglang.py

# Installs everything that the stages need, and runs no test.
environments: packages venv build/promtool $(VENV)/deployments.stamp
	$(MAKE) --no-print-directory $(RELEASES:%=$(VENVS)/sglang-%/packages.stamp) \
		$(patsubst %,$(VENVS)/python-%/packages.stamp,$(sort $(OTHER_PYTHONS) $(SERVER_PYTHON)))

$(VENV)/deployments.stamp: dev/requirements/deployments.txt | venv
	@echo "[$(VENV)] what the larger deployments need"
	@sh dev/packages.sh libibverbs1
	@$(PIP) -r $<
	@touch $@

# Unpacked and not installed, since Debian's package would start a service.
build/promtool:
	mkdir -p build/prometheus && cd build/prometheus && apt-get download -qq prometheus
	dpkg-deb --fsys-tarfile build/prometheus/*.deb | tar -xO ./usr/bin/promtool > $@.part
	chmod +x $@.part && mv $@.part $@ && rm -r build/prometheus

# Without this, make would delete the stamps that it made only on the way to another.
.PRECIOUS: $(VENVS)/python-%/python.stamp $(VENVS)/python-%/packages.stamp

$(VENVS)/python-%/python.stamp: dev/python.sh | venv
	@echo "[$(@D)] Python $*"
	@sh dev/python.sh $(@D) $* $(VENV)
	@touch $@

$(VENVS)/python-%/packages.stamp: $(VENVS)/python-%/python.stamp dev/requirements/package.txt
	@echo "[$(@D)] what the package's tests need"
	@$(@D)/bin/python $(PIP_INSTALL) --no-compile -r dev/requirements/package.txt
	@touch $@

$(VENVS)/python-$(SERVER_PYTHON)/packages.stamp: %/packages.stamp: %/python.stamp $(VENV)/sglang-$(SGLANG).stamp
	@sh dev/venv.sh $(@D) $(SGLANG)
	@touch $@

$(VENVS)/python-%/tokenwire.stamp: $(VENVS)/python-%/packages.stamp $(PACKAGE_FILES)
	@$(call build_package,$(@D))
	@touch $@

$(VENVS)/sglang-%/packages.stamp: dev/release.sh dev/requirements/sglang-%.txt $(VENV)/sglang-$(SGLANG).stamp
	@echo "[$(@D)] SGLang $*, over $(VENV)"
	@sh dev/release.sh $(@D) $* $(VENV)
	@touch $@
