"""Random pipelines, through the engine and through the serial interpreter."""

import itertools
import os

import numpy as np
import pytest

import loader as ds
from loader.engine.tight_loop import TightLoop
from loader.testing import check_resume
from tests import plans, serial
from tests.plans import SEED, Builder, Grower, anywhere

EPOCHS = 3
SCALE = int(os.environ.get("LOADER_TEST_SCALE", "1"))
"""Multiplies the number of plans, for a longer search."""

BY_INDEX = ["map", "take", "skip", "shuffle", "zip", "concat", "split", "sample", "repeat", "project"]


@pytest.fixture(autouse=True)
def seeded():
    ds.config.set_seed(SEED)


def seeds(count):
    return pytest.mark.parametrize("seed", range(count * SCALE))


def delivered(dataset, epochs=EPOCHS):
    with dataset.create_dict_iterator(epochs, output_numpy=True) as rows:
        return plans.outcome([rows] * epochs, ds.DatasetError)


def expected(plan, mode="RETURN"):
    return plans.outcome((serial.epoch_of(plan, SEED, epoch, mode) for epoch in range(EPOCHS)), serial.BadRow)


def test_the_plans_hold_every_operator():
    assert {op.kind for seed in range(120) for op in Grower(seed).plan().walk()} == set(serial.OPERATORS)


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
    assert "rows" in dataset.explain()
    assert delivered(dataset) == wanted, plan
    ds.config.set_debug_mode(True)
    assert delivered(dataset) == wanted, plan


@seeds(40)
@pytest.mark.parametrize("mode", list(ds.config.ErrorSamplesMode), ids=lambda mode: mode.name)
def test_bad_rows_match_the_interpreter(seed, mode):
    plan = Grower(seed, bad_rows=True).plan()
    ds.config.set_error_samples_mode(mode)
    assert delivered(Builder(ds, anywhere(seed)).build(plan)) == expected(plan, mode.name), plan


@seeds(20)
def test_the_tight_loop_matches_the_interpreter(seed, monkeypatch):
    grower, fills, fill = Grower(seed), [], TightLoop.fill
    monkeypatch.setattr(TightLoop, "fill", lambda *arguments: fills.append(1) or fill(*arguments))
    source = serial.Op("indexed", names=["a", "b", "c"], count=9, make=lambda i: (i, np.arange(2) + i, i / 2))
    plan, column = source, [grower.rng.choice(source.names)]
    for _ in range(seed % 3):
        function = grower.rng.choice([plans.change_in_place, plans.total, np.sqrt, np.atleast_2d])
        plan = serial.Op("map", plan, function=function, ins=column, outs=None)
    plan = grower.grown(serial.Op("batch", plan, size=4, drop=False), ["map", "shuffle", "repeat", "take"])
    assert delivered(Builder(ds).build(plan)) == expected(plan), plan
    assert fills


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


@seeds(60)
def test_every_plan_resumes_at_every_step(seed):
    mode = [
        ds.config.ErrorSamplesMode.RETURN,
        ds.config.ErrorSamplesMode.SKIP,
        ds.config.ErrorSamplesMode.REPLACE,
    ][seed % 3]
    plan = Grower(seed, bad_rows=mode.name != "RETURN").plan()
    wanted = expected(plan, mode.name)[:2]
    if "failed" in expected(plan, mode.name):
        plan, wanted = (plan := Grower(seed).plan()), expected(plan)[:2]
    ds.config.set_error_samples_mode(mode)
    ds.config.set_num_parallel_workers(1)
    tried = check_resume(lambda: Builder(ds).build(plan), lookahead=3)
    assert tried == sum(len(rows) + 1 for rows in wanted)


@seeds(12)
def test_draws_resume_with_any_number_of_workers(seed):
    plan = serial.Op("take", drawing_plan(seed), count=4)
    if "failed" in delivered(drawing(plan, 1)):  # the draws have made rows that cannot be stacked
        plan = serial.Op("take", drawing_plan(seed + 1000), count=4)
    if seed % 2:
        ds.config.set_seed(5489)
    workers = itertools.cycle([2, 1, 3])
    assert check_resume(lambda: drawing(plan, next(workers)), lookahead=4) >= 2
