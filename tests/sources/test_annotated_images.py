import copy
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import loader as ds
from loader._core.errors import DataError
from loader._formats.images import coco, voc
from tests.small import pipeline_error, read
from tests.sources.annotated_samples import (
    ANNOTATIONS,
    CATEGORIES,
    IMAGES,
    VOC_OBJECTS,
    voc_object,
    write_coco,
    write_voc,
)

BOX = ANNOTATIONS["Detection"][0]


def annotations(dataset):
    return [[column.tolist() for column in list(row.values())[1:]] for row in read(dataset)]


def coco_dataset(folder, task="Detection", changes=None, **options):
    return ds.CocoDataset(*write_coco(folder, task, **changes or {}), task, shuffle=False, **options)


def voc_dataset(folder, objects=VOC_OBJECTS, **options):
    return ds.VOCDataset(write_voc(folder, objects), "Detection", shuffle=False, **options)


@pytest.mark.parametrize(
    ("task", "second"),
    [
        ("Detection", [[[1.5, 2, 10, 8.25], [4, 4, 2, 3]], [[3], [1]], [[0], [0]]]),
        ("Stuff", [[[1, 2, 3, 4, 5.5, 6, -1, -1], [0, 0, 4, 0, 4, 4, 0, 4]], [[0], [0]]]),
        ("Keypoint", [[[1, 2, 2, 0, 0, 0], [7, 8, 1, 9, 9, 2]], [[1], [2]]]),
        ("Panoptic", [[[1, 2, 3, 4], [0, 0, 9, 9]], [[3], [3]], [[1], [0]], [[12], [81]]]),
        ("Captioning", [[["A cat."], ["Un café, s'il vous plaît"]]]),
    ],
)
def test_each_coco_task_and_an_image_without_annotations(tmp_path, task, second):
    images = [*IMAGES, {"id": 1, "file_name": "d.jpg"}]
    data = coco_dataset(tmp_path, task, {"images": images}, extra_metadata=True, num_parallel_workers=2)
    found = annotations(data)
    assert [row.pop() for row in found] == ["b", "a", "c", "d"]
    assert (found[1], found[3]) == (second, [[]] * len(second))
    for row in read(data):
        assert [column.dtype.kind for column in row.values()] == [kind.kind for kind in data.output_types()]


def test_coco_through_box_operations_to_padded_batches(tmp_path):
    data = coco_dataset(tmp_path, changes={"annotations": ANNOTATIONS["Detection"][:3]}, decode=True)
    data = data.map(ds.vision.ResizeWithBBox((48, 64)), ["image", "bbox"]).padded_batch(3, pad_info={})
    (batch,) = read(data)
    assert batch["image"].shape == (3, 48, 64, 3)
    assert batch["bbox"][:, 0].tolist() == [[0, 0, 10, 10], [3, 4, 20, 16.5], [0, 0, 0, 0]]
    assert data.get_class_indexing() == {"cat": [3], "sky": [1]}


def test_coco_as_exporters_write_it(tmp_path):
    folder, path = write_coco(tmp_path, "Detection")
    annotation = {"image_id": "x", "bbox": [1, 2, 3, 4], "category_id": 3.0}
    content = {"images": [{"id": "x", "file_name": "a.jpg"}], "categories": CATEGORIES}
    Path(path).write_text(
        json.dumps({**content, "annotations": [annotation]}, indent=1), "utf-8-sig", newline="\r\n"
    )
    assert annotations(ds.CocoDataset(folder, path)) == [[[[1, 2, 3, 4]], [[3]], [[0]]]]
    Path(path).write_text(json.dumps(content))  # a test set has no annotations
    assert annotations(ds.CocoDataset(folder, path)) == [[[], [], []]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"annotations": [BOX, {**BOX, "image_id": 5}]}, r'annotations\[1\].*No image has the "id" 5'),
        ({"annotations": [{**BOX, "category_id": 5}]}, 'No category has the "id" 5'),
        ({"annotations": [{**BOX, "bbox": [1, 2, 3]}]}, r"must be \[x, y, width, height\]"),
        ({"annotations": [{**BOX, "bbox": ["1", 2, 3, 4]}]}, "a list of numbers"),
        ({"annotations": ANNOTATIONS["Captioning"]}, "task 'Detection': \"bbox\" is missing"),
        ({"images": IMAGES * 2}, r"images\[3\].*Another image"),
        ({"images": []}, 'no "images"'),
    ],
)
def test_a_fault_in_a_coco_file_names_its_entry(tmp_path, changes, message):
    with pipeline_error(message):
        coco_dataset(tmp_path, changes=changes)


