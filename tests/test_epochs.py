"""Ordinary loops get a new epoch each time, and the rows of the source as it is then."""

import functools
import itertools

import numpy as np
import pytest

import loader as ds
from tests.items.corpora import corpus

SIZE = 1


def noisy():
    ds.config.set_seed(5489)
    return ds.from_items(range(16)).shuffle().map(lambda n: n + np.random.rand())


def test_each_new_iterator_goes_on_with_the_next_epoch():
    rows, data = noisy().iterator(num_workers=0), noisy()
    epochs = [list(rows) for _ in range(4)]
    data.peek(), len(data), data.iterator()
    assert [list(data.iterator()), list(data), list(data.iterator(1, num_workers=0))] == epochs[:3]
    assert len(set(map(tuple, epochs))) == 4
    data.set_epoch(1)
    assert list(data.iterator(num_workers=0)) == list(data.iterator(num_workers=0)) == epochs[1]


def test_two_iterators_side_by_side_differ():
    data = noisy()
    assert (
        sum(a != b for a, b in zip(data.iterator(num_workers=0), data.iterator(num_workers=0), strict=True))
        == 16
    )


def orders(data):
    return {tuple(row[0].item() for row in data.create_tuple_iterator(num_epochs=1)) for _ in range(3)}


def test_mindspores_iterators_start_again_unless_they_are_sharded():
    ds.config.set_seed(0)
    assert len(orders(ds.NumpySlicesDataset(list(range(40))))) == 1
    assert len(orders(ds.NumpySlicesDataset(list(range(40)), num_shards=2, shard_id=0))) == 3


def test_a_rank_that_looks_at_a_batch_stays_in_the_others_epoch():
    looks, other = (ds.from_items(range(40)).shuffle().shard(2, rank) for rank in range(2))
    for _ in range(3):
        next(looks.iterator(num_workers=0))
        assert len({*looks.iterator(num_workers=0), *other.iterator(num_workers=0)}) == 40
    assert len({next(looks.iterator(num_workers=0)) for _ in range(12)}) > 4


@pytest.mark.parametrize("filtered", [False, True])
def test_a_loop_of_exactly_len_steps_finds_each_epoch_whole(filtered):
    data = ds.from_items(range(20)).shuffle()
    data = (data.filter(lambda n: n >= 0) if filtered else data).batch(5)
    batches = data.iterator(num_workers=0)
    for _ in range(4):
        rows = [n for _, batch in zip(range(len(data)), batches, strict=False) for n in batch.tolist()]
        assert sorted(rows) == list(range(20))


@pytest.mark.parametrize("kind", ["items", "jsonl", "generator"])
@pytest.mark.parametrize("loop", ["one iterator", "new iterators", "resumed", "islice", "workers"])
def test_an_endless_source_carries_on(kind, loop, tmp_path):
    source = kind != "generator" and corpus(kind, tmp_path, [20, 10])

    def endless():
        ds.config.set_seed(1)
        if kind == "generator":
            return ds.from_items(lambda: ({"n": n} for n in range(30))).repeat()
        return source().shuffle().repeat()

    def steps():
        return endless().map(lambda each: each["n"]).batch(4).take(3)

    data, found = steps(), []
    batches, whole = (
        data.iterator(num_workers=2 * (loop == "workers")),
        endless().map(lambda each: each["n"]).batch(4),
    )
    for _ in range(6):
        if loop == "resumed":
            state, batches = batches.state_dict(), steps().iterator(num_workers=0)
            batches.load_state_dict(state)
        elif loop == "new iterators":
            batches = data.iterator(num_workers=0)
        elif loop == "islice":
            batches = itertools.islice(whole.iterator(num_workers=0), 3)
        found += [n for batch in batches for n in batch.tolist()]
    assert found == [each["n"] for each in itertools.islice(endless().iterator(num_workers=0), 72)]


def test_a_default_source_and_map_repeat_and_leave_the_trainers_draws_alone():
    def run():
        ds.config.set_seed(0)
        data = ds.GeneratorDataset(range(20), "x").map(lambda x: x + np.random.rand()).batch(4)
        return [x.tolist() for (x,) in data], np.random.rand()

    assert run() == run() and run()[1] == np.random.RandomState(0).rand()


def test_a_filter_that_remembers_rows_through_another_function_is_refused():
    seen = set()

    def is_new(row, known=seen):
        return row not in known and not known.add(row)

    def is_new_in(known, row):
        return row not in known and not known.add(row)

    for predicate in (is_new, lambda row: is_new(row), functools.partial(is_new_in, seen)):
        with pytest.raises(ValueError, match="remember rows"):
            ds.from_items([1, 1]).filter(predicate)


def test_a_filter_that_remembers_rows_can_stay_in_the_trainer():
    seen = set()
    data = ds.from_items([n % 50 for n in range(500)])

    def is_new(n):
        return n not in seen and not seen.add(n)

    with pytest.raises(ValueError, match="python_multiprocessing=False"):
        data.filter(is_new)
    assert list(data.filter(is_new, None, 1, python_multiprocessing=False)) == list(range(50))


class Resized:
    size = 1

    def __init__(self):
        self.options, self.order = {"sizes": [1]}, np.ones(4, int)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return self.size * self.options["sizes"][0] * self.order[index] * SIZE


@pytest.mark.parametrize(
    "change",
    [
        lambda source, patch: patch.setattr(source, "size", 2),
        lambda source, patch: patch.setattr(Resized, "size", 2),
        lambda source, patch: source.options["sizes"].insert(0, 2),
        lambda source, patch: source.order.fill(2),
        lambda source, patch: patch.setitem(globals(), "SIZE", 2),
    ],
)
def test_workers_see_a_source_that_was_changed_between_epochs(change, monkeypatch):
    source = Resized()
    with ds.from_items(source).iterator(num_workers=1) as rows:
        assert set(rows) == {1}
        run = rows._progress.run
        assert set(rows) == {1} and rows._progress.run is run
        change(source, monkeypatch)
        assert set(rows) == {2}


def test_any_indexed_dataset_gives_a_row_by_its_number():
    data = ds.from_items(range(10)).shuffle().map(lambda n: {"n": 2 * n}).skip(1)
    assert (data[0], data[-1], data.batch(4)[1]["n"].tolist()) == ({"n": 2}, {"n": 18}, [10, 12, 14, 16])
    seeded = ds.from_items(range(10)).shuffle(seed=3)
    assert [seeded[n] for n in range(10)] == list(seeded.iterator(num_workers=0))
    part, _ = seeded.split([4, 6])
    assert {part[n] for n in range(4)} == set(part.iterator(num_workers=0))
    with pytest.raises(IndexError):
        data[9]
    with pytest.raises(TypeError, match="filter"):
        data.filter(bool)[0]
