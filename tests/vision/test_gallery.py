import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_script_draws_the_pictures_that_the_manual_shows(tmp_path):
    runpy.run_path(str(ROOT / "examples" / "draw_gallery.py"))["main"](tmp_path)
    shown = re.findall(r"\(gallery/(.+)\)", (ROOT / "docs" / "images.md").read_text())
    for folder in (tmp_path, ROOT / "docs" / "gallery"):
        assert sorted(path.name for path in folder.iterdir()) == sorted(shown)
