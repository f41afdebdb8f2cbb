"""The image recipe in OpenCV and NumPy, for the loaders that have no image operations of their own."""

import functools
import math
import random

import numpy as np

SIDE = 224
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
AREAS, RATIOS = (0.08, 1.0), (3 / 4, 4 / 3)

_MEAN, _STD = (np.array(values, np.float32)[:, None, None] for values in (MEAN, STD))


class Files:
    """The bytes and the class of each file of an image folder."""

    def __init__(self, folder):
        self.paths = sorted(map(str, folder.glob("*/*.jpg")))
        self.labels = [int(path.split("/")[-2]) for path in self.paths]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        with open(self.paths[index], "rb", buffering=0) as file:
            return np.frombuffer(file.read(), np.uint8), self.labels[index]


@functools.cache
def opencv():
    import cv2

    cv2.setNumThreads(1)
    return cv2


def for_training(encoded):
    cv2 = opencv()
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    top, left, rows, columns = random_box(*image.shape[:2])
    image = cv2.resize(image[top : top + rows, left : left + columns], (SIDE, SIDE))
    return normalized_planes(cv2.flip(image, 1) if random.random() < 0.5 else image)


def random_box(height, width):
    """The (top, left, height, width) of a crop, distributed as MindSpore's RandomCropDecodeResize has it."""
    for _ in range(10):
        ratio = math.exp(random.uniform(*map(math.log, RATIOS)))
        columns = round(math.sqrt(random.uniform(*AREAS) * height * width * ratio))
        rows = round(columns / ratio)
        if rows <= height and columns <= width:
            return random.randint(0, height - rows), random.randint(0, width - columns), rows, columns
    rows, columns = min(height, round(width / RATIOS[0])), min(width, round(height * RATIOS[1]))
    return (height - rows) // 2, (width - columns) // 2, rows, columns


def normalized_planes(bgr):
    # Several times faster than the usual `((rgb - mean) / std).transpose(2, 0, 1)`.
    planes = bgr.transpose(2, 0, 1)[::-1].astype(np.float32, order="C")
    planes -= _MEAN
    planes /= _STD
    return planes
