PYTHON ?= python3
# Another NumPy for `make test`, such as NUMPY=numpy==1.26.4. Run `make clean` when you change it or PYTHON.
NUMPY ?= numpy
# Test processes. JOBS=0 runs the tests in pytest's own, for pdb.
JOBS ?= 2
TEST := .venvs/test/bin
PEERS := .venvs/peers/bin
MINDSPORE := .venvs/mindspore/bin

.PHONY: demo test lint pytest interop package bench soak fuzz clean

demo: .venvs/demo/ready
	.venvs/demo/bin/python examples/digit_lines.py

test: lint pytest

lint: .venvs/test/ready
	$(TEST)/ruff check .
	$(TEST)/ruff format --check .
	$(TEST)/mypy
	$(TEST)/lint-imports --no-cache

pytest: .venvs/test/ready
	$(TEST)/pytest -q -n $(JOBS) --ignore=tests/interop $(ARGS)

interop: .venvs/peers/ready .venvs/mindspore/ready
	$(MINDSPORE)/pytest -q tests/interop/mindspore tests/pins
	$(PEERS)/pytest -q tests/interop --ignore=tests/interop/mindspore

package:
	bash .ci/check-package

bench: .venvs/peers/ready .venvs/mindspore/ready
	$(PEERS)/python -m benchmarks --mindspore-python $(MINDSPORE)/python $(ARGS)

soak: .venvs/test/ready
	$(TEST)/python -m tests.faults.soak $(ARGS)

fuzz: .venvs/fuzz/ready
	.venvs/fuzz/bin/python -m tests.fuzz $(ARGS)

clean:
	rm -rf .venvs build dist

.venvs/test/ready: ALSO = "$(NUMPY)"
.venvs/demo/ready: EXTRAS =
EXTRAS = [vision,records]

# pip leaves an editable install uncompiled, which under PYTHONDONTWRITEBYTECODE every process would pay for.
.venvs/%/ready: requirements/%.txt pyproject.toml
	$(PYTHON) -m venv .venvs/$*
	.venvs/$*/bin/pip install -q -r $< -e ".$(EXTRAS)" $(ALSO)
	.venvs/$*/bin/python -m compileall -q loader workers
	touch $@
