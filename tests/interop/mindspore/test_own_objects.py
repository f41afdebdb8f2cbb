"""MindSpore's own seed, operations, enums and samplers, in this library's pipelines."""

import mindspore
import mindspore.dataset as theirs
import numpy as np
import pytest
from mindspore.dataset import audio

import loader as ds
from tests.small import count, epochs, rows, ten, values

PIXELS = np.arange(10_000, dtype=np.float32).reshape(100, 100)


def jittered(**options):
    return count(16, num_parallel_workers=2, **options).map(lambda a: a + np.random.random())


@pytest.mark.parametrize("set_seed", [mindspore.set_seed, theirs.config.set_seed])
def test_its_seed_serves_a_pipeline_that_has_none(set_seed):
    def run():
        return epochs(jittered(), 2), values(ds.RandomDataset(total_rows=2)), ds.config.get_seed()

    set_seed(7)
    borrowed = run()
    set_seed(8)
    assert run()[0] != borrowed[0]
    ds.config.set_seed(7)  # which wins
    assert run() == borrowed


def test_shards_stay_apart_when_each_rank_has_another_seed():
    def shard(rank):
        mindspore.set_seed(rank)
        return values(jittered(num_shards=2, shard_id=rank))

    assert sorted(map(int, shard(0) + shard(1))) == list(range(16))
    assert shard(0) == shard(0)


def crop():
    return theirs.vision.RandomCrop(1)


@pytest.mark.parametrize(
    "step",
    [
        crop(),
        lambda image: crop()(image),
        theirs.transforms.Compose([crop()]),
        ds.transforms.RandomApply([crop()], 1),
    ],
    ids=["alone", "in a function", "in its container", "in ours"],
)
def test_its_random_operations_draw_for_each_row_and_repeat_with_the_seed(step):
    def crops(**options):
        data = rows(*[PIXELS] * 32).map(step, **options).batch(4)
        return np.ravel(epochs(data, 2)).tolist()

    mindspore.set_seed(1)
    drawn = crops(num_parallel_workers=1)
    assert len(set(drawn)) > 60
    assert drawn == crops(num_parallel_workers=3, python_multiprocessing=False)
    assert drawn == crops(num_parallel_workers=2, python_multiprocessing=True)
    assert theirs.config.get_seed() == 1 and crop()(PIXELS) == crop()(PIXELS)  # outside, nothing has changed


def test_a_spawned_worker_makes_the_same_draws():
    ds.config.set_seed(1)
    data = rows(*[PIXELS] * 8).map(crop(), num_parallel_workers=1, python_multiprocessing=True)
    forked = values(data)
    ds.config.set_multiprocessing_start_method("spawn")
    assert values(data) == forked


def test_its_audio_operations_serve_in_a_map():
    wave = np.sin(np.arange(2000, dtype=np.float32))
    data = rows(wave, wave).map(audio.Spectrogram(64), num_parallel_workers=2, python_multiprocessing=True)
    assert values(data) == [audio.Spectrogram(64)(wave).tolist()] * 2


@pytest.mark.parametrize(
    "text",
    [
        "ds.vision.Resize(5, enums.vision.Inter.AREA)(image)",
        "ds.vision.RandomResizedCrop(5, interpolation=enums.vision.Inter.NEAREST)(image)",
        "ds.vision.Rotate(20, enums.vision.Inter.BICUBIC)(image)",
        "ds.vision.Pad(2, padding_mode=enums.vision.Border.EDGE)(image)",
        "ds.vision.ConvertColor(enums.vision.ConvertMode.COLOR_RGB2GRAY)(image)",
        "ds.vision.AutoAugment(enums.vision.AutoAugmentPolicy.SVHN)(image)",
        "ds.vision.CutMixBatch(enums.vision.ImageBatchFormat.NHWC)(np.stack([image, ~image]), np.eye(2))[0]",
        "ds.transforms.Mask(enums.transforms.Relational.GE, 9)(image)",
        "values(count(sampler=ds.RandomSampler(shuffle=enums.Shuffle.GLOBAL)))",
        "values(count(sampler=ds.DistributedSampler(2, 1, enums.Shuffle.FALSE)))",
        "values(ds.TextFileDataset(__file__, shuffle=enums.Shuffle.FALSE))",
        "ds.config.set_error_samples_mode(enums.config.ErrorSamplesMode.SKIP) "
        "or values(ten().map(lambda a: 1 // int(a)))",
    ],
)
def test_its_enums_mean_what_ours_do(text):
    def outcome(enums):
        ds.config.set_seed(0)
        return eval(
            text, {**globals(), "enums": enums, "image": np.arange(192, dtype=np.uint8).reshape(8, 8, 3)}
        )

    assert np.array_equal(outcome(theirs), outcome(ds))


def test_other_objects_of_its_are_named_as_foreign():
    with pytest.raises(TypeError, match="must be of type Inter, got MindSpore's Border"):
        ds.vision.Resize(2, theirs.vision.Border.EDGE)
    with pytest.raises(TypeError, match="got MindSpore's Vocab"):
        ds.text.Lookup(theirs.text.Vocab.from_list(["a"]))


@pytest.mark.parametrize(
    "text",
    [
        "SequentialSampler(2, 5)",
        "RandomSampler(True, 6)",
        "DistributedSampler(3, 1)",
        "DistributedSampler(4, 0, False, offset=1)",
        "SubsetSampler([4, 1, 1], 2)",
        "SubsetRandomSampler([1, 2, 3, 4])",
        "WeightedRandomSampler([1, 0, 5, 2], 3, False)",
        "IterSampler([3, 2, 1], 2)",
    ],
)
def test_its_samplers_pick_what_ours_do(text):
    def picks(library):
        sampler, chained = (eval(text, vars(library)) for _ in range(2))
        chained.add_child(library.SubsetSampler(list(range(9, -1, -1))))
        replaced = ten()
        replaced.use_sampler(sampler)
        return [epochs(data, 2) for data in (count(sampler=sampler), count(sampler=chained), replaced)]

    ds.config.set_seed(0)
    assert picks(theirs) == picks(ds)


def test_a_subclass_of_its_sampler_is_told_the_size():
    class EveryThird(theirs.Sampler):
        def __iter__(self):
            return iter(range(0, self.dataset_size, 3))

    assert values(count(sampler=EveryThird())) == [0, 3, 6, 9]
    assert values(count(sampler=EveryThird(2))) == [0, 3]
