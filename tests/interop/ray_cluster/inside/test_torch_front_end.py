import signal
from functools import partial

import pytest
import torch

import loader as ds
from loader.torch import DataLoader
from tests.interop.ray_cluster import rows

FAR = ds.RayOptions(actor_options={"resources": {"far": 1}})


def two_epochs(dataset, executor, **options):
    generator = torch.Generator().manual_seed(0)
    loader = DataLoader(
        dataset, 4, num_workers=2, generator=generator, persistent_workers=True, executor=executor, **options
    )
    return [*loader, *loader]


def assert_same(batches, expected):
    torch.testing.assert_close(batches, expected, rtol=0, atol=0)


def test_a_map_style_dataset_gives_the_tensors_of_the_local_pool():
    class Noisy:
        def __len__(self):
            return 22

        def __getitem__(self, index):
            return {"image": torch.rand(64, 128).to(torch.bfloat16), "index": index}

    batches = two_epochs(Noisy(), FAR, shuffle=True)
    assert_same(batches, two_epochs(Noisy(), None, shuffle=True))
    assert batches[0]["image"].zero_().sum() == 0
    assert batches[1]["image"].sum() > 0


def test_streams_keep_their_order_and_their_place_when_an_actor_is_lost(tmp_path, caplog):
    fault = partial(rows.once, tmp_path / "flag", rows.signal_own_actor, signal.SIGKILL)

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            info = torch.utils.data.get_worker_info()
            for index in range(info.id, 2000, info.num_workers):
                if index == 1001:
                    fault()
                yield index, torch.rand(2)

    assert_same(two_epochs(Stream(), FAR), two_epochs(Stream(), None))
    assert caplog.text.count("was lost") == 1


def test_a_file_that_a_node_lacks_is_named(cluster):
    (path := cluster.near_only / "labels").write_text("1")
    loader = DataLoader(range(4), num_workers=1, collate_fn=lambda _: path.read_text(), executor=FAR)
    with pytest.raises(FileNotFoundError, match=f"lacks the file {path}"):
        list(loader)
