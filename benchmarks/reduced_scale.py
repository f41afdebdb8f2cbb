"""How far crops of large photos, decoded at a reduced scale, are from Pillow's of the whole image."""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import loader as ds
from benchmarks import report
from benchmarks.workloads._photos_opencv import SIDE
from loader import vision

# The photographs of Debian's lomiri-wallpapers-16.04, by the names of their authors. The rest are drawings.
WALLPAPERS = Path("/usr/share/backgrounds")
PHOTOGRAPHERS = ("Berasategi", "Klootwijk", "Bolly", "Mede", "Engelhardt")
CROPS_OF_EACH = 8
BICUBIC = {"interpolation": vision.Inter.BICUBIC, "antialias": True}


def differences(path):
    """For each crop, the differences in levels at the full scale and at the reduced one."""
    saved = io.BytesIO()
    Image.open(path).save(saved, "JPEG", quality=90)  # as cameras do: baseline, with 4:2:0 colour
    file, image = saved.getvalue(), Image.open(saved).convert("RGB")
    for seed in range(CROPS_OF_EACH):
        ds.config.set_seed(seed)
        top, left, height, width = vision.RandomResizedCrop(SIDE).choose(image.height, image.width)
        expected = image.crop((left, top, left + width, top + height)).resize((SIDE, SIDE), Image.BICUBIC)
        found = []
        for reduced_scale in (False, True):
            ds.config.set_seed(seed)
            found.append(vision.RandomCropDecodeResize(SIDE, **BICUBIC, reduced_scale=reduced_scale)(file))
        yield np.abs(np.array(found, np.int16) - np.asarray(expected))


def main():
    paths = sorted(path for path in WALLPAPERS.glob("*.jpg") if path.stem.endswith(PHOTOGRAPHERS))
    if not paths:
        sys.exit("This needs Debian's package lomiri-wallpapers-16.04.")
    full, reduced = np.stack([crop for path in paths for crop in differences(path)], 1)
    rows = [
        [name, f"{levels.mean():.2f}", f"{np.percentile(levels, 99):.0f}", str(levels.max())]
        for name, levels in (("Full scale", full), ("`reduced_scale=True`", reduced))
    ]
    print(report.table([f"{len(full)} crops", "Mean", "99th percentile", "Largest"], rows))


if __name__ == "__main__":
    main()
