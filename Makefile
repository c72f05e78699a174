# Every target builds the virtual environment that it needs. Use PYTHON=python3.13 VENV=.venv313
# for another interpreter. This file keeps to GNU make 3.81, which is what macOS has, and to
# relative paths, since make splits the checkout's own path at any space.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test lint test-notebooks test-pytest test-pandas test-wheel notebooks quarto readme docs bench

# A half-made environment loses its interpreter, so that the next try makes it again.
$(BIN)/python:
	@$(PYTHON) tools/check_python.py
	$(PYTHON) -m venv $(VENV) || { rm -f $(BIN)/python*; exit 1; }

# One stamp for each set of extras, remade when the requirements change.
$(VENV)/.%: settings.ini setup.py | $(BIN)/python
	@$(BIN)/python tools/check_python.py $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$(subst +,$(comma),$*)]"
	@touch $@
comma := ,
DEV := $(VENV)/.dev+demo+dask

demo: $(VENV)/.demo
	$(BIN)/python tools/demo.py

# The notebooks and pytest take a core each. Each compiles afresh, so no stale kernel can pass.
OUTPUT_SYNC := $(if $(filter output-sync,$(.FEATURES)),--output-sync)
test: lint
	"$(MAKE)" --jobs=2 $(OUTPUT_SYNC) --no-print-directory test-notebooks test-pytest

lint: $(DEV)
	$(BIN)/python tools/check_sync.py
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

FRESH = cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && export NUMBA_CACHE_DIR="$$cache" NUMBA_BOUNDSCHECK=1 \
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

test-notebooks: $(DEV)
	$(FRESH) && $(BIN)/nbdev_test --n_workers 0

test-pytest: $(DEV)
	$(FRESH) && $(BIN)/pytest --quiet $(PYTEST_ARGS)

# The input tests on each major version of pandas, laid over the environment's own.
test-pandas: $(DEV)
	for major in 2 3; do \
	  $(BIN)/python -m pip install --quiet --disable-pip-version-check --upgrade --no-deps \
	    --target $(VENV)/pandas$$major "pandas==$$major.*" pytz tzdata && \
	  PYTHONPATH="$(abspath $(VENV))/pandas$$major" $(BIN)/pytest --quiet $(PYTEST_ARGS) \
	    tests/test_input*.py tests/test_saving.py || exit 1; \
	done

test-wheel: $(DEV)
	$(BIN)/python tools/check_package.py

notebooks: $(DEV)
	$(BIN)/python tools/execute.py $(NOTEBOOKS)

# nbdev would try to install a missing quarto with sudo, so look for it first.
quarto:
	@command -v quarto >/dev/null || { echo "This needs quarto on the PATH. Install it from" \
	  "https://quarto.org/docs/get-started/, or with: conda install -c conda-forge quarto"; exit 1; }

# _proc is nbdev's cache. It keeps deleted notebooks and old docstrings, so start without it.
readme: quarto $(DEV)
	rm -rf _proc index_files
	$(BIN)/nbdev_readme
	$(BIN)/nbdev_contributing

docs: readme $(VENV)/.site
	$(BIN)/python tools/write_reference.py
	$(BIN)/nbdev_docs
	$(BIN)/python tools/check_site.py
	$(BIN)/python tools/check_browser.py

# Name tables or rows to run only those: make bench ROWS="growth hsic". R's peers need Rscript.
bench: $(VENV)/.bench
	$(BIN)/python benchmarks/speed.py $(ROWS)
