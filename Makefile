# STACK is current or official: see docs/install.md.
STACK ?= current
VENV ?= $(if $(filter current,$(STACK)),.venv,.venv-$(STACK))
READY := $(VENV)/.ready

.PHONY: demo test lint env

demo: $(READY)
	$(VENV)/bin/python tools/demo.py

test: $(READY)
	$(VENV)/bin/python -m pytest $(PYTEST_ARGS)

lint: $(READY)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/python -m mypy

env: $(READY)

$(READY): setup.cfg $(wildcard requirements/*.txt)
	bash tools/setup_env.sh $(STACK) "$(VENV)"
	touch "$@"
