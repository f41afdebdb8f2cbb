"""Held-out rows stay held out, and zipped rows stay paired."""

import numpy as np
import pytest

import loader as ds
from tests.items.corpora import corpus, run


def numbers(data):
    return [each["n"] for each in data.iterator(num_workers=0)]


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "tar", "shards"])
def test_the_parts_of_a_corpus_come_from_all_its_files_and_can_be_shuffled_and_sharded(kind, tmp_path):
    source = corpus(kind, tmp_path, [100] * 4)
    train, test = source().split([0.75, 0.25])
    held_out = numbers(test)
    assert len(test) == len(held_out) == 100 and min(np.bincount(np.array(held_out) // 100)) > 12
    assert sorted(numbers(source().shuffle().split([300, 100])[1])) == held_out
    shards = [train.shuffle().shard(3, rank, even=None) for rank in range(3)]
    first, second = ([n for shard in shards for n in numbers(shard)] for _ in range(2))
    assert first != second and sorted(first + held_out) == sorted(second + held_out) == list(range(400))
    early, state = run(shards[0], steps=20)
    assert early + run(shards[0], state)[0] == run(shards[0])[0]


def test_the_small_part_of_a_long_stream_comes_from_all_of_it(monkeypatch):
    monkeypatch.setattr("loader.dataset.splitting._BUFFER_ROWS", 10)
    train, test = ds.from_items(lambda: ({"n": n} for n in range(400))).split([0.75, 0.25])
    assert sorted(numbers(train) + numbers(test)) == list(range(400))
    assert min(np.bincount(np.array(numbers(test)) // 100)) > 12
    early, state = run(test, steps=20)
    assert early + run(test, state)[0] == run(test)[0]


@pytest.mark.parametrize(
    "shuffled",
    [lambda: ds.from_items(range(50)).shuffle(seed=42), lambda: ds.NumpySlicesDataset(list(range(50)))],
)
def test_take_and_skip_of_one_shuffle_are_refused(shuffled):
    data = shuffled()
    data.map(abs).take(10), data.skip(5)
    with pytest.raises(ValueError, match=r"split\(\)"):
        data.skip(11)


def test_take_and_skip_of_a_shuffle_that_is_built_twice_are_refused():
    held_out = ds.from_items(range(51)).shuffle(seed=42).take(10)
    with pytest.raises(ValueError, match=r"split\(\)"):
        ds.from_items(range(51)).shuffle(seed=42).skip(len(held_out))


def test_take_and_skip_of_a_source_that_shuffles_by_default_and_is_built_twice_are_refused():
    held_out = ds.NumpySlicesDataset(np.arange(53)).take(10).batch(5)
    assert len(held_out) == 2
    with pytest.raises(ValueError, match=r"split\(\)"):
        ds.NumpySlicesDataset(np.arange(53)).skip(10)


def test_take_and_skip_before_the_shuffle_stay_apart():
    data = ds.from_items(range(50))
    assert not set(run(data.take(10).shuffle())[0]) & set(run(data.skip(10).shuffle())[0])


def paired(data):
    return sum(int(a == b) for a, b in data)


@pytest.mark.parametrize("seed", [None, 0])
def test_zipped_shuffles_mean_the_same_with_and_without_a_seed(seed):
    if seed is not None:
        ds.config.set_seed(seed)
    x, y = (ds.NumpySlicesDataset({name: np.arange(100)}) for name in "xy")
    rows, others = ds.from_items(range(100)), ds.from_items(range(100))
    shuffled = rows.shuffle()
    assert paired(x.zip(y)) == paired(x.shuffle(9).zip(y.shuffle(9))) == paired(shuffled.zip(shuffled)) == 100
    assert paired(rows.shuffle(seed=1).zip(others.shuffle(seed=1))) == 100
    assert paired(rows.shuffle().zip(rows.shuffle())) < 10
    assert paired(rows.shuffle(seed=1).zip(others.shuffle(seed=2))) < 10
    with pytest.raises(ValueError, match="Shuffle after the zip"):
        rows.shuffle().zip(others.shuffle())
    with pytest.raises(ValueError, match="shuffle=False"):
        x.zip(ds.NumpySlicesDataset({"y": np.arange(100)}, shuffle=False))
    with pytest.raises(ValueError, match="another number"):
        x.zip(ds.NumpySlicesDataset({"y": np.arange(101)}))


def test_shuffle_beside_a_list_of_indices_is_refused():
    with pytest.raises(ValueError, match="SubsetRandomSampler"):
        ds.GeneratorDataset(range(4), "n", sampler=[0, 1], shuffle=True)
