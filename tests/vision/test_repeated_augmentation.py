"""The copies of an image go to different ranks, and are augmented differently there."""

import collections

import numpy as np
import pytest

import loader as ds
from loader import vision

ROWS = [(np.arange(10**4).reshape(100, 100), number) for number in range(24)]


def pipeline(ranks, rank, **options):
    sampler = vision.RepeatedAugmentationSampler(3, **options)
    data = ds.GeneratorDataset(ROWS, ["image", "id"], sampler=sampler).shard(ranks, rank)
    return data.map(vision.RandomCrop(1), "image").batch(2)


def read(iterator):
    return [
        row
        for batch in iterator
        for row in zip(batch["id"].tolist(), batch["image"].ravel().tolist(), strict=True)
    ]


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_ranks_agree_on_the_images_and_differ_in_their_draws(ranks, seed):
    if seed:
        ds.config.set_seed(seed)
    iterators = [pipeline(ranks, rank).iterator(num_workers=0) for rank in range(ranks)]
    epochs = [[read(iterator) for iterator in iterators] for _ in range(2)]
    for parts in epochs:
        rows = [row for step in zip(*parts, strict=True) for row in step]
        ids = [number for number, _ in rows]
        assert ids == np.repeat(ids[::3], 3).tolist() and len(set(ids)) == 8
        assert len(set(rows)) >= 22
    assert [number for number, _ in epochs[0][0]] != [number for number, _ in epochs[1][0]]


def test_an_epoch_may_hold_all_copies():
    counts = collections.Counter(number for number, _ in read(pipeline(1, 0, num_samples=72).iterator(1)))
    assert counts == dict.fromkeys(range(24), 3)


def test_a_state_resumes_exactly():
    ds.config.set_seed(1)
    with pipeline(2, 1).iterator() as first, pipeline(2, 1).iterator() as second:
        next(first)
        second.load_state_dict(first.state_dict())
        assert read(second) == read(first) != []
