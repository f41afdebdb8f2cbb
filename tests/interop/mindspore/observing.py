"""Builds a pipeline with either library and records what a program could see of it."""

import importlib
import itertools
import multiprocessing
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from tests import plans, serial
from tests.plan_builder import Builder

_PROCESSES = 4
_SECONDS = 20
_MOST_ROWS = 200
_GETTERS = ("get_col_names", "get_dataset_size", "get_batch_size", "get_repeat_count")


def isolated(function, cases):
    """Map `function` over `cases` in other processes, since MindSpore can crash or hang."""
    shares = [cases[first::_PROCESSES] for first in range(_PROCESSES)]
    with ThreadPoolExecutor(_PROCESSES) as threads:  # MindSpore mostly waits
        answers = threads.map(partial(_ask, function), shares)
        return {case: answer for share in answers for case, answer in share.items()}


def _ask(function, cases):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mindspore.dataset", __name__])
    answers = {}
    while left := cases[len(answers) :]:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_answer, args=(sender, function, left))
        process.start()
        sender.close()
        with receiver:
            for case in left:
                try:
                    answers[case] = receiver.recv() if receiver.poll(_SECONDS) else "hung"
                except EOFError:
                    answers[case] = "crashed"
                if answers[case] in ("hung", "crashed"):
                    break
        process.kill()
        process.join()
    return answers


def _answer(sender, function, cases):
    warnings.simplefilter("ignore")
    for case in cases:
        sender.send(function(case))


def plain(value):
    if isinstance(value, dict):
        return [(key, plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, np.ndarray):
        return plain(value.dtype), value.shape, value.tolist()
    if isinstance(value, np.dtype):
        return value.kind if value.kind in "US" else value.name
    return value


def failure(error):
    """The built-in exception types that `error` has, and its layout."""
    kinds = [kind.__name__ for kind in (TypeError, ValueError, RuntimeError) if isinstance(error, kind)]
    return " or ".join(kinds or [type(error).__name__]) + " from user code" * (
        "Python Call Stack" in str(error)
    )


def observe(make):
    """The rows of two epochs and the getters' answers."""
    try:
        dataset = make()
    except Exception as error:
        return {"building": failure(error)}
    if not hasattr(dataset, "create_dict_iterator"):
        return {"value": plain(dataset)}
    try:
        rows = dataset.create_dict_iterator(num_epochs=2, output_numpy=True)
        seen = {"rows": [plain(list(itertools.islice(rows, _MOST_ROWS))) for _ in range(2)]}
    except Exception as error:
        return {"running": failure(error)}
    seen |= {getter: getattr(dataset, getter)() for getter in _GETTERS}
    for getter in ("output_shapes", "output_types"):
        # After a split, MindSpore may give these lists several times over.
        seen[getter] = plain(getattr(dataset, getter)())[: len(seen["get_col_names"])]
    return seen


def library(name):
    ds = importlib.import_module(name)
    ds.config.set_num_parallel_workers(1)
    return ds


class PortableGrower(plans.Grower):
    """Keeps clear of the differences that the migration page lists. Each has an expression of its own."""

    def sample(self, op):
        if op.kind == "concat":
            return op
        sampled, count = super().sample(op), len(self.rows(op))
        picks = len(getattr(sampled, "indices", ()))
        if picks > count or (sampled.sampler != "shard" and len(self.rows(sampled)) < (sampled.limit or 0)):
            raise serial.Invalid
        return sampled

    def concat(self, op):
        joined = super().concat(op)
        if not all(map(self.rows, joined.inputs)):
            raise serial.Invalid
        return joined

    def per_batch_map(self, op):
        batched = super().per_batch_map(op)
        if batched.outs and len(serial.columns(op)) > 2:
            raise serial.Invalid
        return batched


def generated_plan(seed):
    """An unshuffled plan. One in six ends in a mistake."""
    kinds = [kind for kind in plans.MINDSPORES_OPERATORS if kind not in ("collate_fn", "endless")]
    grower = PortableGrower(seed, kinds, shuffles=False)
    plan = grower.plan()
    if seed % 6:
        return plan
    mistakes = [
        serial.Op("project", plan, names=["missing"]),
        serial.Op("zip", plan, plan),
        serial.Op("concat", plan, grower.source()),
        serial.Op("take", plan, count=0),
        serial.Op("map", plan, function=lambda value: 1 // 0, ins=None, outs=None),
        serial.Op("map", plan, function=plans.total, ins=None, outs=["one", "too many"]),
        serial.Op("filter", plan, function=None, ins=None),
    ]
    return grower.rng.choice(mistakes)


def observe_plan(name, seed):
    ds, plan = library(name), generated_plan(seed)
    return observe(lambda: Builder(ds, reuses=False).build(plan))


def observe_expression(name, expression):
    ds = library(name)

    def rows(*values, names="a", **options):
        return ds.GeneratorDataset(list(values), list(names), **{"shuffle": False, **options})

    def count(n=10, **options):
        return ds.GeneratorDataset([(np.array(i),) for i in range(n)], ["a"], **options)

    def after(dataset, method, *arguments):
        getattr(dataset, method)(*arguments)
        return dataset

    names = {
        "ds": ds,
        "np": np,
        "A": np.array,
        "G": ds.GeneratorDataset,
        "rows": rows,
        "count": count,
        "after": after,
        "ten": lambda: count(shuffle=False),
        "abc": lambda: rows(*((i, i * 10, i * 100) for i in range(5)), names="abc"),
        "ragged": lambda: rows(*((np.arange(n) + 1, n) for n in (1, 4, 2, 6, 3)), names="ab"),
    }
    return observe(lambda: eval(expression, names))


def observe_ocr(name):
    """Lines of varying size, a map in workers, and a collator that drops rows and adds columns."""
    ds, rng = library(name), np.random.default_rng(0)
    widths = [40 if number % 8 == 3 else 4 + number for number in range(20)]
    lines = [(rng.random((2 + w % 3, w), np.float32), rng.integers(10, size=w // 4)) for w in widths]

    def pad(arrays):
        padded = np.zeros((len(arrays), *np.max([array.shape for array in arrays], axis=0)), arrays[0].dtype)
        mask = np.zeros(padded.shape, bool)
        for number, array in enumerate(arrays):
            region = (number, *map(slice, array.shape))
            padded[region], mask[region] = array, True
        return padded, mask

    def pad_and_mask(images, labels, info):
        kept = [pair for pair in zip(images, labels, strict=True) if pair[0].shape[1] < 40]
        return (*pad([image for image, _ in kept]), *pad([label for _, label in kept]))

    def make():
        data = ds.GeneratorDataset(lines, ["image", "label"], shuffle=False, num_parallel_workers=2)
        data = data.map(lambda image: 1 - image, input_columns="image", python_multiprocessing=True)
        outputs = ["images", "image_masks", "labels", "label_masks"]
        return data.batch(
            8, per_batch_map=pad_and_mask, input_columns=["image", "label"], output_columns=outputs
        )

    return observe(make)
