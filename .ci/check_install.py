"""Runs the installed package: `check_install.py fork|spawn compiled|plain`.

It has lambdas and no main guard, as users' scripts do.
"""

import os
import sys
from pathlib import Path

import loader as ds
import workers

start_method, build = sys.argv[1:]

for package in (ds, workers):
    folder = Path(package.__file__).parent
    assert folder.resolve().is_relative_to(Path(sys.prefix).resolve()), f"{folder} is not the installed copy"
    assert (folder / "py.typed").is_file(), f"{folder} has no py.typed"

ds.config.set_multiprocessing_start_method(start_method)
data = ds.GeneratorDataset(
    [(number,) for number in range(100)], ["number"], shuffle=True, num_parallel_workers=2
)
data = data.map(lambda number: (number * 2, os.getpid()), "number", ["double", "pid"]).batch(8)
batches = list(data.create_dict_iterator(num_epochs=1, output_numpy=True))
assert sorted(value for batch in batches for value in batch["double"]) == list(range(0, 200, 2))
assert all(os.getpid() not in batch["pid"] for batch in batches), "the map did not run in workers"

explanation = data.explain()
assert ("in place of the compiled modules" in explanation) == (build == "plain"), explanation

if build == "compiled":  # the plain parser needs the records extra
    schema = ds.Schema()
    schema.add_column("label", "int32", [])
    assert ds.transforms.ParseExample(schema)(b"\n\x10\n\x0e\n\x05label\x12\x05\x1a\x03\n\x01\x07") == 7
