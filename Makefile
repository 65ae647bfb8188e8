BIN := .venv/bin
PIP_INSTALL ?= $(BIN)/python -m pip install
# Only a small part of the libraries is ever imported, so compiling them all to bytecode wastes time and space.
# The compat mode installs a plain path, which editors and type checkers can follow.
INSTALL := $(PIP_INSTALL) --quiet --no-compile --only-binary :all: --config-settings editable_mode=compat --editable
# Bytecode is written on first import instead. Without it, every subprocess of the tests would compile torch again.
unexport PYTHONDONTWRITEBYTECODE
# IMAGE reaches the shell through the environment, so that no character of a file name is interpreted.
override IMAGE := $(value IMAGE)
export IMAGE

.PHONY: demo install test lint pytest docs
ifneq ($(shell bash scripts/create_venv.sh --check && echo valid),valid)
.PHONY: .venv/pyvenv.cfg
endif

demo: .venv/installed
ifeq ($(IMAGE),)
	$(BIN)/visadj demo -o demo --overwrite
else
	name=$$(basename "$$IMAGE"); name="demo/$${name%.*}-roads"; \
	$(BIN)/visadj extract "$$IMAGE" -o "$$name.geojson" --report "$$name.html" --overwrite
endif

install: .venv/installed-extras

test: lint pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

pytest: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder $(PYTEST_FLAGS)

docs: install
	$(BIN)/python -m scripts.generate_reference

.venv/pyvenv.cfg:
	@bash scripts/create_venv.sh

.venv/installed: setup.cfg .venv/pyvenv.cfg
	$(INSTALL) .
	touch $@

.venv/installed-extras: setup.cfg .venv/pyvenv.cfg
	$(INSTALL) ".[train,cluster,sam-road,study,dev]"
	touch $@ .venv/installed
