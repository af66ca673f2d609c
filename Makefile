# Needs only Python 3.14 or later and make. Each target sets up .venv first.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/installed
DEVELOPING := $(VENV)/installed-dev

# These reach the shell through the environment and unexpanded, so that spaces, quotes and $ stay text.
override RECIPE := $(or $(value RECIPE),demo)
override DATA := $(value DATA)
override ANNOTATIONS := $(value ANNOTATIONS)
override ARGS := $(value ARGS)
export RECIPE DATA ANNOTATIONS ARGS
MAKEOVERRIDES :=

# Runs Python with the words of ARGS appended: split as a shell would, but never evaluated.
WITH_ARGS = $(1) -c 'import os, shlex, sys; os.execv(sys.executable, [sys.executable, *sys.argv[1:], *shlex.split(os.environ["ARGS"])])'
RUN := $(call WITH_ARGS,$(BIN)/python)

.PHONY: demo shards serve test acceptance lint bench bench-gpu

demo: $(INSTALLED)
	@$(RUN) -m flows run demo

shards: $(INSTALLED)
	@$(RUN) -m flows shards "$$RECIPE" $${DATA:+"data.root=$$DATA"} $${ANNOTATIONS:+"data.annotations=$$ANNOTATIONS"}

serve: $(INSTALLED)
	@$(RUN) -m flows serve "$$RECIPE" $${DATA:+"data.root=$$DATA"} $${ANNOTATIONS:+"data.annotations=$$ANNOTATIONS"}

test: $(DEVELOPING)
	@OMP_NUM_THREADS=1 $(RUN) -m pytest --numprocesses 2 --dist loadfile

acceptance: $(DEVELOPING)
	@$(RUN) -m pytest -m acceptance

lint: $(DEVELOPING)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DEVELOPING)
	@$(RUN) -m benchmarks

# `make bench-gpu GPU_PYTHON=python3` uses a Python that already has torch, and installs nothing.
bench-gpu: $(if $(GPU_PYTHON),,$(DEVELOPING))
	@$(call WITH_ARGS,$(or $(GPU_PYTHON),$(BIN)/python)) -m benchmarks.gpu

$(INSTALLED): PACKAGE := .
$(DEVELOPING): PACKAGE := .[dev]
$(INSTALLED) $(DEVELOPING): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '$(PACKAGE)'
	touch $@ $(INSTALLED)
