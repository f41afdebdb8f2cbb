"""The image operations in real pipelines, with worker processes."""

import numpy as np
import pytest

import loader as ds
from loader import vision
from tests.vision.support import encode, files_as_people_keep_them, photograph

FILES = files_as_people_keep_them()
MEAN, STD = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]


@pytest.fixture
def folder(tmp_path):
    for number, (name, data) in enumerate(FILES.items()):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        data.tofile(tmp_path / str(number % 2) / f"{name}.jpg")
    ds.config.set_seed(3)
    return tmp_path


def recipe():
    return [
        vision.Decode(),
        vision.RandomResizedCrop(32),
        vision.RandomHorizontalFlip(),
        vision.Normalize(MEAN, STD),
        vision.HWC2CHW(),
    ]


def load(folder, operations, workers=2, **options):
    data = ds.ImageFolderDataset(str(folder), shuffle=False, num_parallel_workers=workers, **options)
    return data.map(operations, "image", num_parallel_workers=workers).batch(4)


def images(data):
    return np.concatenate([batch for batch, _ in data.create_tuple_iterator(num_epochs=1, output_numpy=True)])


def test_the_planner_fuses_and_the_result_stays(folder, monkeypatch):
    data = load(folder, recipe())
    assert "Decode+RandomResizedCrop" in data.explain() and "Flip+Normalize+HWC2CHW" in data.explain()
    assert data.output_shapes() == [[4, 3, 32, 32], [4]]
    fused = images(data)
    for kind in (vision.Decode, vision.Normalize):
        monkeypatch.setattr(kind, "fuse", lambda self, following: None)
    data = load(folder, recipe())
    assert "Decode+" not in data.explain() and "Flip+" not in data.explain()
    assert np.abs(fused - images(data)).max() < 1e-5


def test_a_source_that_decodes_fuses_too(folder):
    assert "Decode+RandomResizedCrop" in load(folder, recipe()[1:], decode=True).explain()


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_the_result_does_not_depend_on_the_workers(folder, start_method):
    operations = [
        vision.RandomCropDecodeResize(32),
        vision.RandAugment(),
        vision.ToTensor(),
        vision.RandomErasing(),
    ]
    # Starts OpenCV's threads, which a forked worker must not wait for.
    vision.Resize(900)(photograph())
    expected = images(load(folder, operations, workers=1))
    ds.config.set_multiprocessing_start_method(start_method)
    assert np.array_equal(images(load(folder, operations, workers=3)), expected)


def test_pil_images_pass_between_operations_and_functions(folder):
    operations = [
        vision.Decode(to_pil=True),
        vision.Resize((20, 30)),
        lambda image: image.convert("L"),
        vision.ToTensor(),
    ]
    assert images(load(folder, operations)).shape == (len(FILES), 1, 20, 30)


def test_a_damaged_file_is_named_or_skipped(folder):
    FILES["jpeg"][:-900].tofile(folder / "0" / "half.jpg")
    with pytest.raises(ds.DatasetError, match=r"(?s)(?=.*half\.jpg).*\[Decode\] failed.*cut off"):
        images(load(folder, recipe()))
    ds.config.set_error_samples_mode(ds.config.ErrorSamplesMode.SKIP)
    assert len(images(load(folder, recipe()))) == len(FILES)


def test_mixing_after_batch(folder):
    data = ds.ImageFolderDataset(str(folder), num_parallel_workers=2).map(recipe(), "image")
    data = data.map(ds.transforms.OneHot(2), "label").batch(5)
    data = data.map(vision.CutMixBatch(vision.ImageBatchFormat.NCHW), ["image", "label"])
    labels = np.concatenate(
        [labels for _, labels in data.create_tuple_iterator(output_numpy=True, num_epochs=1)]
    )
    assert np.allclose(labels.sum(axis=1), 1) and ((labels > 0) & (labels < 1)).any()


def test_rows_of_many_sizes_are_padded_after_a_deferred_step():
    files = [encode(photograph()[:20, :width], "PNG") for width in (30, 50, 40)]
    data = ds.GeneratorDataset([(file,) for file in files], ["image"], shuffle=False, num_parallel_workers=2)
    data = data.map([vision.Decode(), vision.Rescale(1, 1), vision.HWC2CHW()]).padded_batch(3, pad_info={})
    ((batch,),) = data.create_tuple_iterator(output_numpy=True, num_epochs=1)
    assert np.array_equal(batch[2, ..., :40], photograph()[:20, :40].transpose(2, 0, 1) + 1.0)
    assert not batch[2, ..., 40:].any()


@pytest.mark.parametrize("operations", [[vision.Decode()], [vision.Decode(), vision.Invert()], recipe()])
def test_decoding_twice_is_a_pipeline_error(folder, operations):
    with pytest.raises(ds.DatasetError, match=r"\[Decode\] failed.*decoded already") as caught:
        images(load(folder, operations, decode=True))
    assert "Python Call Stack" not in str(caught.value)