def test_a_cut_off_coco_file_and_a_missing_image(tmp_path):
    data = coco_dataset(tmp_path)
    (tmp_path / "images/a.jpg").unlink()
    with pipeline_error(r"a\.jpg"):
        read(data)
    (tmp_path / "coco.json").write_text('{"images": [')
    with pipeline_error(r"coco\.json.*line 1 column 13"):
        ds.CocoDataset(data.dataset_dir, data.annotation_file)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["counts", "id"]), inner),
    max_leaves=6,
)


@given(st.sampled_from(list(ANNOTATIONS)), st.data(), JSON)
def test_any_value_anywhere_in_a_coco_file_is_read_or_refused(tmp_path_factory, task, data, value):
    content = copy.deepcopy({"images": IMAGES, "annotations": ANNOTATIONS[task], "categories": CATEGORIES})
    holder, key = content, data.draw(st.sampled_from(list(content)))
    while isinstance(holder[key], list | dict) and data.draw(st.integers(0, 4)):
        holder = holder[key]
        key = data.draw(st.sampled_from(list(holder) if isinstance(holder, dict) else range(len(holder))))
    holder[key] = value
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(json.dumps(content))
    try:
        images, _ = coco.read_coco(str(path), "", task)
    except DataError as error:
        assert "any.json" in str(error)
    else:
        assert all(table[0].ndim == 2 for table in images.tables.values())


def test_compressed_masks_give_their_run_lengths(tmp_path):
    # pycocotools wrote this string for these runs.
    mask = {"counts": "T3X13\\>g2^@WN", "size": [24, 32]}
    data = coco_dataset(tmp_path, "Stuff", {"annotations": [{"image_id": 20, "segmentation": mask}]})
    assert annotations(data)[0][0] == [[100, 40, 3, 500, 90, 2, 33]]


@given(st.text(st.characters(min_codepoint=40, max_codepoint=115)))
def test_any_text_is_run_lengths_or_refused(text):
    try:
        assert all(run >= 0 for run in coco.run_lengths(text))
    except ValueError as error:
        assert '"counts"' in str(error)


def test_voc_objects_without_their_parts_and_an_image_without_any(tmp_path):
    data = voc_dataset(tmp_path, {**VOC_OBJECTS, "empty": ""}, num_parallel_workers=2)
    first, *_, last = annotations(data)
    assert first == [[[2, 3, 10, 17], [1.5, 1, 6.5, 8]], [[2], [0]], [[0], [1]], [[1], [0]]]
    assert last == [[]] * 4 and read(data)[-1]["bbox"].shape == (0, 4)
    assert data.get_class_indexing() == {"cat": 0, "dog": 1, "person": 2}


def test_voc_class_indexing_selects(tmp_path):
    data = voc_dataset(tmp_path, class_indexing={"cat": 5}, extra_metadata=True)
    assert [(row[1], row[-1]) for row in annotations(data)] == [([[5]], "b"), ([[5]], "c")]
    with pipeline_error(r"classes are \['cat', 'dog', 'person'\]"):
        voc_dataset(tmp_path, class_indexing={"Cat": 0})


