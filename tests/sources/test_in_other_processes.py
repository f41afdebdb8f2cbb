import numpy as np

import loader as ds
from tests.sources.image_samples import mnist_part, named_files, write
from tests.sources.reading import values


def test_sources_travel_to_spawned_workers(tmp_path):
    mnist_part(tmp_path, "train", 3)
    parts = [
        ds.ImageFolderDataset(named_files(tmp_path / "images", "a/1.jpg", "b/é.jpg"), shuffle=False),
        ds.MnistDataset(tmp_path, shuffle=False).rename(["image", "label"], ["digit", "value"]),
        ds.CSVDataset(write(tmp_path / "t.csv", b"p,q\n1,x\n2,y\n"), column_defaults=[0], shuffle=False),
        ds.TextFileDataset(tmp_path / "t.csv", shuffle=False),
        ds.NumpySlicesDataset((np.arange(2), ["a", "b"]), shuffle=False),
        ds.RandomDataset(2, columns_list=["noise"]).map(ds.transforms.Slice(0)),
    ]
    dataset = ds.zip(tuple(parts)).map(lambda image: image, num_parallel_workers=2)
    forked = values(dataset)
    ds.config.set_multiprocessing_start_method("spawn")
    assert values(dataset) == forked
    assert len(forked) == 2
