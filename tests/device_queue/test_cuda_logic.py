"""The order of the CUDA calls, against a stand-in for torch but with real workers and shared memory."""

import os
import time
import types
from pathlib import Path

import numpy as np
import pytest

import loader as ds
from loader.device_queue import cuda, iterator
from tests.device_queue.fake_cuda import FakeTorch
from tests.held_batches import assert_intact, numbered_batches
from workers.shm import segment

pytestmark = pytest.mark.skipif(not segment.supported(), reason="needs pooled shared memory")


@pytest.fixture
def torch(monkeypatch):
    fake = FakeTorch()
    monkeypatch.setattr(iterator, "sender_for", lambda device: cuda.CudaSender(fake, device).send)
    yield fake
    assert fake.violations == [] and fake.contexts == {"gpu"} and fake.selected == "gpu 0"


def test_no_segment_is_refilled_before_its_copy_has_finished(torch):
    held = []
    with numbered_batches(60).to_device("gpu", prefetch=4) as batches:
        for image, _ in batches:
            held.append(image)
            time.sleep(0.002)  # time for the workers to overwrite whatever was given back
    assert_intact([image.array for image in held], 60)
    assert all(image.used_on == [torch.trainer_stream] for image in held)


def in_object_array(array):
    holder = np.empty(1, object)
    holder[0] = array
    return holder


HOLDERS = {
    "array": (lambda array: array, lambda held: held),
    "dict": (lambda array: {"inner": [array]}, lambda held: held["inner"][0]),
    "object array": (in_object_array, lambda held: held[0]),
    "object": (lambda array: types.SimpleNamespace(inner=array), lambda held: held.inner),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_users_copy_of_what_stays_on_the_host_may_outlive_it(torch, holder):
    wrap, unwrap = HOLDERS[holder]
    named = "kept" if holder in ("array", "dict") else None  # The others cannot go to a device.

    def make(number):
        # Some batches have no array for the host, so that segments serve each column in turn.
        kept = np.full(20_000 if number % 3 else 1, number)
        return {"sent": np.full(20_000, number), "kept": wrap(kept)}

    copies = []
    with ds.from_items(range(90)).map(make).to_device("gpu", host_columns=named) as batches:
        for batch in batches:
            copies.append(torch.users_copy(unwrap(batch["kept"])))
            time.sleep(0.002)
        assert torch.registered
        torch.synchronize()
    assert [set(copy.tolist()) for copy in copies] == [{number} for number in range(90)]


def test_a_host_column_is_never_in_pinned_memory(torch):
    rows = ds.GeneratorDataset(range(90), "n", shuffle=False, num_parallel_workers=2)
    both = rows.map(lambda n: (np.full(20_000, n), np.full(20_000 if n % 3 else 1, n)), "n", ["sent", "kept"])
    with both.to_device("gpu", host_columns="kept") as batches:
        pinned = [torch.is_registered(kept.ctypes.data, kept.nbytes) for _, kept in batches]
        assert torch.registered and pinned == [False] * 90


def test_the_next_batches_are_already_under_way(torch):
    with numbered_batches(10).project("image").to_device("gpu", prefetch=3) as batches:
        next(batches)
        assert len(torch.side_stream.under_way) == 3


def test_segments_are_registered_once_and_only_small_columns_are_staged(torch):
    with numbered_batches(100).to_device("gpu") as batches:
        assert [sum(1 for _ in batches) for _ in range(3)] == [100] * 3
        assert 0 < torch.registrations == len(torch.registered) < 100
    assert torch.staged == 300
    assert torch.registered == {} and cuda._pinned_addresses == set()


@pytest.mark.parametrize("ending", ["close", "reset", "drop"])
def test_copies_finish_before_their_segments_are_let_go(torch, ending):
    batches = numbered_batches(20).to_device("gpu", prefetch=3)
    next(batches)
    assert torch.side_stream.under_way
    if ending == "drop":
        del batches
    else:
        getattr(batches, ending)()
    assert torch.side_stream.under_way == [] and torch.registered == {}


def test_batches_from_the_trainer_process_are_staged(torch):
    dataset = ds.GeneratorDataset(lambda: (np.full(20_000, n) for n in range(4)), "x")
    assert [x.array[-1] for (x,) in dataset.to_device("gpu")] == [0, 1, 2, 3]
    assert (torch.registrations, torch.staged) == (0, 4)


def test_a_refused_registration_warns_once_and_leaves_no_error_behind(torch):
    torch.register_status = 801
    with pytest.warns(RuntimeWarning, match="cudaError 801") as caught:
        held = [image.array for image, _ in numbered_batches(40).to_device("gpu")]
    assert_intact(held, 40)
    assert sum(warning.category is RuntimeWarning for warning in caught) == 1
    assert (torch.registrations, torch.last_error) == (6, 0)  # at batches 0, 2, 5, 10, 19 and 36


@pytest.mark.filterwarnings("ignore:CUDA refused")
def test_registering_goes_on_after_a_passing_refusal(torch):
    torch.register_status = 2
    with numbered_batches(60).project("image").to_device("gpu", prefetch=0) as batches:
        held = [next(batches)[0].array]
        torch.register_status = 0
        held += [image.array for (image,) in batches]
    assert_intact(held, 60)
    assert torch.staged == 2 and torch.registrations > 1


def test_a_failed_unregister_leaves_no_error_behind_and_keeps_its_addresses(torch, monkeypatch):
    monkeypatch.setattr(cuda, "_mappings_kept", [])
    torch.unregister_status = 1
    assert sum(1 for _ in numbered_batches(10).to_device("gpu", num_epochs=1)) == 10
    assert torch.registered and torch.last_error == 0 and cuda._pinned_addresses == set()
    starts = {line.partition("-")[0] for line in Path("/proc/self/maps").read_text().splitlines()}
    assert all(f"{address:x}" in starts for address in torch.registered)


def test_a_forked_child_makes_no_cuda_call(torch):
    with numbered_batches(20).to_device("gpu") as batches:
        next(batches)
        before = dict(torch.registered), torch.side_stream.finished
        if (pid := os.fork()) == 0:
            try:
                batches.close()
                os._exit(int(before != (torch.registered, torch.side_stream.finished)))
            finally:
                os._exit(2)
        assert os.waitpid(pid, 0)[1] == 0
