"""The manual's pictures are those that the operations draw today."""

import io
import re
import runpy
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from tests.vision.support import difference, encode

ROOT = Path(__file__).parents[2]
GALLERY = ROOT / "docs" / "gallery"
SCRIPT = runpy.run_path(str(ROOT / "examples" / "draw_gallery.py"))
SIDE, CAPTION, GAP = SCRIPT["SIDE"], SCRIPT["CAPTION"], SCRIPT["GAP"]
SHOWN = sorted(re.findall(r"\(gallery/(.+)\)", (ROOT / "docs" / "images.md").read_text()))

# In levels, on average over one picture. OpenCV 4 against 5 gives 1, and leaving out an operation over 15.
TOLERANCE = 3


def grey_and_colour(file):
    return np.asarray(Image.open(file).convert("YCbCr"))


def largest_difference(first, second):
    """The mean difference, in its worst channel, of the square that differs most.

    The captions are left out, since their pixels depend on the version of the font.
    """
    differences = difference(first, second).astype(np.float32)
    tops = range(CAPTION, len(differences), CAPTION + SIDE + GAP)
    return max(cv2.blur(differences[top : top + SIDE], (SIDE, SIDE))[SIDE // 2].max() for top in tops)


def test_the_script_draws_the_pictures_that_the_manual_shows(tmp_path):
    SCRIPT["main"](tmp_path)
    for folder in (tmp_path, GALLERY):
        assert sorted(path.name for path in folder.iterdir()) == SHOWN
    for name in SHOWN:
        found = largest_difference(grey_and_colour(tmp_path / name), grey_and_colour(GALLERY / name))
        assert found < TOLERANCE, f"{name} is out of date. Run: python examples/draw_gallery.py"


@pytest.mark.parametrize("name", SHOWN)
def test_the_comparison_passes_rounding_but_no_change_to_one_picture(name):
    page = np.asarray(Image.open(GALLERY / name))

    def distance(other):
        return largest_difference(
            *(grey_and_colour(io.BytesIO(encode(x, quality=75))) for x in (page, other))
        )

    noise = np.random.default_rng(0).integers(-2, 3, page.shape)
    assert distance(np.clip(page + noise, 0, 255).astype(np.uint8)) < TOLERANCE
    first = np.s_[CAPTION : CAPTION + SIDE, :SIDE]
    for picture in (
        np.roll(page[first], 1, axis=1),
        cv2.GaussianBlur(page[first], (9, 9), 0),
        (page[first] * 0.9).astype(np.uint8),
    ):
        changed = page.copy()
        changed[first] = picture
        assert distance(changed) > TOLERANCE
