PYTHON ?= python3
VENV ?= .venv
NEWEST ?= .venv-newest
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test test-newest lint bench build

demo: build
	$(BIN)/python -m interop

test: lint
	$(BIN)/python -m pytest -q -n 2

# The same tests on the newest version set. It needs micromamba.
test-newest: $(NEWEST)/.ready
	$(NEWEST)/bin/python setup.py --quiet build_ext --inplace
	$(NEWEST)/bin/python -m pytest -q -n 2

$(NEWEST)/.ready: requirements/newest.txt requirements/build.txt requirements/test.txt
	test -x $(NEWEST)/bin/python || \
		micromamba create --quiet --yes --prefix $(abspath $(NEWEST)) -c conda-forge python=3.13 pytorch-cpu=2.14.1 pip
	$(NEWEST)/bin/python -m pip install --quiet -r requirements/newest.txt -r requirements/test.txt
	touch $@

lint: build $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: build $(VENV)/.test
	$(BIN)/python -m benchmarks

build: $(VENV)/.built
	$(BIN)/python -m compileall -q tensor autodiff interop

$(VENV)/.built: $(VENV)/.base setup.py $(shell find tensor autodiff interop -name '*.py' -o -name '*.pxd')
	@# make does not notice that the first install has just compiled everything, so look again.
	@test -e $@ && test -z "$$(find $^ -newer $@)" || $(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

# The editable install compiles in place.
$(VENV)/.base: requirements/base.txt requirements/build.txt pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(PIP) -r requirements/base.txt
	$(PIP) --no-build-isolation --no-deps --editable .
	touch $@ $(VENV)/.built

$(VENV)/.test: requirements/test.txt requirements/libraries.txt $(VENV)/.base
	$(PIP) -r requirements/base.txt -r requirements/test.txt -r requirements/libraries.txt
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
