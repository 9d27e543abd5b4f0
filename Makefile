VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
INSTALLED := .venv/installed
PACKAGES := backend core cypher ingest knowledge models retrieval

.PHONY: install demo test check benchmark pin

install: $(INSTALLED)

demo: $(INSTALLED)
	$(BIN)/trailrank demo $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

check: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/pyright

benchmark: $(INSTALLED)
	PYTHONPATH=. $(BIN)/python -u benchmarks/all_interfaces.py $(ARGS)

pin: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version $(VERSION) --extra dev --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

$(INSTALLED): pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	@# pyright cannot follow the editable install, so it gets the same layout as links.
	mkdir -p .venv/typing/trailrank
	ln -sf $(addprefix ../../../,$(PACKAGES)) .venv/typing/trailrank
	touch $@
