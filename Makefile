PYTHON ?= python3
VENV ?= .venv
NEWEST ?= .venv-newest
OLDEST ?= .venv-oldest
INSTALLER := build/installer
PACKAGING := build/packaging
NEWEST_WHEEL := $(PACKAGING)/unpacked
BIN := $(VENV)/bin
# Compiling all of torch's bytecode takes longer than the rest of its install, and most of it is never imported.
PIP := $(BIN)/python -m pip install --quiet --no-compile
# So what is imported has to be cached then, which many containers turn off.
unexport PYTHONDONTWRITEBYTECODE
# For the tests' hundreds of packages, over which pip takes minutes. Its next argument is the environment.
UV := $(INSTALLER)/bin/uv pip install --quiet --python
PYTEST := -m pytest -q -n 2 --dist worksteal
TEST_REQUIREMENTS := requirements/quick.txt requirements/test.txt
COMPILE := $(BIN)/python setup.py --quiet build_ext --inplace
SOURCES := setup.py $(shell find tensor autodiff interop -name '*.py' -o -name '*.pxd')

.PHONY: demo quick test test-gpu test-ops test-newest test-oldest test-install environments lint bench build debug dist docs

demo: build
	$(BIN)/python -m interop

# A sample of every layer's tests, for which NumPy, torch and JAX are enough.
QUICK_TESTS := tests/tensor/core tests/tensor/dlpack tests/tensor/exchange tests/tensor/nests tests/tensor/engine \
	tests/tensor/ops/test_asarray.py tests/tensor/ops/test_arithmetic.py tests/tensor/test_array.py \
	tests/autodiff/tape/test_gradient_tape.py tests/autodiff/test_transforms.py tests/autodiff/compilation/test_jit.py \
	tests/interop/test_sharing.py tests/interop/test_values.py tests/interop/test_refusals.py \
	tests/interop/bridges/test_arguments.py tests/interop/bridges/test_tape.py

quick: build $(VENV)/.quick
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/python $(PYTEST) $(QUICK_TESTS)

test: lint
	$(BIN)/python $(PYTEST)

# The same tests on the newest version set, against a wheel: its folder comes before the checkout. It needs micromamba.
test-newest: $(NEWEST)/.ready $(NEWEST_WHEEL)
	PYTHONSAFEPATH=1 PYTHONPATH="$(abspath $(NEWEST_WHEEL)):$(CURDIR)" \
		$(NEWEST)/bin/python $(PYTEST) -o pythonpath= -m "not install and not base_only"

# The tests that touch the frameworks, on the oldest version set. It has .venv's Python, and so its compiled modules.
OLDEST_TESTS := tests/interop tests/autodiff tests/tensor tests/test_stand_in.py

test-oldest: build $(OLDEST)/.ready
	PYTHONPATH="$(CURDIR)" $(OLDEST)/bin/python $(PYTEST) -m "not wheel and not install and not base_only" $(OLDEST_TESTS)

# All that the three targets above need, for `make --jobs`.
environments: build $(NEWEST_WHEEL) $(VENV)/.test $(NEWEST)/.ready $(OLDEST)/.ready

# The GPU's tests and benchmarks, with $(PYTHON) and the packages that it has. It installs nothing.
test-gpu:
	@$(PYTHON) -m tests.gpu

# Compares translations with torch on all of its op database. The tests run a sample of it.
test-ops: build $(VENV)/.test
	$(BIN)/python -m tests.interop.modules.op_database

# Every way to install, each in a fresh environment.
test-install: dist build $(VENV)/.test
	$(BIN)/python -m pytest -q -m "wheel or install"

$(INSTALLER)/.ready: requirements/installer.txt
	$(PYTHON) -m venv $(INSTALLER)
	$(INSTALLER)/bin/python -m pip install --quiet -r $<
	touch $@

$(OLDEST)/bin/python:
	micromamba create --quiet --yes --prefix $(abspath $(OLDEST)) -c conda-forge pytorch-cpu=2.10.0 \
		python=$$($(PYTHON) -c "import sysconfig; print(sysconfig.get_python_version())")

$(OLDEST)/.ready: requirements/oldest.txt | $(OLDEST)/bin/python $(INSTALLER)/.ready
	$(UV) $(OLDEST) -r $<
	touch $@

$(NEWEST)/bin/python:
	micromamba create --quiet --yes --prefix $(abspath $(NEWEST)) -c conda-forge python=3.13 pytorch-cpu=2.14.1 pip

$(NEWEST)/.ready: requirements/newest.txt requirements/build.txt $(TEST_REQUIREMENTS) \
		| $(NEWEST)/bin/python $(INSTALLER)/.ready
	$(UV) $(NEWEST) -r requirements/newest.txt -r requirements/test.txt
	touch $@

