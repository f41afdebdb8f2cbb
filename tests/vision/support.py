import functools
import io
from pathlib import Path

import numpy as np
import pytest
import skimage.data
from PIL import Image

from loader import vision

WALLPAPERS = [
    pytest.param(
        path, id=kind, marks=pytest.mark.skipif(not path.exists(), reason="needs lomiri-wallpapers-16.04")
    )
    for kind, path in [
        ("progressive", Path("/usr/share/backgrounds/Picture_1A_by_freespace.jpg")),
        ("baseline", Path("/usr/share/backgrounds/umang_by_Abhishek_Mudgal.jpg")),
    ]
]


@functools.cache
def photograph():
    """A real photograph of 100x151 pixels."""
    image = np.ascontiguousarray(skimage.data.astronaut()[:400:4, :453:3])
    image.flags.writeable = False
    return image


def build(text, module=vision):
    """Make the operation that `text` spells, such as "Resize(8)", from `module`."""
    return eval(text, {"np": np, **vars(module)})


def encode(image, kind="JPEG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return np.frombuffer(file.getvalue(), np.uint8)


def difference(first, second):
    """The absolute differences between two images of one shape and type."""
    first, second = np.asarray(first), np.asarray(second)
    assert (first.shape, first.dtype) == (second.shape, second.dtype)
    return np.abs(first.astype(float) - second)


def files_as_people_keep_them():
    """By name, encodings of the photograph."""
    pixels = photograph()
    image, with_alpha = Image.fromarray(pixels), Image.fromarray(np.dstack([pixels, pixels[..., 0]]))
    turned = Image.Exif()
    turned[0x0112] = 6
    return {
        "jpeg": encode(image),
        "jpeg 4:4:4": encode(image, subsampling=0),
        "jpeg 4:2:2": encode(image, subsampling=1),
        "jpeg with restarts": encode(image, restart_marker_rows=1),
        "jpeg with a trailer": np.concatenate([encode(image), np.arange(50, dtype=np.uint8)]),
        "jpeg with padding": np.insert(encode(image), -2, np.ones(40, np.uint8)),
        "progressive jpeg": encode(image, progressive=True),
        "grey jpeg": encode(image.convert("L")),
        "cmyk jpeg": encode(image.convert("CMYK")),
        "exif jpeg": encode(image, exif=turned),
        "png": encode(image, "PNG"),
        "exif png": encode(image, "PNG", exif=turned),
        "alpha png": encode(with_alpha, "PNG"),
        "palette png": encode(with_alpha.quantize(), "PNG"),
        "grey png": encode(with_alpha.convert("LA"), "PNG"),
        "grey 16-bit png": encode(pixels[..., 0].astype(np.uint16) * 256 + 200, "PNG"),
        "bmp": encode(image, "BMP"),
        "tiff": encode(image, "TIFF"),
        "webp": encode(image, "WEBP", quality=90),
        "gif": encode(image, "GIF"),
    }
