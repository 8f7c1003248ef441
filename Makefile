PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-windows test-arm lint docs picture bench

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: .venv/ready
	$(BIN)/fermiac demo

test: .venv/ready
	$(BIN)/pytest --quiet --numprocesses auto

# The suite under Wine and under QEMU. ARGS goes to pytest.
test-windows test-arm: test-%:
	scripts/emulate.sh $* -m pytest --quiet -rsfE $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/docs-ready: .venv/ready
	$(BIN)/pip install --quiet --editable ".[docs]"
	touch $@

docs: .venv/docs-ready
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs docs/_build

picture: .venv/ready
	sed -n '/^```python/,/^```/{/^```/!p;}' README.md | (cd docs && ../$(BIN)/python -)

PEER_PYTHON ?= python3.12
PEERS := .venv-peers/bin

.venv-peers/ready: benchmarks/requirements.txt pyproject.toml
	test -x $(PEERS)/python || $(PEER_PYTHON) -m venv .venv-peers
	$(PEERS)/pip install --quiet --requirement benchmarks/requirements.txt --editable .
	touch $@

bench: .venv-peers/ready
	$(PEERS)/python -m compileall -q src benchmarks
	$(PEERS)/python -m benchmarks $(ARGS) --data "$(DATA)"
