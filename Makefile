PYTHON ?= python3
BIN := .venv/bin
# pip leaves an editable install uncompiled, which would slow every start where Python may not cache.
BYTECODE := $(BIN)/python -m compileall -q src dsl compiler solvers

.PHONY: demo test lint wheel clean

demo: .venv/.installed
	$(BIN)/dslc solve models/lqg.oc

test: .venv/.developing
	$(BIN)/pytest -q -n auto

lint: .venv/.developing .typecheck
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p dslc

# A stale build/ would put deleted modules back into the wheel.
wheel: .venv/.installed
	rm -rf build
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .

clean:
	rm -rf .venv .typecheck build dist

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BYTECODE)
	touch $@

.venv/.developing: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(BYTECODE)
	touch $@ .venv/.installed

# mypy and editors cannot follow pyproject.toml's package-dir mapping, so this links one tree.
.PHONY: .typecheck
.typecheck:
	@mkdir -p $@/dslc
	@find $@/dslc -maxdepth 1 -type l ! -exec test -e {} \; -delete
	@for part in src/dslc/* dsl compiler solvers models; do \
		[ -e "$@/dslc/$${part##*/}" ] || ln -s "../../$$part" $@/dslc/; done
