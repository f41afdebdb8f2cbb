"""Writes small image datasets in each stored layout."""

import gzip
import json
import struct
from pathlib import Path

import numpy as np

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
WALLPAPERS = Path("/usr/share/backgrounds")  # Debian's lomiri-wallpapers-16.04


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def named_files(root, *names):
    """Write files that each hold their own name."""
    for name in names:
        write(root / name, name.encode())
    return root


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def mnist_part(root, part, count, suffix=""):
    rng = np.random.default_rng(count)
    images, labels = (
        rng.integers(256, size=(count, 28, 28), dtype="u1"),
        rng.integers(10, size=count, dtype="u1"),
    )
    write(root / f"{part}-images-idx3-ubyte{suffix}", idx(images))
    write(root / f"{part}-labels-idx1-ubyte{suffix}", idx(labels))
    return images, labels


def cifar_file(path, count, num_labels):
    records = np.random.default_rng(list(path.name.encode())).integers(
        256, size=(count, num_labels + 3072), dtype="u1"
    )
    records[:, :num_labels] %= 10
    write(path, records.tobytes())
    return records[:, num_labels:].reshape(count, 3, 32, 32).transpose(0, 2, 3, 1), records[:, :num_labels]


def manifest_line(source, *names, usage="train"):
    annotation = [{"type": "classification", "name": name} for name in names]
    return json.dumps({"source": str(source), "usage": usage, "annotation": annotation}, ensure_ascii=False)
