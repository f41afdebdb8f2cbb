"""`to_device` with the real frameworks. The CUDA tests need a GPU."""

import gc
import socket

import jax
import numpy as np
import pytest
import torch

import loader as ds
from loader.device_queue import cuda
from tests.held_batches import BATCH, WIDTH, assert_intact, numbered_batches
from tests.processes import Rows, run_script, start_script

pytestmark = pytest.mark.filterwarnings("ignore:os.fork")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")


@pytest.mark.parametrize("device", ["cpu", torch.device("cpu"), pytest.param("cuda", marks=needs_cuda)])
def test_torch_batches_arrive_in_order_and_stay_intact(device):
    with numbered_batches(80).to_device(device, prefetch=4) as batches:
        held = [image for image, _ in batches]
        assert sum(1 for _ in batches) == 80
    assert {image.device.type for image in held} == {torch.device(device).type}
    assert_intact([image.cpu().numpy() for image in held], 80)


def test_jax_batches_arrive_in_order_and_stay_intact():
    device = jax.devices()[0]
    with numbered_batches(80).to_device(device, prefetch=4) as batches:
        held = [image for image, _ in batches]
        assert sum(1 for _ in batches) == 80
    assert all(image.committed and image.devices() == {device} for image in held)
    assert_intact(held, 80)


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])
def test_only_numbers_leave_the_host(device):
    row = (np.ones((0, 2)), "a", 7, {"mask": torch.ones(2, dtype=torch.bfloat16), "size": 3})
    dataset = ds.GeneratorDataset(lambda: iter([row]), ["x", "text", "id", "extra"])
    ((x, text, identity, extra),) = dataset.to_device(device, host_columns="id")
    assert {tensor.device.type for tensor in (x, extra["mask"], extra["size"])} == {device}
    assert (type(text), type(identity), extra["mask"].dtype) == (np.ndarray, np.ndarray, torch.bfloat16)


def test_a_sharding_splits_each_batch_over_the_devices(tmp_path):
    program = """
        import jax, numpy as np, loader as ds
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        sharding = NamedSharding(Mesh(np.array(jax.devices()), ["data"]), PartitionSpec("data"))
        try:
            for (x,) in ds.NumpySlicesDataset(np.arange(7), shuffle=False).batch(4).to_device(sharding):
                print([shard.data.tolist() for shard in x.addressable_shards])
        except ds.DatasetError as error:
            print("Column 'column_0' cannot go to the device" in str(error))
    """
    assert run_script(tmp_path, program).splitlines() == ["[[0, 1], [2, 3]]", "True"]


def test_a_sharding_that_spans_processes_takes_each_ones_rows(tmp_path):
    program = """
        import jax
        from jax.sharding import Mesh, NamedSharding, PartitionSpec

        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", 2)
        jax.config.update("jax_cpu_collectives_implementation", None)  # they would leave loopback
        address, rank = "127.0.0.1:{port}", {rank}
        jax.distributed.initialize(
            address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
        sharding = NamedSharding(Mesh(np.array(jax.devices()), ["data"]), PartitionSpec("data"))
        rows = Rows(160, lambda index: np.full(10_000, index))
        data = ds.GeneratorDataset(
            rows, "x", shuffle=False, num_shards=2, shard_id=rank, num_parallel_workers=2
        )

        batches, held = data.batch(2).to_device(sharding), []
        for (x,) in batches:
            held.append(x)
            state = batches.state_dict() if len(held) <= 10 else state
        resumed = data.batch(2).to_device(sharding)
        resumed.load_state_dict(state)
        for step, x in [*enumerate(held), *enumerate((x for (x,) in resumed), 10)]:
            assert x.shape == (4, 10_000) and x.dtype == np.int32 and not x.is_fully_addressable
            for place, shard in enumerate(x.addressable_shards):
                assert shard.index[0].start == 2 * rank + place
                assert (np.asarray(shard.data) == 4 * step + 2 * place + rank).all()
        print(len(held), step)
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    scripts = []
    try:
        for rank in range(2):
            (folder := tmp_path / str(rank)).mkdir()
            scripts.append(start_script(folder, program.format(port=port, rank=rank)))
        for script in scripts:
            out, err = script.communicate(timeout=90)
            assert out.split() == ["40", "39"], err
    finally:
        for script in scripts:
            script.kill()


def test_items_keep_their_form():
    items = [{"x": np.ones(2), "pair": (n, "a"), "id": n} for n in range(4)]
    batches = ds.from_items(items).batch(2)
    first, _ = batches.to_device("meta", host_columns="id")
    assert (first["x"].device.type, first["pair"][0].device.type, first["pair"][1]) == (
        "meta",
        "meta",
        ["a"] * 2,
    )
    assert type(first["id"]) is np.ndarray and first["id"].tolist() == [0, 1]
    assert next(ds.from_items(range(4)).batch(2).to_device("cpu")).tolist() == [0, 1]
    with pytest.raises(ds.DatasetError, match=r"host_columns names \['name'\]"):
        next(batches.to_device("meta", host_columns="name"))


@pytest.mark.parametrize("device", ["gpu0", "cuda:99", -1])
def test_a_device_that_is_not_there_is_refused_at_once(device):
    with pytest.raises(ValueError, match="torch cannot use the device"):
        numbered_batches(1).to_device(device)


def test_a_type_that_the_device_lacks_is_an_error_with_a_remedy():
    dataset = ds.NumpySlicesDataset({"id": np.array([2**40])})
    with pytest.raises(ds.DatasetError, match=r"(?s)Column 'id'.*jax_enable_x64.*host_columns"):
        next(dataset.to_device(jax.devices()[0]))


@needs_cuda
def test_cuda_reads_pinned_segments_and_unpins_them():
    with numbered_batches(200).to_device("cuda") as batches:
        for _ in batches:
            pass
        assert 0 < len(cuda._pinned_addresses) < 100
    gc.collect()
    assert not cuda._pinned_addresses
    torch.ones(1, device="cuda").item()  # no CUDA error was left behind


@needs_cuda
def test_cuda_batches_survive_a_trainer_whose_stream_lags():
    copies = []
    with torch.cuda.stream(torch.cuda.Stream()), numbered_batches(100).to_device("cuda") as batches:
        for image, _ in batches:
            torch.cuda._sleep(5_000_000)
            copies.append(image.clone())
    torch.cuda.synchronize()
    assert_intact([image.cpu().numpy() for image in copies], 100)


@needs_cuda
def test_cuda_goes_on_while_another_iterator_forks():
    held = []
    with numbered_batches(40).to_device("cuda") as batches:
        for step, (image, _) in enumerate(batches):
            held.append(image)
            if step % 10 == 5:
                assert len(list(numbered_batches(3).to_device("cuda"))) == 3
    assert_intact([image.cpu().numpy() for image in held], 40)


@needs_cuda
def test_a_users_own_copy_of_a_host_column_outlives_its_batch():
    copies = []
    rows = Rows(400, lambda index: (np.full(WIDTH, index, np.float32),) * 2)
    data = ds.GeneratorDataset(rows, ["sent", "kept"], shuffle=False, num_parallel_workers=2).batch(BATCH)
    with data.to_device("cuda", host_columns="kept") as batches, torch.cuda.stream(torch.cuda.Stream()):
        for _, kept in batches:
            torch.cuda._sleep(5_000_000)
            copies.append(torch.from_numpy(kept).to("cuda", non_blocking=True))
    torch.cuda.synchronize()
    assert_intact([copy.cpu().numpy() for copy in copies], 100)
