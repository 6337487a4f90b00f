PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-arm test-opencv4 lint benchmarks

demo: $(VENV)/.installed
	$(BIN)/bapps build demo -o out

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

# Whether an emulated ARM CPU gives the same bytes. Needs Debian's qemu-user-static.
test-arm: $(VENV)/.installed-dev
	tests/portability/install_arm_python $(VENV)/arm $(BIN)/python
	$(BIN)/python -m tests.portability.compare $(VENV)/arm/python

# Whether OpenCV 4, first on the path, gives the same bytes.
test-opencv4: $(VENV)/.installed-dev
	$(BIN)/python -m pip install -q --upgrade --no-deps -t $(VENV)/opencv4 'opencv-python-headless<5'
	$(BIN)/python -m tests.portability.compare env PYTHONPATH=$(VENV)/opencv4 $(BIN)/python

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("bapps needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --no-compile -e .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --no-compile -e '.[dev]'
	@touch $@ $(VENV)/.installed
