PYTHON ?= python3
# Another NumPy for `make test`, such as NUMPY=numpy==1.26.4. Run `make clean` when you change it or PYTHON.
NUMPY ?= numpy
# Test processes. JOBS=0 runs the tests in pytest's own, for pdb.
JOBS ?= 2
TEST := .venvs/test/bin
PEERS := .venvs/peers/bin
MINDSPORE := .venvs/mindspore/bin
NATIVE := setup.py $(wildcard $(foreach kind,pyx pxd h,loader/_native/*.$(kind) workers/_native/*.$(kind)))
# The tests that reach compiled code. They run a second time, with its plain Python twins.
TWIN_TESTS := tests/test_native.py tests/formats/test_example.py tests/formats/test_parse_example.py \
	tests/formats/test_tfrecord_files.py tests/sources/test_tfrecord_dataset.py \
	tests/vision/test_antialiasing.py tests/vision/test_fusion.py tests/vision/test_pipelines.py \
	tests/items/test_values.py tests/items/test_mix_and_pack.py \
	tests/test_batches.py tests/test_values.py tests/engine/test_errors.py tests/workers/test_arena.py
# The tests that lean on a dependency's version. They run a second time, with the oldest that is allowed.
OLDEST_TESTS := tests/formats/test_parquet.py tests/formats/test_mindrecord.py tests/formats/test_example.py \
	tests/formats/test_tfrecord_files.py tests/vision/test_decoding.py tests/vision/test_image_formats.py \
	tests/engine/test_errors.py tests/sources/test_urls.py tests/formats/test_json_lines.py \
	tests/interop/torch_loader/test_hugging_face_streams.py \
	tests/interop/trainers/test_accelerate.py::test_two_processes \
	tests/interop/trainers/test_hugging_face.py::test_a_checkpoint_without_a_position_resumes_by_skipping \
	tests/interop/trainers/test_hugging_face.py::test_a_shuffle_buffer_is_kept \
	tests/interop/trainers/test_lightning.py::test_two_processes

.PHONY: demo test lint pytest twins interop oldest package docs bench soak fuzz clean

demo: .venvs/demo/ready
	.venvs/demo/bin/python examples/digit_lines.py

test: lint pytest twins

lint: .venvs/test/ready
	$(TEST)/ruff check .
	$(TEST)/ruff format --check .
	$(TEST)/mypy
	$(TEST)/lint-imports --no-cache

pytest: .venvs/test/ready
	$(TEST)/pytest -q -n $(JOBS) --ignore=tests/interop $(ARGS)

twins: .venvs/test/ready
	BATCHLOADER_PURE_PYTHON=1 $(TEST)/pytest -q -n $(JOBS) $(TWIN_TESTS)

interop: .venvs/peers/ready .venvs/mindspore/ready
	$(MINDSPORE)/pytest -q tests/interop/mindspore tests/pins
	$(PEERS)/pytest -q tests/interop --ignore=tests/interop/mindspore

# Without the last variable, Accelerate 1.0 cannot read its own saved generators under PyTorch 2.6 or later.
oldest: .venvs/oldest/ready
	PYTHONPATH=$(CURDIR) PYTHONDONTWRITEBYTECODE= TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 \
		.venvs/oldest/bin/pytest -q -n $(JOBS) $(OLDEST_TESTS)

package:
	bash .ci/check-package

docs: .venvs/docs/ready
	.venvs/docs/bin/mkdocs build --strict

bench: .venvs/peers/bench-ready .venvs/mindspore/ready .venvs/torchvision/ready
	$(PEERS)/python -m benchmarks $(ARGS)

soak: .venvs/test/ready
	$(TEST)/python -m tests.faults.soak $(ARGS)

fuzz: .venvs/fuzz/ready
	.venvs/fuzz/bin/python -m tests.fuzz $(ARGS)

clean:
	rm -rf .venvs build dist loader/_native/*.so workers/_native/*.so

# LitData brings torchvision, whose CUDA build fails to import beside a CPU build of torch.
.venvs/peers/bench-ready: requirements/bench.txt .venvs/peers/ready
	$(PEERS)/pip install -q -r $<
	$(PEERS)/pip uninstall -q -y torchvision
	touch $@

# It uses the compiled modules that the test environment has built in place.
.venvs/oldest/ready: requirements/oldest.txt .ci/oldest_versions.py .venvs/test/ready
	$(PYTHON) -m venv .venvs/oldest
	$(PYTHON) .ci/oldest_versions.py > .venvs/oldest/floors.txt
	.venvs/oldest/bin/pip install -q --no-compile -r $< -r .venvs/oldest/floors.txt
	touch $@

.venvs/docs/ready: requirements/docs.txt
	$(PYTHON) -m venv .venvs/docs
	.venvs/docs/bin/pip install -q -r $<
	touch $@

# From version 26, pyarrow installs beside NumPy 1 but does not import.
.venvs/test/ready: ALSO = "$(NUMPY)" $(if $(findstring ==1.,$(NUMPY)),"pyarrow<26")
.venvs/demo/ready: EXTRAS =
EXTRAS = [arrow,remote,vision,records]
# A module that does not compile is an error, except in the demo.
.venvs/demo/ready: REQUIRE_NATIVE = 0
REQUIRE_NATIVE = 1

# An editable install builds the compiled modules in place. It leaves the Python ones without bytecode, which
# under PYTHONDONTWRITEBYTECODE every process would pay for.
.venvs/%/ready: requirements/%.txt pyproject.toml $(NATIVE)
	$(PYTHON) -m venv .venvs/$*
	BATCHLOADER_REQUIRE_NATIVE=$(REQUIRE_NATIVE) .venvs/$*/bin/pip install -q -r $< -e ".$(EXTRAS)" $(ALSO)
	.venvs/$*/bin/python -m compileall -q loader workers
	touch $@