def test_voc_masks_and_decrypt(tmp_path):
    paths = []

    def decrypt(path):
        paths.append(Path(path).relative_to(tmp_path).as_posix())
        return Path(path).read_bytes()

    data = ds.VOCDataset(
        write_voc(tmp_path), shuffle=False, decode=True, decrypt=decrypt, num_parallel_workers=1
    )
    image, target = data[1]
    assert image.shape == (24, 32, 3) and target.shape == (24, 32) and len(np.unique(target)) == 4
    assert paths == ["JPEGImages/a.jpg", "SegmentationClass/a.png"]


def test_voc_as_people_keep_it(tmp_path):
    expected = annotations(voc_dataset(tmp_path))
    (tmp_path / "ImageSets/Main/train.txt").write_bytes("\ufeffb\r\n\r\na \r\nc".encode())
    (tmp_path / "JPEGImages/a.jpg").rename(tmp_path / "JPEGImages/a.JPEG")
    (tmp_path / "Annotations/.DS_Store").touch()
    xml = tmp_path / "Annotations/b.xml"
    xml.write_text(xml.read_text().replace(">", ">\n  "), "utf-8-sig", newline="\r\n")
    assert annotations(ds.VOCDataset(tmp_path, "Detection", shuffle=False)) == expected


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        (voc_object("cat", (1, 1, 3)), "no <bndbox/ymax>"),
        (voc_object("cat", (5, 5, 3, 3)), "xmin <= xmax"),
        (voc_object("cat", (1, 1, 3, "x")), "'x'"),
        (voc_object("", (1, 1, 3, 3)), "no <name>"),
        (voc_object("cat", (1, 1, 3, 3), "<difficult>7</difficult>"), "<difficult> must be 0 or 1"),
        ("<object>", "mismatched tag: line 1"),
    ],
)
def test_a_fault_in_a_voc_file_names_it(tmp_path, xml, message):
    with pipeline_error(rf"a\.xml.*{message}"):
        voc_dataset(tmp_path, {"a": xml})


@given(st.integers(0, 500), st.integers(0, 9), st.binary(max_size=4))
def test_any_damage_to_a_voc_file_is_read_or_refused(tmp_path_factory, start, length, patch):
    xml = f'<?xml version="1.0" encoding="utf-8"?><annotation>{VOC_OBJECTS["b"]}</annotation>'.encode()
    path = tmp_path_factory.getbasetemp() / "any.xml"
    path.write_bytes(xml[:start] + patch + xml[start + length :])
    try:
        assert all(min(item.box[2:]) >= 0 for item in voc.read_objects(str(path)))
    except DataError as error:
        assert "any.xml" in str(error)


def test_bad_arguments(tmp_path):
    files, root = write_coco(tmp_path, "Stuff"), write_voc(tmp_path)
    for make, message in [
        (lambda: ds.CocoDataset(*files, "stuff"), "task must be one of"),
        (lambda: ds.CocoDataset(*files, "Stuff", sampler=ds.PKSampler(1)), "PKSampler"),
        (lambda: ds.VOCDataset(root, usage="val"), r"Segmentation/val\.txt"),
        (lambda: ds.VOCDataset(root, class_indexing={"cat": 0}), "only for the task 'Detection'"),
    ]:
        with pytest.raises(ValueError, match=message):
            make()
    with pytest.raises(NotImplementedError, match="no classes"):
        ds.CocoDataset(*files, "Stuff").get_class_indexing()


def test_long_runs_are_exact_and_rows_can_give_the_image_id(tmp_path):
    counts = [20_000_101, 99, 3_999_800]
    annotation = {"image_id": 7, "iscrowd": 1, "segmentation": {"size": [4000, 6000], "counts": counts}}
    (tmp_path / "1.jpg").write_bytes(b"\xff\xd8\xff")
    (tmp_path / "a.json").write_text(
        json.dumps({"images": [{"id": 7, "file_name": "1.jpg"}], "annotations": [annotation]})
    )
    (row,) = ds.CocoDataset(tmp_path, tmp_path / "a.json", "Stuff", image_id=True).iterator(1, num_workers=0)
    assert (row["segmentation"].tolist(), row["image_id"].item()) == ([counts], 7)
