# Every target sets up what it needs, in .venv. `make PYTHON=/path/to/python` picks a Python.
PYTHON := python$(shell cat .python-version)
BIN := .venv/bin
FLOORS := .venv/floors
export MPLBACKEND := Agg
# One BLAS thread: the matrices are small, and chains and tests already fill the cores.
export OMP_NUM_THREADS := 1
export OPENBLAS_NUM_THREADS := 1
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint test-slow test-bounds test-install test-floors calibrate faults bench paper notebooks api docs

demo: .venv/with-test
	$(BIN)/python docs/demo.py demo.png

test: .venv/with-test
	$(BIN)/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-slow: .venv/with-test
	$(BIN)/pytest -q -m slow

test-bounds: .venv/with-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q tests/kernels tests/test_chain.py

test-install: .venv/with-test
	$(BIN)/python tests/install.py

test-floors: $(FLOORS)/installed
	NUMBA_CACHE_DIR="$(CURDIR)/$(FLOORS)/numba" PYTENSOR_FLAGS="base_compiledir='$(CURDIR)/$(FLOORS)/pytensor'" \
		$(FLOORS)/bin/pytest -q -n 2 --dist loadfile --no-loadscope-reorder

calibrate: .venv/with-test
	$(BIN)/python -m calibration.run

faults: .venv/with-test
	$(BIN)/python -m calibration.faults

api: .venv/with-test
	$(BIN)/python docs/make_api.py > docs/api.md

docs: .venv/with-docs
	rm -rf site
	$(BIN)/sphinx-build -M html . site -c docs -q --fail-on-warning

bench: .venv/with-test
	$(BIN)/python -m benchmarks.run

EXECUTE := env -u MPLBACKEND PATH="$(CURDIR)/$(BIN):$$PATH" jupyter nbconvert --to notebook --execute --inplace \
	--ExecutePreprocessor.record_timing=False

paper: .venv/with-notebooks
	$(EXECUTE) notebooks/paper.ipynb

notebooks: .venv/with-notebooks
	$(EXECUTE) $(filter-out notebooks/paper.ipynb,$(wildcard notebooks/*.ipynb))

$(BIN)/pip:
	"$(PYTHON)" -m venv .venv

# Each run-time dependency, and Dask, at the lowest release that pyproject.toml admits.
$(FLOORS)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m venv --clear $(FLOORS)
	sed -nE 's/^(    |dask = \[)"([a-z0-9-]+)[][a-z]*>=([0-9.]+).*/\2==\3/p' pyproject.toml > $(FLOORS)/pins.txt
	$(FLOORS)/bin/pip install -q -c $(FLOORS)/pins.txt -e ".[test]"
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e ".[$*]"
	touch $@
