"""The grid shows what the pipeline gives, however that is laid out."""

import numpy as np
import pytest
from PIL import Image

import loader as ds
from loader import vision
from tests.vision.support import difference, encode, photograph

IMAGE = photograph()[:64, :64]
FILE = encode(IMAGE, "PNG")


def pictures(grid):
    """The images of a grid of side 64, without their captions."""
    pixels = np.asarray(grid)
    return [
        pixels[y : y + 64, x : x + 64] for y in range(14, grid.height, 82) for x in range(0, grid.width, 68)
    ]


def files():
    return ds.GeneratorDataset([(FILE, n) for n in range(10)], ["image", "label"], shuffle=False)


@pytest.mark.parametrize(
    "build",
    [
        lambda: files().repeat(),
        lambda: files().map(vision.Decode()).batch(3),
        lambda: files().map([vision.Decode(), vision.ToTensor()]).batch(4),
        lambda: files().map([vision.Decode(), vision.Normalize([120], [60]), vision.HWC2CHW()]),
        lambda: ds.from_items(
            [{"image": {"bytes": FILE.tobytes(), "path": None}, "label": n} for n in range(6)]
        ).batch(2),
        lambda: [(Image.fromarray(IMAGE), n) for n in range(6)],
        lambda: [[np.stack([IMAGE] * 6).astype(np.float32), np.arange(6)]],
    ],
)
def test_every_layout_gives_the_same_grid(build, tmp_path):
    grid = vision.draw_grid(build(), tmp_path / "grid.png", count=6, columns=3, side=64)
    assert np.array_equal(Image.open(tmp_path / "grid.png"), grid)
    assert [difference(picture, IMAGE).mean() < 8 for picture in pictures(grid)] == [True] * 6
    plain = vision.draw_grid([(IMAGE, str(n)) for n in range(6)], columns=3, side=64)
    assert np.array_equal(np.asarray(grid)[:14], np.asarray(plain)[:14]) and np.asarray(grid)[:14].min() < 128


def test_masks_and_boxes_are_drawn_where_they_lie():
    mask = np.zeros((128, 128), np.int64)
    mask[:20, 100:] = 7
    row = {"image": np.zeros((3, 128, 128)), "mask": mask, "bbox": [[20, 60, 60, 40], [0, 0, 0, 0]]}
    drawn = pictures(vision.draw_grid([row], side=64))[0].any(2)
    expected = np.zeros((64, 64), bool)
    expected[:10, 50:] = expected[30:51, 10:41] = True
    expected[32:49, 12:39] = False
    assert np.array_equal(drawn, expected)


def test_labels_are_written_by_name():
    def grid(label, **parts):
        return np.asarray(
            vision.draw_grid([{"image": IMAGE, "label": label, **parts}], class_names=["cat", "cup"])
        )

    assert np.array_equal(grid(1), grid("cup")) and not np.array_equal(grid(1), grid(0))
    assert np.array_equal(grid([0.25, 0.75]), grid("cup 75%, cat 25%"))
    assert np.array_equal(grid([[1]], boxes=[[5, 5, 30, 30]]), grid("", boxes=[[5, 5, 30, 30, 1]]))


def test_what_cannot_be_drawn_is_named():
    with pytest.raises(ValueError, match=r"image must name .*\['photo'\]"):
        vision.draw_grid([{"photo": IMAGE}])
    with pytest.raises(ValueError, match="mask must be one of"):
        vision.draw_grid([{"photo": IMAGE}], image="photo", mask="regions")
    with pytest.raises(ValueError, match="empty"):
        vision.draw_grid([])
