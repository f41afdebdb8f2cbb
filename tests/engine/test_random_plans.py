"""Random pipelines, through the engine and through the serial interpreter."""

import contextlib
import itertools
import json
import os
import re

import numpy as np
import pytest

import loader as ds
from loader._core import settings
from loader._execution.binding import Binding
from loader._plan import sharding
from loader.dataset import combining
from loader.testing import check_resume
from tests import plans, serial
from tests.plan_builder import Builder, anywhere
from tests.plans import SEED, Grower
from tests.serial import is_endless

EPOCHS = 3
SCALE = int(os.environ.get("LOADER_TEST_SCALE", "1"))
"""Multiplies the number of plans, for a longer search."""

BY_INDEX = ["map", "take", "skip", "shuffle", "zip", "concat", "split", "sample", "repeat", "project"]


@pytest.fixture(autouse=True)
def seeded():
    ds.config.set_seed(SEED)


@pytest.fixture(autouse=True)
def nothing_refused(monkeypatch):
    """Random plans do what is refused as a likely mistake, and the engine must still get them right."""
    monkeypatch.setattr(combining, "zip_orders", lambda parts: ())
    monkeypatch.setattr(combining, "note_cut", lambda *cut: None)
    monkeypatch.setattr(combining, "check_phases", lambda parts: None)
    monkeypatch.setattr(Binding, "check_steps", lambda binding, cursor: None)
    # The interpreter runs one rank alone, so it evens rows and knows nothing of evened steps.
    monkeypatch.setattr(sharding, "evened_once", lambda root: root)


MODES = list(ds.ErrorSamplesMode)


def seeds(count):
    return pytest.mark.parametrize("seed", range(count * SCALE))


def delivered(dataset, epochs=EPOCHS):
    dataset.set_epoch(0)
    with dataset.create_dict_iterator(epochs, output_numpy=True) as rows:
        return plans.outcome([rows] * epochs, ds.DatasetError)


def expected(plan, mode="RETURN"):
    return plans.outcome((serial.epoch_of(plan, SEED, epoch, mode) for epoch in range(EPOCHS)), serial.BadRow)


def test_the_plans_hold_every_operator():
    grown = [Grower(seed).plan() for seed in range(120)] + [Grower(0, caches=True).cached_plan()]
    assert {op.kind for plan in grown for op in plan.walk()} == set(serial.OPERATORS)


STAGE_NAMES = {
    **dict.fromkeys(("indexed", "slices", "generator", "generator_object", "iterable"), "source"),
    **dict.fromkeys(("batch", "per_batch_map", "collate_fn", "batch_sampler"), "batch"),
    **{kind: kind for kind in ("map", "filter", "project", "rename", "take", "skip", "repeat", "zip")},
    "builtin": "map",
    "by_size": "batch_by_size",
    "map_batches": "unbatch",
    "padded_batch": "padded_batch",
    "bucket": "bucket_batch_by_length",
}
STAGE_LINE = re.compile(r"  (?P<name>[a-z_]+).* -> (?P<length>\d+|\?|endless) rows( of (?P<columns>.+))?")


def check_explanation(text, plan):
    """Every stage has one line, and what that says of its rows and columns is what the interpreter finds."""
    lines = [STAGE_LINE.fullmatch(line) for line in text.splitlines() if line.startswith(" ")]
    assert lines[-1]["length"] in ("?", str(len(expected(plan)[0]))), text
    if any(op.kind == "flat_map" for op in plan.walk()):
        return  # the other lines are of the datasets that it made
    unclaimed = [line for line in lines if line["name"] in STAGE_NAMES.values()]
    for op in sorted((op for op in plan.walk() if op.kind in STAGE_NAMES), key=must_be_counted):
        count = len(list(itertools.islice(serial.epoch_of(op, SEED, 0), 1000)))
        names, length = serial.columns(op), "endless" if count == 1000 else str(count)
        is_new = not op.inputs or names != serial.columns(op.inputs[0])
        fitting = [
            line
            for line in unclaimed
            if line["name"] == STAGE_NAMES[op.kind]
            and (line["length"] == length or (line["length"] == "?" and must_be_counted(op)))
            and (re.findall(r"\bc\d+\b", line["columns"]) == names if line["columns"] else not is_new)
        ]
        assert fitting, f"{text}\nhas no line for\n{op}"
        unclaimed.remove(min(fitting, key=lambda line: (line["length"] == "?", not line["columns"])))
    assert not unclaimed, text


