"""Pixels, masks, boxes and draws beside torchvision's. It needs `requirements/torchvision.txt`."""

import numpy as np
import pytest
from PIL import Image
from scipy.stats import ks_2samp

from loader import vision
from loader._core.randomness import seed_direct_calls
from tests.vision.support import build, difference, photograph

torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2", exc_type=ImportError)
tv_tensors = pytest.importorskip("torchvision.tv_tensors")


@pytest.mark.parametrize("interpolation", ["BILINEAR", "BICUBIC"])
@pytest.mark.parametrize("shape", [(375, 500), (500, 333), (261, 257), (100, 151), (900, 300)])
@pytest.mark.parametrize("side", [224, 301])
def test_the_evaluation_recipe(shape, interpolation, side):
    image = Image.fromarray(photograph()).resize(shape[::-1])
    expected = v2.CenterCrop(side)(v2.Resize(256, v2.InterpolationMode[interpolation])(image))
    resized = vision.Resize(256, vision.Inter[interpolation], antialias=True)(np.asarray(image))
    assert difference(vision.CenterCrop(side)(resized), expected).max() <= 1


@pytest.mark.parametrize(
    ("text", "theirs"),
    [
        ("Resize((77, 203), {})", v2.Resize((77, 203), v2.InterpolationMode.NEAREST_EXACT)),
        ("CenterCrop((51, 64), {})", v2.CenterCrop((51, 64))),
        ("Pad((1, 2, 3, 4), 9, mask_fill=255, {})", v2.Pad((1, 2, 3, 4), 255)),
        ("HorizontalFlip({})", v2.RandomHorizontalFlip(1)),
        ("VerticalFlip({})", v2.RandomVerticalFlip(1)),
        ("Rotate(20, mask_fill=255, {})", v2.RandomRotation((20, 20), fill=255)),
    ],
)
def test_masks_and_boxes(text, theirs):
    mask, boxes = np.zeros((100, 151), np.uint8), np.array([[40, 30, 50, 40]], np.float32)
    mask[30:70, 40:90] = 7
    found = build(text.format("kinds=('mask', 'boxes')"))(mask, boxes)
    expected = theirs(
        tv_tensors.Mask(mask), tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=mask.shape)
    )
    assert np.mean(found[0] != expected[0].numpy()) <= (0.001 if text.startswith("Rotate") else 0)
    assert np.allclose(found[1], expected[1].numpy(), atol=1e-3)


def test_random_rectangles_have_the_same_distribution():
    seed_direct_calls(0)
    torch.manual_seed(0)
    ones = torch.ones(1, 90, 120)

    def erased(planes):
        rows, columns = np.nonzero(np.asarray(planes)[0] == 0)
        return rows.min(), columns.min(), np.ptp(rows), np.ptp(columns)

    def cropped():
        box = v2.RandomResizedCrop(8).make_params([ones])
        return [box[name] for name in ("top", "left", "height", "width")]

    for draws in [
        (lambda: erased(vision.RandomErasing(1)(ones.numpy())), lambda: erased(v2.RandomErasing(1)(ones))),
        (lambda: vision.RandomResizedCrop(8).choose(90, 120), cropped),
    ]:
        ours, theirs = (np.array([draw() for _ in range(3000)]).T for draw in draws)
        assert min(ks_2samp(*pair, method="asymp").pvalue for pair in zip(ours, theirs, strict=True)) > 1e-3
