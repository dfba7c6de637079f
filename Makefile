PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The peers pin versions of their own, so the benchmarks get a separate environment.
BENCH := .venv-bench
PEERS := llm-rosetta elkpi-oxa 'litellm[proxy]' nemo-switchyard==0.3.0 tensorzero==2026.6.0
REPORT ?= docs/benchmarks
FUZZ_SECONDS ?= 600
SERVERS_DIR ?= build/servers
CORE := setup.py $(wildcard src/_core/*)
DEV := $(VENV)/.dev $(VENV)/.built
# The pip that comes with Python may be too old for `--group`.
PIP_WITH_GROUPS := 'pip>=25.1'

.PHONY: demo quick test lint reference bench sanitize fuzz interop servers soak llama arm minimum package clean

demo: $(VENV)/.built
	$(BIN)/deltawire inspect examples/weather.sse

# One process, without the corpus. A test that opens a socket or starts a process fails here.
quick: $(DEV)
	DELTAWIRE_CORPUS= PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/python -m pytest -q --quick tests

# Many tests wait on sockets and timers, so two cores keep three workers going. Plugins that
# other packages bring would each be called for every one of some 20,000 cases.
test: $(DEV)
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/python -m pytest -q -p xdist -n 3 --dist worksteal

lint: $(DEV)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python scripts/complexity.py src
	$(BIN)/mypy
	$(BIN)/mypy --strict examples
	$(BIN)/pyright --pythonpath $(BIN)/python
	$(BIN)/python -m mypy.stubtest deltawire._core
	PATH="$(BIN):$$PATH" cython-lint src/_core/*

reference: $(DEV)
	$(BIN)/python -m scripts.reference

bench: $(BENCH)/.built $(BENCH)/.peers
	scripts/loopback.sh $(BENCH)/bin/python -m pytest -q benchmarks --benchmark-quiet --report $(REPORT) $(ARGS)

SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=undefined -O1 -g1
SANITIZED := ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc

sanitize: $(DEV)
	CFLAGS="$(SANITIZERS)" $(BIN)/python setup.py -q build --force -b build/asan --build-lib build/asan/lib
	$(SANITIZED) LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) PYTHONPATH=$(CURDIR)/build/asan/lib \
		PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/python -m pytest -q -p xdist -n 2 --dist worksteal \
		tests/engine --ignore tests/engine/filters --ignore tests/engine/fields/test_commands.py

# Needs clang, for libFuzzer's coverage of the compiled core.
# Its pointer-overflow check is off because the code that Cython generates adds 0 to NULL.
fuzz: $(DEV)
	$(BIN)/python -m pip install --quiet atheris
	CC=clang LDSHARED="clang -shared" CFLAGS="$(SANITIZERS) -fsanitize=fuzzer-no-link -fno-sanitize=pointer-overflow" \
		$(BIN)/python setup.py -q build --force -b build/fuzz --build-lib build/fuzz/lib
	$(SANITIZED) LD_PRELOAD=$$($(BIN)/python -c 'import atheris; print(atheris.path())')/asan_with_fuzzer.so \
		PYTHONPATH=$(CURDIR)/build/fuzz/lib $(BIN)/python -m tests.fuzz.run build/fuzz/corpus \
		-max_total_time=$(FUZZ_SECONDS) -artifact_prefix=build/fuzz/

interop: $(DEV)
	tests/interop/run.sh $(BIN)/python

servers: $(DEV)
	SERVERS_DIR="$(SERVERS_DIR)" PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 tests/real_servers/run.sh $(BIN)/python $(ARGS)

# Ten minutes, or SOAK_SECONDS.
soak: $(DEV)
	PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(BIN)/python -m pytest -q -s tests/soak/replicas.py

llama: $(DEV)
	LLAMA_SERVER="$(LLAMA_SERVER)" LLAMA_MODEL="$(LLAMA_MODEL)" $(BIN)/python -m pytest tests/interop/real_llama.py

arm: $(DEV)
	scripts/arm.sh $(BIN)/python

minimum:
	scripts/minimum.sh $(PYTHON)

package: $(DEV)
	scripts/package.sh $(BIN)/python

clean:
	rm -rf build dist src/*.egg-info src/deltawire/*.so $(VENV) $(BENCH)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml $(CORE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet $(PIP_WITH_GROUPS)
	$(BIN)/python -m pip install --quiet --editable '.[gateway,redis]' --group dev
	@touch $@ $(VENV)/.built

$(BENCH)/bin/python:
	$(PYTHON) -m venv $(BENCH)

$(BENCH)/.built: pyproject.toml $(CORE) | $(BENCH)/bin/python
	$(BENCH)/bin/python -m pip install --quiet $(PIP_WITH_GROUPS)
	$(BENCH)/bin/python -m pip install --quiet --editable '.[gateway,redis]' --group bench
	@touch $@

# A peer that will not install here is named in the table as absent.
$(BENCH)/.peers: | $(BENCH)/.built
	-for peer in $(PEERS); do $(BENCH)/bin/python -m pip install --quiet "$$peer"; done
	-npm install --silent --no-package-lock --prefix build/node eventsource-parser
	@touch $@
