"""torch's and JAX's arrays going into a pipeline and coming out of it."""

import gc

import jax
import ml_dtypes
import numpy as np
import pytest
import torch

import loader as ds
from tests.held_batches import assert_intact, numbered_batches
from tests.processes import run_script

pytestmark = pytest.mark.filterwarnings("ignore:os.fork")

KINDS = {"torch": torch.Tensor, "jax": jax.Array}


def one_row(*values):
    return ds.GeneratorDataset(lambda: iter([values]), [f"c{n}" for n in range(len(values))])


def address_of(array):
    return array.data_ptr() if isinstance(array, torch.Tensor) else array.unsafe_buffer_pointer()


def is_in_shared_memory(array):
    with open("/proc/self/maps") as maps:
        ranges = [line.split()[0].split("-") for line in maps if "memfd:batchloader" in line]
    return any(int(start, 16) <= address_of(array) < int(end, 16) for start, end in ranges)


@pytest.mark.parametrize("framework", KINDS)
def test_numbers_are_converted_and_strings_are_not(framework):
    frozen = np.broadcast_to(np.arange(3, dtype=np.int32)[::-1], (2, 3))
    extra = {"frozen": frozen, "sizes": [4, 5], "tensor": torch.ones(2), "path": "a", "note": None}
    dataset = one_row(np.float32(0.5), np.zeros((0, 2), bool), "text", b"x\0", extra)
    scalar, empty, text, data, extra = next(dataset.create_tuple_iterator(framework=framework))
    numbers = [scalar, empty, extra["frozen"], extra["sizes"], extra["tensor"]]
    assert all(isinstance(value, KINDS[framework]) for value in numbers)
    assert [value.tolist() for value in numbers] == [0.5, [], [[2, 1, 0]] * 2, [4, 5], [1, 1]]
    assert (text.item(), data.item(), extra["path"].item(), extra["note"]) == ("text", b"x\0", "a", None)


@pytest.mark.parametrize("framework", KINDS)
@pytest.mark.parametrize("name", ["bool", "uint8", "uint16", "int32", "float16", "complex64", "bfloat16"])
def test_types_are_kept(framework, name):
    values = np.array([1, 0, 1]).astype(getattr(ml_dtypes, name, name))
    dataset = ds.GeneratorDataset([(values,)] * 2, "x", num_parallel_workers=2).batch(2)
    (batch,) = next(dataset.create_tuple_iterator(framework=framework))
    assert str(batch.dtype).removeprefix("torch.") == name and batch.tolist() == [[1, 0, 1]] * 2


@pytest.mark.parametrize("framework", KINDS)
@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_torch_tensors_of_types_that_numpy_lacks_are_carried(framework, name):
    tensor = torch.tensor([[1.5, -2], [0.25, 8]]).to(getattr(torch, name)).T
    row = (tensor, tensor[0, 0], [tensor[0], tensor[1]], {"x": tensor})
    dataset = ds.GeneratorDataset([row] * 2, list("abcd"), num_parallel_workers=2)
    for data, count in ((dataset.batch(2), 2), (dataset.project("d"), 1)):
        *columns, entries = next(data.create_tuple_iterator(framework=framework))
        for column in (*columns, entries["x"]):
            assert str(column.dtype).removeprefix("torch.") == name
            found = column.float() if framework == "torch" else column.astype(np.float32)
            assert np.ravel(found.tolist()).tolist() in ([1.5, 0.25, -2, 8] * count, [1.5] * count)


@pytest.mark.parametrize("framework", KINDS)
def test_a_masked_array_in_a_dict_is_not_unmasked(framework):
    with pytest.raises(ValueError, match="masked array"):
        next(one_row({"x": np.ma.masked_equal([1, 2], 2)}).create_tuple_iterator(framework=framework))


def test_jax_narrows_integers_only_if_they_fit():
    assert next(one_row(2**31 - 1).create_tuple_iterator(framework="jax"))[0].dtype == np.int32
    with pytest.raises(OverflowError, match="jax_enable_x64"):
        next(one_row(2**31).create_tuple_iterator(framework="jax"))
    with jax.enable_x64(True):
        assert next(one_row(2**31).create_tuple_iterator(framework="jax"))[0].item() == 2**31


