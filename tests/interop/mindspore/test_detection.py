"""COCO, VOC and the operations on boxes, beside MindSpore's."""

import inspect

import mindspore.dataset as theirs
import numpy as np
import pytest
from scipy import stats

import loader as ours
import loader.mindspore as for_mindspore
from tests.interop.mindspore.observing import observe
from tests.sources.annotated_samples import ANNOTATIONS, IMAGES, write_coco, write_voc
from tests.vision.support import build, difference, photograph

IMAGE = photograph()[:20, 40:70]
BOXES = np.array([[2.5, 3, 10, 8, 7], [20, 12, 9, 7.25, 8]], np.float32)


def assert_same_dataset(make):
    expected = observe(lambda: make(theirs))
    assert expected["rows"][0] and observe(lambda: make(ours)) == expected


def named(dataset):
    return dataset.rename("_meta-filename", "name")


@pytest.mark.parametrize("decode", [False, True])
@pytest.mark.parametrize("task", ANNOTATIONS)
def test_coco(tmp_path, task, decode):
    files = write_coco(tmp_path, task)
    options = {"shuffle": False, "decode": decode, "extra_metadata": True}
    assert_same_dataset(lambda ds: named(ds.CocoDataset(*files, task, **options)))


@pytest.mark.parametrize(
    "options",
    [
        {"decode": True},
        {"num_shards": 2, "shard_id": 1},
        {"task": "Detection"},
        {"task": "Detection", "decode": True, "class_indexing": {"cat": 5, "horse": 1}},
    ],
    ids=str,
)
def test_voc(tmp_path, options):
    root = write_voc(tmp_path)
    kinds = {theirs: theirs.VOCDataset, ours: for_mindspore.VOCDataset}
    assert_same_dataset(lambda ds: named(kinds[ds](root, shuffle=False, extra_metadata=True, **options)))


def test_classes_and_signatures(tmp_path):
    def facts(ds):
        for task in ("Detection", "Panoptic", None):
            if task:
                dataset = ds.CocoDataset(*write_coco(tmp_path, task), task)
            else:
                dataset = ds.VOCDataset(write_voc(tmp_path), "Detection")
            parameters = inspect.signature(type(dataset)).parameters.values()
            yield (
                dataset.get_class_indexing(),
                dataset.num_classes(),
                [(p.name, p.default) for p in parameters if p.kind is not p.KEYWORD_ONLY],
            )

    assert list(facts(ours)) == list(facts(theirs))


def test_a_filter_leaves_out_the_images_that_mindspore_does(tmp_path):
    files = write_coco(tmp_path, "Detection", images=[{"id": 1, "file_name": "d.jpg"}, *IMAGES])
    expected = observe(lambda: theirs.CocoDataset(*files, shuffle=False))
    assert observe(lambda: ours.CocoDataset(*files, shuffle=False).filter(len, "bbox")) == expected


def results(library, text, count=1):
    operation = build(text, library.vision)
    return [operation(IMAGE.copy(), BOXES.copy()) for _ in range(count)]  # MindSpore's change their input


@pytest.mark.parametrize(
    "text",
    [
        "RandomHorizontalFlipWithBBox(1)",
        "RandomHorizontalFlipWithBBox(0)",
        "RandomVerticalFlipWithBBox(1)",
        "ResizeWithBBox(33)",
        "ResizeWithBBox((7, 11), Inter.AREA)",
        "ResizeWithBBox((40, 11), Inter.PILCUBIC)",
        "RandomCropWithBBox((26, 34), (1, 2, 3, 4), fill_value=(7, 8, 9))",
        "RandomCropWithBBox((22, 32), 1, padding_mode=Border.REFLECT)",
        "RandomResizedCropWithBBox((10, 60), (1, 1), (1.5, 1.5))",
        "BoundingBoxAugment(Invert(), 1)",
        "BoundingBoxAugment(Crop((1, 1), 4), 1)",
        "BoundingBoxAugment(Invert(), 0)",
    ],
)
def test_same_pixels_and_boxes(text):
    ((image, boxes),), ((expected_image, expected_boxes),) = results(ours, text), results(theirs, text)
    assert difference(image, expected_image).max() <= ("PILCUBIC" in text)  # within a level of Pillow
    assert difference(boxes, expected_boxes).max() < 1e-5


@pytest.mark.parametrize(
    "text",
    [
        "RandomHorizontalFlipWithBBox()",
        "RandomCropWithBBox((20, 12))",
        "RandomCropWithBBox((3, 30))",
        "BoundingBoxAugment(Invert(), 0.5)",
    ],
)
def test_the_same_outcomes_are_possible(text):
    def outcomes(library):
        return {(image.tobytes(), boxes.tobytes()) for image, boxes in results(library, text, 500)}

    assert outcomes(ours) == outcomes(theirs)


def test_after_pad_if_needed_only_our_boxes_stay_on_their_pixels():
    def are_right(library):
        for image, boxes in results(library, "RandomCropWithBBox((24, 30), pad_if_needed=True)", 50):
            yield np.array_equal(image[int(boxes[0, 1])], IMAGE[3])

    assert all(are_right(ours)) and not all(are_right(theirs))


def test_a_random_resize_picks_among_the_same_filters():
    mine, expected = (
        list(
            {
                image.tobytes(): image for image, _ in results(library, "RandomResizeWithBBox(33)", 100)
            }.values()
        )
        for library in (ours, theirs)
    )
    assert len(mine) == len(expected) == 4
    assert all(min(difference(image, other).max() for other in expected) <= 1 for image in mine)


def test_a_random_resized_crop_gives_boxes_of_the_same_distribution():
    mine, expected = (
        np.concatenate([boxes for _, boxes in results(library, "RandomResizedCropWithBBox(16)", 1500)])
        for library in (ours, theirs)
    )
    assert len(mine) == pytest.approx(len(expected), rel=0.08)
    for values, expected_values in zip(mine.T.round(3), expected.T.round(3), strict=True):
        assert stats.ks_2samp(values, expected_values).statistic < 0.1
