"""States that earlier releases stored open, and each remaining row comes once."""

import json
import logging
import lzma
import tarfile
import zlib

import pytest

import loader as ds
from tests.stored_states.recipes import FOLDER, build, digest, run

CASES = json.loads(lzma.decompress((FOLDER / "version_2.json.xz").read_bytes()))


def steps_of(recipe):
    return {step for steps in (*recipe["branches"], recipe["steps"]) for step in steps}


def keeps_its_order(recipe):
    """A shuffled corpus goes on in another order, and so do the rows that old ranks had in hand."""
    is_indexed = steps_of(recipe) <= {"items", "shuffle", "padded shard", "repeat", "batch"}
    shuffles_a_corpus = any(kind != "items" and "shuffle" in steps for kind, *steps in recipe["branches"])
    return is_indexed or (not shuffles_a_corpus and len(recipe["ranks"]) == 1)


def can_change_ranks(recipe):
    is_sharded = all("shard" in steps[1:3] and steps[1] != "map_batches" for steps in recipe["branches"])
    return is_sharded and "take" not in recipe["steps"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(FOLDER / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.ERROR, "loader")


@pytest.mark.parametrize("number", range(len(CASES)))
def test_each_rank_gives_the_rows_that_it_had_left(number, files):
    case = CASES[number]
    recipe, states = case["recipe"], case["states"]
    for rank, state in enumerate(states):
        dataset = build(recipe, files, len(states), rank)
        # The state in between has the old rows that are still owed.
        early, steps, between = run(dataset, state, min(2, case["steps"][rank]))
        late, later_steps, _ = run(dataset, between)
        assert state["version"] == 2 < between["version"]
        if keeps_its_order(recipe):
            assert digest(early + late) == case["in order"][rank], recipe
        if "take" in recipe["steps"]:
            assert steps + later_steps == case["steps"][rank], recipe
        else:
            assert digest(sorted(early + late)) == case["sorted"][rank], recipe


@pytest.mark.parametrize("number", [n for n, case in enumerate(CASES) if can_change_ranks(case["recipe"])])
def test_another_number_of_ranks_gives_each_remaining_row_once(number, files):
    case = CASES[number]
    count = len(case["states"]) % 3 + 1
    rests = (run(build(case["recipe"], files, count, rank), case["states"])[0] for rank in range(count))
    assert digest(sorted(token for rest in rests for token in rest)) == case["together"], case["recipe"]


def test_the_split_of_a_corpus_goes_on_with_its_own_members():
    stored = json.loads((FOLDER / "split_of_a_corpus.json").read_text())
    ds.config.set_seed(7)
    data = ds.from_shards(range(3), lambda shard: range(4000 * shard, 4000 * (shard + 1)))
    with pytest.raises(ValueError, match=r"shuffle\(10_000\).split\(sizes, randomize=False\)"):
        data.split([0.9, 0.1])[1].batch(100).iterator().load_state_dict(stored["state"])
    with (
        data.shuffle(10_000).split([0.9, 0.1], randomize=False)[1].batch(100).iterator(num_workers=0) as rest
    ):
        rest.load_state_dict(stored["state"])
        assert zlib.crc32(repr([n for batch in rest for n in batch.tolist()]).encode()) == stored["rest"]
