"""Small datasets in the layouts of COCO and Pascal VOC."""

import json

import numpy as np
from PIL import Image

CATEGORIES = [
    {"id": 3, "name": "cat", "supercategory": "animal", "isthing": 1},
    {"id": 1, "name": "sky", "supercategory": "outdoors", "isthing": 0},
]
IMAGES = [{"id": 20, "file_name": "b.jpg"}, {"id": 7, "file_name": "a.jpg"}, {"id": 9, "file_name": "c.jpg"}]


def _objects(*extras):
    owners = (7, 20, 7, 9)
    return [{"id": 100 - n, "image_id": owners[n], **extra} for n, extra in enumerate(extras)]


def _segment(number, box):
    return {"id": number, "category_id": 3, "iscrowd": number % 2, "bbox": box, "area": box[2] * box[3]}


ANNOTATIONS = {
    "Detection": _objects(
        {"bbox": [1.5, 2, 10, 8.25], "category_id": 3, "iscrowd": 0},
        {"bbox": [0, 0, 5, 5], "category_id": 1, "iscrowd": 1},
        {"bbox": [4, 4, 2, 3], "category_id": 1, "iscrowd": 0},
        {"bbox": [3, 1, 6, 6], "category_id": 3, "iscrowd": 0},
    ),
    "Stuff": _objects(
        {"segmentation": [[1, 2, 3, 4, 5.5, 6]], "iscrowd": 0},
        {"segmentation": [[1, 1, 9, 1, 9, 9], [2, 2, 3, 2, 3, 3, 2, 3]], "iscrowd": 0},
        {"segmentation": [[0, 0, 4, 0, 4, 4, 0, 4]], "iscrowd": 0},
        {"segmentation": {"counts": [5, 3, 760], "size": [24, 32]}, "iscrowd": 1},
    ),
    "Keypoint": _objects(
        {"keypoints": [1, 2, 2, 0, 0, 0], "num_keypoints": 1},
        {"keypoints": [3, 4, 2, 5, 6, 1], "num_keypoints": 2},
        {"keypoints": [7, 8, 1, 9, 9, 2], "num_keypoints": 2},
        {"keypoints": [0, 0, 0, 0, 0, 0], "num_keypoints": 0},
    ),
    "Panoptic": [
        {"image_id": 7, "segments_info": [_segment(1, [1, 2, 3, 4]), _segment(2, [0, 0, 9, 9])]},
        {"image_id": 20, "segments_info": [_segment(3, [5, 5, 2, 2])]},
        {"image_id": 9, "segments_info": [_segment(4, [2, 1, 7, 3])]},
    ],
    "Captioning": _objects(
        {"caption": "A cat."},
        {"caption": "Blue sky"},
        {"caption": "Un café, s'il vous plaît"},
        {"caption": "c"},
    ),
}


def photo(seed):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(24, 32, 3), dtype=np.uint8))


def write_coco(folder, task, **changes):
    """Return the folder of images and the annotation file."""
    (folder / "images").mkdir(exist_ok=True)
    for seed, name in enumerate("abcd"):
        photo(seed).save(folder / "images" / f"{name}.jpg")
    content = {"images": IMAGES, "annotations": ANNOTATIONS[task], "categories": CATEGORIES, **changes}
    (folder / "coco.json").write_text(json.dumps(content))
    return str(folder / "images"), str(folder / "coco.json")


def voc_object(name, corners, more="<truncated>0</truncated><difficult>0</difficult>"):
    tags = ("xmin", "ymin", "xmax", "ymax")
    box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, corners, strict=False))
    return f"<object><name>{name}</name>{more}<bndbox>{box}</bndbox></object>"


_HEAD = voc_object("head", (9, 9, 10, 10), "").replace("object>", "part>")
VOC_OBJECTS = {
    "b": voc_object("person", (2, 3, 12, 20), f"<truncated>1</truncated><difficult>0</difficult>{_HEAD}")
    + voc_object("cat", (1.5, 1, 8, 9), "<truncated>0</truncated><difficult>1</difficult>"),
    "a": voc_object("dog", (5, 5, 30, 22)),
    "c": voc_object("cat", (1, 1, 4, 4), ""),
}


def write_voc(folder, objects=VOC_OBJECTS):
    for name in (
        "JPEGImages",
        "Annotations",
        "SegmentationClass",
        "ImageSets/Main",
        "ImageSets/Segmentation",
    ):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for seed, (name, xml) in enumerate(objects.items()):
        photo(seed).save(folder / "JPEGImages" / f"{name}.jpg")
        photo(seed).quantize(4).save(folder / "SegmentationClass" / f"{name}.png")
        (folder / "Annotations" / f"{name}.xml").write_text(f"<annotation>{xml}</annotation>")
    for kind in ("Main", "Segmentation"):
        (folder / "ImageSets" / kind / "train.txt").write_text("".join(f"{name}\n" for name in objects))
    return str(folder)
