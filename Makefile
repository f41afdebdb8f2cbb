PYTHON ?= python3
TEST := .venvs/test/bin
PEERS := .venvs/peers/bin
MINDSPORE := .venvs/mindspore/bin

.PHONY: demo test interop bench soak package clean

demo: .venvs/demo/ready
	.venvs/demo/bin/python examples/digit_lines.py

test: .venvs/test/ready
	$(TEST)/ruff check .
	$(TEST)/ruff format --check .
	$(TEST)/mypy
	$(TEST)/pytest -q --ignore=tests/interop

interop: .venvs/peers/ready .venvs/mindspore/ready
	$(MINDSPORE)/pytest -q tests/interop/mindspore
	$(PEERS)/pytest -q tests/interop --ignore=tests/interop/mindspore

bench: .venvs/peers/ready .venvs/mindspore/ready
	$(PEERS)/python -m benchmarks --mindspore-python $(MINDSPORE)/python $(ARGS)

clean:
	rm -rf .venvs build dist

.venvs/%/ready: requirements/%.txt pyproject.toml
	$(PYTHON) -m venv .venvs/$*
	.venvs/$*/bin/pip install -q -r $< -e ".[vision,records]"
	touch $@
