"""Prints a requirement for the oldest release series of each dependency that pyproject.toml allows."""

import re
import tomllib
from pathlib import Path

# Each of these takes gigabytes, or an environment of its own.
LEFT_OUT = {"jax", "mindspore", "ray", "torch"}

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for requirements in (project["dependencies"], *project["optional-dependencies"].values()):
    for requirement in requirements:
        name, major, minor, marker = re.fullmatch(r"(.+?)>=(\d+)\.?(\d*)[^;]*(.*)", requirement).groups()
        if name not in LEFT_OUT:
            floor = requirement.partition(";")[0]
            print(f"{floor},=={major}.{minor or 0}.*{marker}")