$(NEWEST_WHEEL): $(SOURCES) pyproject.toml MANIFEST.in | $(NEWEST)/bin/python $(INSTALLER)/.ready
	$(MAKE) dist PYTHON=$(NEWEST)/bin/python
	$(UV) $(PACKAGING) --no-deps --target $@ dist/*.whl

# An sdist, and from it a manylinux wheel for $(PYTHON), both in dist/.
dist: | $(INSTALLER)/.ready
	rm -rf dist $(PACKAGING)
	$(PYTHON) -m venv --without-pip $(PACKAGING)
	$(UV) $(PACKAGING) -r requirements/dist.txt
	PATH="$(abspath $(INSTALLER))/bin:$$PATH" $(PACKAGING)/bin/python -m build --quiet --installer uv --outdir dist
	mv dist/*.whl $(PACKAGING)
	PATH="$(abspath $(PACKAGING))/bin:$$PATH" auditwheel repair --wheel-dir dist $(PACKAGING)/*.whl

# Rewrites the parts of the manual that are made from the code, or from the figures on other pages.
docs: build
	$(BIN)/python -m docs.generate

lint: build $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: build $(VENV)/.test
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.page
	$(BIN)/python -m docs.generate

build: $(VENV)/.built
	@# make does not notice a deleted source, but the import does.
	@$(BIN)/python -c "import tensor" 2> /dev/null || $(COMPILE)
	$(BIN)/python -m compileall -q tensor autodiff interop

$(VENV)/.built: $(VENV)/.base $(SOURCES)
	@# make does not notice that the first install has just compiled everything, so look again.
	@test -e $@ && test -z "$$(find $^ -newer $@)" || $(COMPILE)
	touch $@

# An unoptimised copy of the packages, with assertions and symbols. CONTRIBUTING.md says how to run it.
debug: $(VENV)/.base
	$(BIN)/python setup.py --quiet build --debug --build-base build/debug --build-lib build/debug/lib

# The editable install compiles in place.
$(VENV)/.base: requirements/base.txt requirements/build.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) -r requirements/base.txt
	$(PIP) --no-build-isolation --no-deps --editable .
	touch $@ $(VENV)/.built

$(VENV)/.quick: requirements/quick.txt $(VENV)/.base
	$(PIP) -r requirements/base.txt -r requirements/quick.txt
	touch $@

$(VENV)/.test: $(TEST_REQUIREMENTS) requirements/libraries.txt requirements/notebooks.txt $(VENV)/.base \
		| $(INSTALLER)/.ready
	$(UV) $(VENV) -r requirements/base.txt -r requirements/test.txt -r requirements/libraries.txt \
		-c requirements/notebooks.txt ipykernel matplotlib nbclient
	touch $@

.PHONY: notebooks refresh-notebooks
notebooks: build $(VENV)/.lab
	$(BIN)/jupyter lab notebooks

# Runs the notebooks and stores their output.
refresh-notebooks: build $(VENV)/.test
	$(BIN)/python -m tests.notebooks

$(VENV)/.lab: requirements/notebooks.txt $(VENV)/.base
	$(PIP) -r requirements/base.txt -r requirements/notebooks.txt
	touch $@

.PHONY: fuzz soak conformance
FUZZ_SECONDS ?= 1200
FUZZ_DIR ?= build/fuzz
# Cython's free lists and Python's own allocator would hide a use after free.
SANITISE := -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -DCYTHON_USE_FREELISTS=0

fuzz: $(VENV)/.test
	$(PIP) -r requirements/fuzz.txt
	CC=clang LDSHARED="clang -shared" CFLAGS="$(SANITISE)" \
		$(BIN)/python setup.py --quiet build --build-base $(FUZZ_DIR) --build-lib $(FUZZ_DIR)/lib
	mkdir -p $(FUZZ_DIR)/corpus
	LD_PRELOAD=$$($(BIN)/python -c "import atheris; print(atheris.path())")/asan_with_fuzzer.so \
		ASAN_OPTIONS=leak_check_at_exit=0 PYTHONMALLOC=malloc PYTHONPATH=$(FUZZ_DIR)/lib:. \
		$(BIN)/python -P -m tests.proof.fuzz $(FUZZ_DIR)/corpus -artifact_prefix=$(FUZZ_DIR)/ \
		-max_total_time=$(FUZZ_SECONDS) -max_len=512 -len_control=0 -detect_leaks=0 -timeout=120 -print_final_stats=1

soak: build $(VENV)/.test
	$(BIN)/python -m tests.proof.soak

conformance: build $(VENV)/.test
	$(BIN)/python -m tests.proof.conformance
