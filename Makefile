PYTHON ?= python3
# Another NumPy for `make test`, such as NUMPY=numpy==1.26.4. Run `make clean` when you change it or PYTHON.
NUMPY ?= numpy
# Test processes. JOBS=0 runs the tests in pytest's own, for pdb.
JOBS ?= 2
TEST := .venvs/test/bin
PEERS := .venvs/peers/bin
MINDSPORE := .venvs/mindspore/bin
UV := .venvs/uv/bin/uv
NATIVE := setup.py $(wildcard $(foreach kind,pyx pxd h,loader/_native/*.$(kind) workers/_native/*.$(kind)))
# The tests that reach compiled code. They run a second time, with its plain Python twins.
TWIN_TESTS := tests/test_native.py tests/formats/test_example.py tests/formats/test_parse_example.py \
	tests/formats/test_tfrecord_files.py tests/sources/test_tfrecord_dataset.py \
	tests/vision/test_antialiasing.py tests/vision/test_fusion.py tests/vision/test_pipelines.py \
	tests/items/test_values.py tests/items/test_batching.py tests/items/test_mix_and_pack.py \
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

# The parts of `make interop`, the longest first. Each is a process that loads only its own frameworks.
INTEROP := interop-torch interop-trainers interop-ray interop-mindspore interop-others

# Modules are compiled to bytecode once, at their first import. Most of a framework's are never imported.
export PYTHONDONTWRITEBYTECODE =
# uv does not read pip's settings. A folder of wheels may hold a CPU build of torch.
ifdef PIP_FIND_LINKS
export UV_FIND_LINKS ?= $(PIP_FIND_LINKS)
endif

.PHONY: demo test lint pytest twins interop $(INTEROP) oldest package docs environments bench soak fuzz clean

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

interop: $(INTEROP)

$(INTEROP) oldest bench: .venvs/test/ready # It builds the compiled modules.

interop-torch: .venvs/peers/ready
	$(PEERS)/pytest -q tests/interop/torch_loader

interop-trainers: .venvs/peers/ready
	$(PEERS)/pytest -q tests/interop/trainers

interop-ray: .venvs/peers/ready
	$(PEERS)/pytest -q tests/interop/ray_cluster

interop-mindspore: .venvs/mindspore/ready
	$(MINDSPORE)/pytest -q tests/interop/mindspore tests/pins

interop-others: .venvs/peers/ready
	$(PEERS)/pytest -q tests/interop \
		$(addprefix --ignore=tests/interop/,torch_loader trainers ray_cluster mindspore)

# Without the variable, Accelerate 1.0 cannot read its own saved generators under PyTorch 2.6 or later.
oldest: .venvs/oldest/ready
	TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 .venvs/oldest/bin/pytest -q -n $(JOBS) $(OLDEST_TESTS)

package: $(UV)
	UV=$(abspath $(UV)) PYTHON=$(PYTHON) bash .ci/check-package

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

environments: $(foreach name,test peers mindspore oldest docs,.venvs/$(name)/ready)

EXTRAS = arrow,remote,vision,records,tokens
NEW_ENVIRONMENT = $(UV) venv -q --allow-existing --python $(PYTHON) $(@D)
INSTALL = $(UV) pip install -q --python $(@D)
USE_CHECKOUT = $(@D)/bin/python -c 'import site; print("$(CURDIR)", file=open(site.getsitepackages()[0] + "/checkout.pth", "w"))'

$(UV):
	$(PYTHON) -m venv .venvs/uv
	.venvs/uv/bin/pip install -q uv

# The demo is installed as a user would install it. A module that does not compile is left out.
.venvs/demo/ready: requirements/demo.txt pyproject.toml $(NATIVE)
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -r $< -e .
	touch $@

# An editable install builds the compiled modules in place. From version 26, pyarrow installs beside NumPy 1
# but does not import.
.venvs/test/ready .venvs/fuzz/ready: .venvs/%/ready: requirements/%.txt pyproject.toml $(NATIVE) | $(UV)
	$(NEW_ENVIRONMENT)
	BATCHLOADER_REQUIRE_NATIVE=1 $(INSTALL) -r $< -e ".[$(EXTRAS)]" --reinstall-package batchloader \
		"$(NUMPY)" $(if $(findstring ==1.,$(NUMPY)),"pyarrow<26")
	touch $@

.venvs/peers/ready .venvs/mindspore/ready: .venvs/%/ready: requirements/%.txt pyproject.toml | $(UV)
	$(NEW_ENVIRONMENT)
	$(INSTALL) -r $< -r pyproject.toml --extra $(EXTRAS)
	$(USE_CHECKOUT)
	touch $@

.venvs/oldest/ready: requirements/oldest.txt .ci/oldest_versions.py pyproject.toml | $(UV)
	$(NEW_ENVIRONMENT)
	$(PYTHON) .ci/oldest_versions.py > $(@D)/floors.txt
	$(INSTALL) -r $< -r $(@D)/floors.txt
	$(USE_CHECKOUT)
	touch $@

.venvs/docs/ready .venvs/torchvision/ready: .venvs/%/ready: requirements/%.txt | $(UV)
	$(NEW_ENVIRONMENT)
	$(INSTALL) -r $<
	touch $@

# LitData brings torchvision, whose CUDA build fails to import beside a CPU build of torch.
.venvs/peers/bench-ready: requirements/bench.txt .venvs/peers/ready
	$(INSTALL) -r $<
	$(UV) pip uninstall -q --python $(@D) torchvision
	touch $@