def must_be_counted(plan):
    return any(
        op.kind in ("generator", "generator_object", "filter", "bucket", "by_size", "map_batches")
        or callable(getattr(op, "size", None))
        or getattr(op, "sampler", None) == "user"
        for op in plan.walk()
    )


@seeds(200)
def test_rows_and_getters_match_the_interpreter(seed):
    plan = Grower(seed).plan()
    wanted = expected(plan)
    dataset = Builder(ds, anywhere(seed)).build(plan)
    assert dataset.get_col_names() == serial.columns(plan), plan
    assert dataset.get_dataset_size() == len(wanted[0]), plan
    first = wanted[0][0] if wanted[0] else []
    assert dataset.output_shapes() == [list(shape) for _, _, shape, _ in first], plan
    assert list(map(str, dataset.output_types())) == [dtype for _, dtype, _, _ in first], plan
    check_explanation(dataset.explain(), plan)
    assert delivered(dataset) == wanted, plan
    ds.config.set_debug_mode(True)
    assert delivered(dataset) == wanted, plan


@seeds(40)
@pytest.mark.parametrize("mode", MODES, ids=lambda mode: mode.name)
def test_bad_rows_match_the_interpreter(seed, mode):
    plan = Grower(seed, bad_rows=True).plan()
    ds.config.set_error_samples_mode(mode)
    assert delivered(Builder(ds, anywhere(seed)).build(plan)) == expected(plan, mode.name), plan


@seeds(20)
def test_maps_of_one_column_before_a_batch_match_the_interpreter(seed):
    grower = Grower(seed)
    source = serial.Op("indexed", names=["a", "b", "c"], count=9, make=lambda i: (i, np.arange(2) + i, i / 2))
    plan, column = source, [grower.rng.choice(source.names)]
    for _ in range(seed % 3):
        function = grower.rng.choice([plans.change_in_place, plans.total, np.sqrt, np.atleast_2d])
        plan = serial.Op("map", plan, function=function, ins=column, outs=None)
    plan = grower.grown(serial.Op("batch", plan, size=4, drop=False), ["map", "shuffle", "repeat", "take"])
    assert delivered(Builder(ds).build(plan)) == expected(plan), plan


def drawing_plan(seed):
    """A plan with a map, somewhere inside, to which `Builder(draws=True)` adds random numbers."""
    grower = Grower(seed, kinds=[kind for kind in plans.OPERATORS if kind not in ("split", "flat_map")])
    plan = serial.Op("map", grower.plan(seed % 3), function=plans.change_in_place, ins=None, outs=None)
    for _ in range(3):
        plan = grower.grown(plan, grower.kinds)
    return plan


def drawing(plan, workers):
    return Builder(ds, lambda: (workers, True), draws=True).build(plan)


@seeds(25)
def test_draws_do_not_depend_on_the_workers(seed):
    plan = drawing_plan(seed)
    wanted = delivered(drawing(plan, 1))
    assert delivered(drawing(plan, 3)) == wanted, plan
    ds.config.set_prefetch_size(1)
    if seed % 8 == 0:
        ds.config.set_multiprocessing_start_method("spawn")
    assert delivered(drawing(plan, 2)) == wanted, plan


@seeds(40)
def test_indexed_plans_load_only_what_they_deliver_in_one_task(seed):
    plan = Grower(seed, kinds=BY_INDEX, sources=["indexed"]).plan()
    loaded = []
    dataset = Builder(ds, loaded=loaded).build(plan)
    assert loaded == []
    (rows,) = delivered(dataset, 1)
    assert len(loaded) == sum(source_rows(plan)), plan
    assert len(rows) == len(source_rows(plan))
    headings = [
        line for line in Builder(ds, lambda: (2, True)).build(plan).explain().splitlines() if line[0] != " "
    ]
    assert headings == ["2 worker processes, fused into one task:"], plan


