"""Pins the public names and signatures. `python -m tests.test_public_api` records additions."""

import enum
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import loader as ds
from loader._core.extras import require
from loader._core.operation import Operation
from loader.iterators import BaseIterator
from loader.sources.base import SourceDataset

RECORD = Path(__file__).with_name("public_api.txt")
MODULES = [
    "loader",
    "loader.config",
    "loader.mindrecord",
    "loader.samplers",
    "loader.testing",
    "loader.text",
    "loader.transforms",
    "loader.vision",
    "loader.vision.utils",
]
# Users are given these, and never construct them.
HANDED_OUT = (ds.Dataset, BaseIterator, ds.CacheStat, ds.IteratorStats, ds.Profile, ds.SkippedRow)
EXTRAS = ["cv2", "PIL", "simplejpeg", "google_crc32c", "msgpack", "tqdm", "torch", "jax", "mindspore", "ray"]


def shown(default):
    if isinstance(default, enum.Enum):
        return f"{type(default).__name__}.{default.name}"
    return re.sub(r" at 0x\w+", "", repr(default))


def signature(function):
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and not any(text[0] == "*" for text in parameters):
            parameters.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        default = "" if parameter.default is parameter.empty else f"={shown(parameter.default)}"
        parameters.append(stars + parameter.name + default)
    return f"({', '.join(parameters)})"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("loader")


def public_objects():
    """Each public name with its object. A member is listed once, under the first public class that has it."""
    seen = set()
    for module in map(importlib.import_module, MODULES):
        classes = []
        for name in module.__all__:
            value = getattr(module, name)
            yield f"{module.__name__}.{name}", value
            # An operation's other members are the planner's hooks.
            if inspect.isclass(value) and not issubclass(value, enum.Enum | Operation):
                classes.append(value)
        for kind in sorted(classes, key=lambda kind: (len(kind.__mro__), kind.__name__)):
            for name, member in inspect.getmembers(kind):
                function = member.fget if isinstance(member, property) else member
                is_method = inspect.isfunction(function) and is_ours(function)
                if is_method and not name.startswith("_") and function not in seen:
                    seen.add(function)
                    yield f"{module.__name__}.{kind.__name__}.{name}", member


def describe(name, value):
    if isinstance(value, enum.EnumType):
        return f"{name}: {' '.join(f'{member.name}={member.value!r}' for member in value)}"
    if inspect.isclass(value):
        return name + (
            signature(value.__init__)
            if (is_ours(value.__init__) and not issubclass(value, HANDED_OUT))
            or issubclass(value, SourceDataset)
            else ""
        )
    return name + (signature(value) if inspect.isfunction(value) else "")


def surface():
    return sorted(describe(name, value) for name, value in public_objects())


def test_the_public_surface_is_the_recorded_one():
    assert surface() == RECORD.read_text().splitlines()


def test_public_names_have_docstrings():
    assert [name for name, value in public_objects() if not inspect.getdoc(value)] == []


def test_importing_imports_no_extra():
    code = f"import sys, loader; print([name for name in {EXTRAS} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "msgpack", None)
    with pytest.raises(ImportError, match=r"pip install .*\[records\]"):
        require("msgpack", "records")


if __name__ == "__main__":
    RECORD.write_text("\n".join(surface()) + "\n")
