"""Images of many sizes, padded and masked by the user's collator, as in text recognition."""

import numpy as np

from benchmarks.contenders.batchloader import ON_COLUMNS
from benchmarks.model import Workload
from benchmarks.recipe import Recipe

ROWS = 1024


class Lines:
    def __init__(self):
        random = np.random.default_rng(0)
        self.page = random.random((160, 640), np.float32)
        self.sizes = random.integers([40, 100, 5], [161, 641, 61], (ROWS, 3)).tolist()

    def __len__(self):
        return ROWS

    def __getitem__(self, index):
        height, width, letters = self.sizes[index]
        return self.page[None, :height, :width].copy(), np.arange(1, letters + 1)


def pad_and_mask(images, labels, info):
    height, width = max(image.shape[1] for image in images), max(image.shape[2] for image in images)
    padded_images = np.zeros((len(images), 1, height, width), np.float32)
    image_masks = np.zeros(padded_images.shape, np.float32)
    padded_labels = np.zeros((len(labels), max(map(len, labels))), np.int64)
    label_masks = np.zeros(padded_labels.shape, np.int64)
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        _, height, width = image.shape
        padded_images[row, :, :height, :width] = image
        image_masks[row, :, :height, :width] = 1
        padded_labels[row, : len(label)] = label
        label_masks[row, : len(label)] = 1
    return padded_images, image_masks, padded_labels, label_masks


def recipe(folder):
    outputs = ["images", "image_masks", "labels", "label_masks"]
    return Recipe(Lines(), ["image", "label"], batch_size=8, collate=pad_and_mask, output_columns=outputs)


WINNERS = {
    "Grain": {"mode": "threads", "prefetch": 16, "tuned": True},
    "PyTorch": {"collate": "tensors", "prefetch": 8, "tuned": True},
}
WORKLOADS = [
    Workload(
        "ocr-collator",
        "Images of many sizes, padded and masked by a Python collator",
        rows=ROWS,
        recipe=recipe,
        contenders=[ON_COLUMNS],
        winners=WINNERS,
        position=3,
    )
]
