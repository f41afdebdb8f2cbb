"""Load lines of handwritten digits, padded and masked as a text recogniser needs them.

The digits are the copy of the UCI "Optical Recognition of Handwritten Digits" data (E. Alpaydin and
C. Kaynak) that comes with scikit-learn, so nothing is downloaded. `make demo` runs this file.
"""

import argparse
import time

import numpy as np
from sklearn.datasets import load_digits
from tqdm import tqdm

import loader as ds

SCALE = 4
SHADES = np.array(list(" .:+#"))


class DigitLines:
    """Lines of 3 to 20 digits. A row is a 32-pixel-high image and the digits that it shows."""

    def __init__(self, count):
        digits = load_digits()
        self.glyphs = (digits.images / 16).astype(np.float32).repeat(SCALE, axis=1).repeat(SCALE, axis=2)
        self.labels = digits.target
        random = np.random.default_rng(0)
        self.picks = random.integers(len(self.labels), size=(count, 20))
        self.lengths = random.integers(3, 21, size=count)

    def __len__(self):
        return len(self.lengths)

    def __getitem__(self, index):
        picks = self.picks[index, : self.lengths[index]]
        return np.hstack(self.glyphs[picks]), self.labels[picks]


def augment(image):
    """Fade the ink, and add margins of random size. The loader seeds NumPy's generator."""
    top, left = np.random.randint(0, 9, size=2)
    height, width = image.shape
    page = np.zeros((top + height, left + width), np.float32)
    page[top:, left:] = image * np.random.uniform(0.7, 1.0)
    return page


def pad(arrays):
    """Stack arrays of different sizes. Return them padded with zeros, and a mask of the real values."""
    shape = (len(arrays), *np.max([array.shape for array in arrays], axis=0))
    padded, mask = np.zeros(shape, arrays[0].dtype), np.zeros(shape, bool)
    for row, array in enumerate(arrays):
        region = (row, *map(slice, array.shape))
        padded[region], mask[region] = array, True
    return padded, mask


def pad_and_mask(images, labels, info):
    return *pad(images), *pad(labels)


def collate_samples(batch, info):
    """The usual mistake: `per_batch_map` passes a list for each column, not one list of samples."""
    return pad_and_mask(*zip(*batch, strict=True), info)


def build(lines):
    data = ds.GeneratorDataset(lines, ["image", "label"], shuffle=True, num_parallel_workers=2)
    data = data.map(augment, input_columns="image", python_multiprocessing=True)
    return data.batch(
        8,
        per_batch_map=pad_and_mask,
        input_columns=["image", "label"],
        output_columns=["images", "image_masks", "labels", "label_masks"],
    )


def show(batch):
    """Print the batch's shapes, and draw its shortest line."""
    for name, column in batch.items():
        print(f"  {name:12} {column.dtype!s:8} {column.shape}")
    row = batch["label_masks"].sum(axis=1).argmin()
    print("\nIts shortest line reads", *batch["labels"][row][batch["label_masks"][row]])
    for pixels in batch["images"][row, ::SCALE, :: SCALE // 2]:
        print("".join(SHADES[np.rint(pixels * (len(SHADES) - 1)).astype(int)]).rstrip())


def show_an_error(lines):
    data = ds.GeneratorDataset(lines, ["image", "label"], shuffle=False, num_parallel_workers=2)
    outputs = ["images", "image_masks", "labels", "label_masks"]
    try:
        list(data.batch(8, per_batch_map=collate_samples, output_columns=outputs))
    except ds.DatasetError as error:
        print(f"\nOn purpose, an error. This is what a collator with the wrong signature raises:\n\n{error}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=60_000, help="how many lines to load")
    count = parser.parse_args().lines
    if count < 1:
        parser.error("--lines must be at least 1")

    ds.config.set_seed(0)
    # A thread in this process while the workers are forked would be unsafe, and tqdm starts one by default.
    tqdm.monitor_interval = 0
    lines = DigitLines(count)
    data = build(lines)
    print(data.explain(), end="\n\n", flush=True)

    rows, start = 0, time.perf_counter()
    with tqdm(total=count, unit=" rows") as progress:
        for batch in data.create_dict_iterator(num_epochs=1, output_numpy=True):
            rows += len(batch["images"])
            progress.update(len(batch["images"]))
    print(f"\nLoaded {rows:,} rows at {rows / (time.perf_counter() - start):,.0f} rows/s. The last batch:")
    show(batch)
    show_an_error(lines)


if __name__ == "__main__":
    main()