HOLDERS = {
    "framework=torch": ("torch", lambda image: image),
    "torch.from_numpy": ("numpy", torch.from_numpy),
    "a view of a tensor": ("torch", lambda image: image[:, 16:].detach()),
    "framework=jax": ("jax", lambda image: image),
    "jax.device_put": ("numpy", lambda image: jax.device_put(image, jax.devices("cpu")[0])),
    "jax.dlpack": ("numpy", jax.dlpack.from_dlpack),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_batch_that_only_a_framework_holds_stays_intact(holder):
    framework, hold = HOLDERS[holder]
    with jax.default_device(jax.devices("cpu")[0]):
        with numbered_batches(80).create_tuple_iterator(framework=framework) as batches:
            held = [hold(image) for image, _ in batches]
            gc.collect()
            assert sum(1 for _ in batches) == 80  # refills every segment that was given back
        del batches
    assert is_in_shared_memory(held[-1]), "the batch was copied, so this proves nothing"
    assert_intact([np.asarray(image) for image in held], 80)


@pytest.mark.parametrize("framework", KINDS)
def test_segments_are_used_again_once_the_framework_lets_go(framework):
    with numbered_batches(600).create_tuple_iterator(framework=framework) as batches:
        assert len({address_of(image) for image, _ in batches}) < 100


def test_a_jax_array_does_not_alias_a_buffer_that_the_source_refills():
    def rows():
        buffer = np.empty(1 << 16, np.float32)
        aligned = buffer[-buffer.ctypes.data % 64 // 4 :][:4096]  # JAX only aliases aligned memory
        for number in range(40):
            aligned[:] = number
            yield (aligned,)

    held = list(ds.GeneratorDataset(rows, "x").create_tuple_iterator(framework="jax"))
    assert [np.unique(x).tolist() for (x,) in held] == [[number] for number in range(40)]


def collated(collate, processes):
    rows = ds.NumpySlicesDataset({"x": np.arange(8, dtype=np.float32)}, shuffle=False)
    batches = rows.batch(4, per_batch_map=collate, num_parallel_workers=2, python_multiprocessing=processes)
    return [x.tolist() for (x,) in batches]


@pytest.mark.parametrize("processes", [False, True])
def test_a_collator_may_return_torch_tensors(processes):
    def collate(rows, info):
        return torch.tensor(np.stack(rows), requires_grad=True) * 2

    assert collated(collate, processes) == [[0, 2, 4, 6], [8, 10, 12, 14]]


@pytest.mark.parametrize("processes", [False, True])
def test_a_collator_may_return_jax_arrays(processes):
    ds.config.set_multiprocessing_start_method("spawn")
    two = jax.numpy.array(2)  # starts JAX in each worker as it is unpickled
    found = collated(lambda rows, info: jax.numpy.stack(rows) * two, processes)
    assert found == [[0, 2, 4, 6], [8, 10, 12, 14]]


def test_jax_in_a_worker_forked_from_a_running_jax_is_an_error_and_no_hang():
    ds.config.set_task_timeout(10)
    jax.numpy.ones(3).block_until_ready()
    with pytest.raises(ds.DatasetError, match=r"JAX was already running.*spawn"):
        collated(lambda rows, info: jax.numpy.cumsum(np.stack(rows)), processes=True)


def test_a_jax_without_the_private_name_still_lets_workers_fork(tmp_path):
    program = """
        import jax, loader as ds
        del jax._src.xla_bridge._backends
        rows = ds.NumpySlicesDataset([1, 2], shuffle=False)
        print([x.item() for (x,) in rows.map(lambda x: x * 2, num_parallel_workers=2)])
    """
    assert run_script(tmp_path, program) == "[2, 4]"


def test_jax_may_start_in_a_forked_worker(tmp_path):
    program = """
        import jax.numpy as jnp, loader as ds
        rows = ds.NumpySlicesDataset([1, 2], shuffle=False)
        print([x.item() for (x,) in rows.map(lambda x: jnp.asarray(x) * 2, num_parallel_workers=2)])
    """
    assert run_script(tmp_path, program) == "[2, 4]"


def torch_draws(workers, start_method, seed=7):
    ds.config.set_seed(seed)
    ds.config.set_multiprocessing_start_method(start_method)
    rows = ds.NumpySlicesDataset(np.arange(24)).map(
        lambda _: torch.rand(()), num_parallel_workers=workers, python_multiprocessing=True
    )
    with rows.batch(2).create_tuple_iterator() as batches:
        return [number for _ in range(2) for (x,) in batches for number in x.tolist()]


def test_torchs_draws_depend_on_the_seed_and_on_nothing_else():
    trainers_state = torch.get_rng_state()
    expected = torch_draws(1, "fork")
    assert len(set(expected)) == 48 and torch.equal(torch.get_rng_state(), trainers_state)
    for workers, start_method in [(2, "fork"), (5, "fork"), (2, "spawn")]:
        torch.rand(1)
        assert torch_draws(workers, start_method) == expected
    assert set(torch_draws(2, "fork", seed=8)).isdisjoint(expected)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_run_after_the_trainer_has_used_openmp(start_method):
    def work(size):
        product = torch.ones(size.item(), 512) @ torch.ones(512, 512)
        return (product == 512).sum(), torch.get_num_threads()

    ds.config.set_multiprocessing_start_method(start_method)
    ds.config.set_task_timeout(30)
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    try:
        assert work(np.array(512))[1] == 4
        dataset = ds.NumpySlicesDataset([512] * 4).map(work, None, ["sum", "threads"], num_parallel_workers=2)
        assert [[value.item() for value in row] for row in dataset] == [[512 * 512, 1]] * 4
        assert torch.get_num_threads() == 4
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_run_after_and_while_the_trainer_uses_jax(start_method):
    ds.config.set_multiprocessing_start_method(start_method)
    square = jax.jit(lambda x: x @ x)
    busy = square(jax.numpy.ones((1024, 1024)))  # not waited for
    with numbered_batches(20).create_tuple_iterator(framework="jax") as batches:
        assert_intact([image + 0 for image, _ in batches], 20)
    assert busy[0, 0] == 1024


@pytest.mark.parametrize("workers", [0, 2])
def test_a_map_that_changes_a_tensor_in_place_leaves_the_source_as_it_is(workers):
    torch = pytest.importorskip("torch")
    data = ds.from_items([{"x": torch.full((2,), 255.0)} for _ in range(8)])
    with data.map(lambda x: x.div_(255), "x").batch(8).iterator(num_workers=workers) as batches:
        assert [float(batch["x"].mean()) for _ in range(4) for batch in batches] == [1.0] * 4
