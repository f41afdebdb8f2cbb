"""How far the crops of `large-photos` are from those that Pillow makes of the whole image."""

import numpy as np
from PIL import Image

import loader as ds
from benchmarks import report
from benchmarks.model import all_workloads
from benchmarks.workloads._photos_opencv import SIDE
from loader import vision

CROPS_OF_EACH = 8
BICUBIC = {"interpolation": vision.Inter.BICUBIC, "antialias": True}


def differences(path):
    """For each crop, the differences in levels at the full scale and at the reduced one."""
    file, image = path.read_bytes(), Image.open(path).convert("RGB")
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
    workload = all_workloads()["large-photos"]
    workload.ensure_files()
    paths = {path.stat().st_ino: path for path in workload.folder.glob("*/*.jpg")}.values()  # Most are links.
    full, reduced = np.stack([crop for path in paths for crop in differences(path)], 1)
    rows = [
        [name, f"{levels.mean():.2f}", f"{np.percentile(levels, 99):.0f}", str(levels.max())]
        for name, levels in (("Full scale", full), ("`reduced_scale=True`", reduced))
    ]
    print(report.table([f"{len(full)} crops", "Mean", "99th percentile", "Largest"], rows))


if __name__ == "__main__":
    main()
