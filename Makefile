# `make demo` and `make test` need only python3 and make.
# The targets that rebuild the shipped weights and the manual's figures are in experiments/*.mk.

DEVICE ?= auto
RUNS ?= output/runs
DETECTRON2_DATASETS ?= datasets
export DETECTRON2_DATASETS DEVICE RUNS

BIN := .conda/bin
READY := .conda/.ready
LOWEST_ENV ?= .venv-lowest
LOWEST_PYTHON ?= python3

.PHONY: env demo test test-cuda test-lowest lint bench bench-core

env: $(READY)

$(READY): environment.yml pyproject.toml tools/make_env.py
	python3 -m venv .bootstrap
	.bootstrap/bin/pip install --quiet "py-rattler>=0.30,<0.31" pyyaml
	.bootstrap/bin/python tools/make_env.py environment.yml .conda --device $(DEVICE)
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --root-user-action ignore --editable .
	-$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests?/' .conda/lib deepbox_d2  # halves the start-up time
	rm -r .bootstrap
	touch $@

demo: env
	$(BIN)/python tools/demo.py

# One single-threaded test process per core.
test: env
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-cuda: env
	$(BIN)/python -m pytest -m cuda

# The lower bounds of setup.py, without Detectron2. They have wheels for LOWEST_PYTHON 3.10 and 3.11.
$(LOWEST_ENV)/.ready: setup.py
	$(LOWEST_PYTHON) -m venv --clear $(LOWEST_ENV)
	sed -n 's/.*"\([a-z0-9-]*\)>=\([0-9.]*\)".*/\1==\2/p' setup.py > $(LOWEST_ENV)/requirements.txt
	$(LOWEST_ENV)/bin/pip install --quiet --only-binary :all: -r $(LOWEST_ENV)/requirements.txt protobuf pytest scikit-image
	touch $@

test-lowest: $(LOWEST_ENV)/.ready
	PYTHONPATH="$(CURDIR)" $(LOWEST_ENV)/bin/python -m pytest \
		--ignore tests/plugin --ignore tests/test_docs.py --ignore tests/test_packaging.py $(ARGS)

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# These benchmarks need no Detectron2, so BIN may be the bin directory of any environment that has the package.
bench-core:
	for name in rerank propose pooling store recall; do $(BIN)/python benchmarks/$$name.py || exit; done

bench: env bench-core
	for name in detect commands; do $(BIN)/python benchmarks/$$name.py || exit; done

# Included in alphabetical order, so common.mk defines its variables before the others use them.
include $(sort $(wildcard experiments/*.mk))
