"""Draw the gallery of docs/images.md. Needs the vision extra and scikit-image, for its photograph.

Usage: python examples/draw_gallery.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw

import loader as ds
from loader import vision
from loader.vision import Border, ImageBatchFormat, Inter

SIDE, CAPTION, GAP = 112, 18, 8
DRAWS, COLUMNS = 3, 2

GALLERY = {
    "geometry": [
        vision.RandomResizedCrop(SIDE),
        vision.RandomCrop(SIDE, 24, padding_mode=Border.REFLECT),
        vision.RandomHorizontalFlip(),
        vision.RandomRotation(45, Inter.BILINEAR),
        vision.RandomAffine(15, (-0.1, 0.1, -0.1, 0.1), (0.7, 1.1), 20, Inter.BILINEAR),
        vision.RandomPerspective(prob=1),
    ],
    "colour": [
        vision.RandomColorAdjust(0.5, 0.5, 0.5, 0.2),
        vision.RandomColor((0, 2.5)),
        vision.RandomSharpness((0, 6)),
        vision.RandomPosterize((1, 4)),
        vision.RandomSolarize(),
        vision.RandomLighting(1.5),
    ],
    "policies": [
        vision.AutoAugment(),
        vision.RandAugment(2, 15),
        vision.TrivialAugmentWide(),
        vision.CutOut(32, 4),
        vision.MixUpBatch(4),
        vision.CutMixBatch(ImageBatchFormat.NHWC, 4),
    ],
}
FIXED = [
    vision.Grayscale(3),
    vision.AutoContrast(10),
    vision.Equalize(),
    vision.Invert(),
    vision.GaussianBlur(9),
    vision.Rotate(90),
]


def photographs():
    square = ds.transforms.Compose([vision.Resize(SIDE, Inter.AREA), vision.CenterCrop(SIDE)])
    return np.stack(
        [square(load()) for load in (skimage.data.astronaut, skimage.data.chelsea, skimage.data.coffee)]
    )


def draws(operation, batch):
    if isinstance(operation, vision.MixUpBatch | vision.CutMixBatch):
        return np.hstack(operation(np.tile(batch, (4, 1, 1, 1)), np.eye(12))[0][:DRAWS])
    return np.hstack([operation(batch[0]) for _ in range(DRAWS)])


def masks():
    """The cat's eye, as a mask and as a box."""
    cat = skimage.data.chelsea()
    rows, columns = np.indices(cat.shape[:2])
    eye = np.hypot(rows - 115, columns - 172) < 40
    kinds = ("image", "mask", "boxes")
    augment = [
        vision.RandomRotation(20, Inter.BILINEAR, fill_value=124, kinds=kinds, mask_fill=255),
        vision.RandomResizedCrop(128, scale=(0.5, 1), antialias=True, kinds=kinds),
        vision.RandomHorizontalFlip(kinds=kinds),
    ]
    scenes = [ds.transforms.Compose(augment)(cat, eye * 7, [[132, 75, 80, 80, 7]]) for _ in range(4)]
    return vision.draw_grid(scenes, side=128, boxes=2, class_names={7: "eye"})


def sheet(strips, columns):
    """Lay out pictures of one size under their names."""
    width, height = next(iter(strips.values())).shape[1] + GAP, SIDE + CAPTION + GAP
    page = Image.new("RGB", (columns * width - GAP, -(-len(strips) // columns) * height), "white")
    for number, (name, strip) in enumerate(strips.items()):
        left, top = number % columns * width, number // columns * height
        ImageDraw.Draw(page).text((left, top + 2), name, fill="black", font_size=13)
        page.paste(Image.fromarray(strip), (left, top + CAPTION))
    return page


def main(folder):
    ds.config.set_seed(4)
    batch = photographs()
    pages = {"fixed": sheet({operation.name: operation(batch[0]) for operation in FIXED}, len(FIXED))}
    for family, operations in GALLERY.items():
        pages[family] = sheet({operation.name: draws(operation, batch) for operation in operations}, COLUMNS)
    pages["masks"] = masks()
    folder.mkdir(parents=True, exist_ok=True)
    for name, page in pages.items():
        page.save(folder / f"{name}.jpg", quality=75, optimize=True)


if __name__ == "__main__":
    main(
        Path(sys.argv[1])
        if len(sys.argv) > 1
        else Path(__file__).resolve().parent.parent / "docs" / "gallery"
    )