def source_rows(plan):
    """How many source rows go into each row of an epoch: the same plan, on rows that count themselves."""

    def counting(op):
        if not op.inputs:
            return serial.Op("indexed", names=["n"], count=op.count, make=lambda index: [1])
        inputs = list(map(counting, op.inputs))
        if op.kind in ("map", "project", "rename"):
            return inputs[0]
        if op.kind != "zip":
            return serial.Op(op.kind, *inputs, **op.arguments)
        names = [f"n{number}" for number in range(len(inputs))]
        apart = (
            serial.Op("rename", part, old=["n"], new=[name]) for part, name in zip(inputs, names, strict=True)
        )
        return serial.Op("map", serial.Op("zip", *apart), function=plans.total, ins=names, outs=["n"])

    return [int(row["n"]) for row in serial.epoch_of(counting(plan), SEED, 0)]


def steps_of(iterator, epochs):
    """Yield each row, None at each epoch's end, and "failed" for an error, which ends the run."""
    try:
        for _ in range(epochs):
            yield from map(plans.plain, iterator)
            yield None
    except ds.DatasetError:
        yield "failed"


def check_resume_up_to_the_error(make, wanted):
    """Resume before each step of a run that fails, and after the failure, which must then come again."""
    *finished, broken, _ = wanted
    steps = [step for rows in finished for step in (*rows, None)] + broken + ["failed"]
    with make().create_dict_iterator(EPOCHS, output_numpy=True) as unbroken:
        states = [unbroken.state_dict()]
        for step, found in zip(steps, steps_of(unbroken, EPOCHS), strict=True):
            assert found == step
            states.append(unbroken.state_dict())
    for first, state in enumerate(states):
        with make().create_dict_iterator(EPOCHS, output_numpy=True) as resumed:
            resumed.load_state_dict(json.loads(json.dumps(state)))
            assert list(steps_of(resumed, EPOCHS)) == (steps[first:] or ["failed"]), first


@seeds(60)
def test_every_plan_resumes_at_every_step(seed, monkeypatch):
    if seed % 2:  # pending rows are then far apart, and their positions are pruned
        monkeypatch.setattr("loader._operators.base.node._FEWEST_REOPENING_ROWS", 1)
        monkeypatch.setattr("loader._operators.base.pending._FEWEST_TO_PRUNE", 2)
    mode = MODES[seed % 3]
    grower = Grower(seed, bad_rows=mode.name != "RETURN" or seed % 2 == 0, caches=seed % 5 == 0)
    plan = grower.cached_plan() if grower.caches else grower.plan()
    wanted = expected(plan, mode.name)
    ds.config.set_error_samples_mode(mode)
    ds.config.set_num_parallel_workers(1)
    if "failed" in wanted:
        check_resume_up_to_the_error(lambda: Builder(ds).build(plan), wanted)
    else:
        tried = check_resume(lambda: Builder(ds).build(plan), lookahead=3)
        assert tried == sum(len(rows) + 1 for rows in wanted[:2])


@seeds(10)
def test_plans_resume_up_to_an_error_wherever_they_run(seed):
    grower, place = Grower(seed, bad_rows=True), anywhere(seed)
    wanted = []
    while "failed" not in wanted or not 0 < sum(map(len, wanted[:-1])) < 6:
        wanted = expected(plan := grower.plan())
    check_resume_up_to_the_error(lambda: Builder(ds, place).build(plan), wanted)


@seeds(12)
def test_draws_resume_with_any_number_of_workers(seed):
    plan = serial.Op("take", drawing_plan(seed), count=4)
    workers = itertools.cycle([2, 1, 3])
    if "failed" in (wanted := delivered(drawing(plan, 1))):  # the draws made rows that cannot be stacked
        check_resume_up_to_the_error(lambda: drawing(plan, next(workers)), wanted)
        return
    if seed % 2:
        settings.change(seed=None)
    assert check_resume(lambda: drawing(plan, next(workers)), lookahead=4) >= 2


