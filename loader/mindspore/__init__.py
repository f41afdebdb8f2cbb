"""The same API for MindSpore programs: `import loader.mindspore as ds`.

Its datasets yield `mindspore.Tensor`, go into `Model.train` as they are, and save and load their position.

`mindspore.set_seed` seeds a pipeline unless `config.set_seed` has. It leaves alone the order that shards
share and the division of `split`, since ranks often give it different seeds. MindSpore's `Schema`,
`DatasetCache`, `Vocab` and datasets are refused. After a resume, MindSpore counts `cur_step_num` from 1
again.

These differ from `mindspore.dataset`, beside what the manual lists:

- `__getitem__` gets an `int`, and bytes keep their trailing NULs. More workers than cores are allowed.
- Ints among floats, empty lists and nested dicts can be batched, and dicts padded. A list of numbers in a
  dict comes as one array.
- Errors arrive in order. Error modes also cover indexed sources and crashes. Rows that `skip`, `take` and
  `zip` leave out of an indexed source are not loaded, and so cannot fail.
- `per_batch_map` may drop rows if all columns drop as many. A tensor that it returns is a finished column.
  The columns that it leaves alone keep their order.
- A map's output that is named like an untouched column is an error. Buckets measure the column that is named.
- Every `Shuffle` mode of `RandomSampler` shuffles all rows. `PKSampler` picks a row twice only if its class
  has too few. A sampler on a concat picks from what the parts deliver.
- A list as `sampler` beside `num_shards` or `shuffle=True` is an error, as is `shuffle=True` on a generator,
  and TFRecord shards of unequal length. Some other bad arguments raise when the dataset is built, and with
  another type.
- `Fill`, `Mask` and `PadEnd` never wrap or round a number, and `OneHot` refuses a negative label. `Schema`
  honours `rank`, and `RandomDataset` honours `num_samples`, shards and `columns_list`.
- One dataset may feed several others, `repeat().take(n)` ends, and a concat may have an empty part.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

import loader
from loader import *  # noqa: F403
from loader._core import extras, unbuilt
from loader._core.module_paths import add_alias
from loader.mindspore.datasets import MindSporeMixin
from loader.mindspore.sources import *  # noqa: F403
from loader.mindspore.takeover import install

__all__ = [*(name for name in loader.__all__ if name != "Tensor"), "MindSporeMixin", "install"]

add_alias(f"{__name__}.config", loader.config)
add_alias(f"{__name__}.samplers", samplers := loader.samplers)
add_alias(f"{__name__}.text", loader.text, ["transforms", "utils"])
add_alias(f"{__name__}.transforms", loader.transforms, ["c_transforms", "py_transforms", "transforms"])
vision = importlib.import_module(f"{__name__}.vision")
add_alias(f"{__name__}.vision", vision, ["c_transforms", "py_transforms", "utils"])
add_alias(f"{__name__}.vision.transforms", vision)

if not TYPE_CHECKING:
    del Tensor  # noqa: F821

    def __getattr__(name: str) -> object:
        if name == "Tensor":
            return extras.require("mindspore", "mindspore").Tensor
        if name == "engine":
            return importlib.import_module(f"{__name__}.engine")
        raise unbuilt.not_built(__name__, name, unbuilt.TOP_LEVEL)
