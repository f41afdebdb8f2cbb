import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np

DEMO = Path(__file__).parent.parent / "examples" / "digit_lines.py"


def test_the_demo_shows_progress_a_rate_and_one_error(tmp_path):
    command = [sys.executable, DEMO, "--lines", "203"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    assert "203/203" in result.stderr
    assert "Loaded 203 rows at" in result.stdout
    assert result.stdout.count("Exception thrown from user defined Python function in dataset.") == 1
    assert "collate_samples() takes 2 positional arguments but 3 were given" in result.stdout
    assert "collate_fn" in result.stdout


def test_every_line_arrives_once_with_its_own_image_and_masks():
    demo = runpy.run_path(str(DEMO))
    lines = demo["DigitLines"](50)
    expected = {tuple(label): image for image, label in (lines[index] for index in range(50))}
    assert len(expected) == 50

    for batch in demo["build"](lines).create_tuple_iterator(num_epochs=1, output_numpy=True):
        for image, image_mask, label, label_mask in zip(*batch, strict=True):
            original = expected.pop(tuple(label[label_mask]))
            bottom, right = image_mask[:, 0].sum(), image_mask[0].sum()
            ink = image[bottom - original.shape[0] : bottom, right - original.shape[1] : right]
            np.testing.assert_allclose(ink / ink.max(), original / original.max(), rtol=1e-5)
            assert not image[~image_mask].any()
    assert not expected