class CachedPipeline:
    """One dataset with caches, used in many ways. Each way plans it anew, and all share the caches."""

    def __init__(self, seed):
        kinds = [kind for kind in plans.OPERATORS if kind not in ("split", "flat_map") or seed % 4 == 0]
        self.grower = Grower(seed, kinds, bad_rows=seed % 4 > 0, caches=True)
        self.rng, self.plan = self.grower.rng, self.grower.cached_plan()
        self.builder = Builder(ds, anywhere(seed) if seed % 3 == 0 else lambda: (None, None))
        self.dataset = self.builder.build(self.plan)
        self.history = []

    def use(self, way):
        self.mode = self.rng.choice(MODES)
        ds.config.set_error_samples_mode(self.mode)
        ds.config.set_debug_mode(self.rng.random() < 0.2)
        self.history.append((way, self.mode.name))
        getattr(self, way)()

    def check(self, plan):
        assert delivered(self.builder.build(plan)) == expected(plan, self.mode.name), (self.history, plan)

    def iterate(self):
        self.check(self.plan)

    def iterate_a_part(self):
        self.check(self.rng.choice([op for op in self.plan.walk() if op.kind == "cache"]))

    def build_on_it(self):
        self.check(self.grower.grown(self.plan, ["take", "filter", "endless", "batch", "shuffle", "concat"]))

    def count(self):
        # An endless dataset is counted without its repeat.
        dataset = self.rng.choice([self.dataset, self.dataset.repeat(), self.dataset.filter(lambda *_: True)])
        with contextlib.suppress(ds.DatasetError):
            len(dataset)

    def ask_for_shapes(self):
        with contextlib.suppress(ds.DatasetError):
            self.dataset.output_shapes(estimate=self.rng.random() < 0.5)

    def resume(self):
        wanted = expected(self.plan, self.mode.name)[0]
        if len(wanted) > 1:
            self.dataset.set_epoch(0)
            first, second = (self.dataset.create_dict_iterator(1, output_numpy=True) for _ in range(2))
            with first, second:
                found = [plans.plain(next(first))]
                second.load_state_dict(first.state_dict())
                found += itertools.islice(map(plans.plain, second), len(wanted) - 1)
            assert found == wanted, (self.history, self.plan)

    def change_a_sampler(self):
        ops = self.plan.walk()
        if any(op.kind in ("split", "flat_map") for op in ops):
            return  # these have looked at the rows already
        # The builder makes a private copy of whatever a sampler picks from.
        copied = [op.inputs[0] for op in ops if op.kind == "sample"]
        for op in (op for op in ops if op.kind == "sample" and not op.inputs[0].inputs and op not in copied):
            before = dict(vars(op))
            try:
                vars(op).update(vars(self.grower.sample(op.inputs[0])))
                for member, epoch in itertools.product(ops, range(EPOCHS)):
                    if not is_endless(member):
                        self.grower.rows(member, epoch)
                if any(
                    is_endless(member) and not self.grower.rows(member.inputs[0])
                    for member in ops
                    if member.kind == "repeat"
                ):
                    raise serial.Invalid
            except serial.Invalid:
                vars(op).update(before)
            else:
                self.builder.built[op].use_sampler(self.builder.sampler(op))


WAYS = [
    "iterate",
    "iterate_a_part",
    "build_on_it",
    "count",
    "count",
    "ask_for_shapes",
    "resume",
    "change_a_sampler",
]


@seeds(100)
def test_caches_change_no_row_however_the_dataset_is_used(seed):
    ds.config.set_num_parallel_workers(1)
    pipeline = CachedPipeline(seed)
    for way in [*pipeline.rng.choices(WAYS, k=4), "iterate", "iterate"]:
        pipeline.use(way)
