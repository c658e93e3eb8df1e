BIN := .venv/bin
PYTHON := $(shell cat .python-version)
# Written last, so an install that was interrupted is started again.
INSTALLED := .venv/installed

.PHONY: test lint pytest demo

# mypy uses one core, so it runs beside pytest. Both finish even if one fails.
test: $(INSTALLED)
	$(MAKE) --no-print-directory --jobs 2 --keep-going lint pytest

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports
	$(BIN)/mypy

# Without bytecode files, each subprocess of a test would compile the whole project again.
pytest: $(INSTALLED)
	OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

demo: $(INSTALLED)
	$(BIN)/gnrl run gnrl-cartpole --updates 400 --out runs/demo

$(INSTALLED): pyproject.toml constraints.txt .python-version
	python$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e '.[dev]'
	$(BIN)/pip install -c constraints.txt --no-deps dm-control
	touch $@
