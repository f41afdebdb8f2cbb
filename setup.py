"""Builds each `_native/*.pyx` as an extension module. Everything else is in pyproject.toml.

A module that does not compile, for want of a compiler or a library, is left out, and its plain Python twin
runs. BATCHLOADER_REQUIRE_NATIVE=1 makes that an error. A module names its own options in its first lines,
as in `# distutils: libraries = jpeg`.
"""

import os
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# Built against NumPy 2, a module then loads under 1.26 too, which has the C API of 1.25.
NUMPY_API = [("NPY_TARGET_VERSION", "NPY_1_25_API_VERSION"), ("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")]


def extension(source: Path) -> Extension:
    """The module that a .pyx file builds. It may use NumPy's C API and the headers beside it."""
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[str(source.parent), numpy.get_include()],
        define_macros=NUMPY_API,
        extra_compile_args=["-O3", "-g0"],
    )


sources = [
    source for package in ("loader", "workers") for source in sorted(Path(package).glob("_native/*.pyx"))
]
extensions = cythonize([extension(source) for source in sources], build_dir="build/cython", language_level=3)
for module in extensions:  # cythonize() does not carry this setting over.
    module.optional = os.environ.get("BATCHLOADER_REQUIRE_NATIVE") != "1"

setup(ext_modules=extensions)
