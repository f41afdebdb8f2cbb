"""Runs the fuzzer's checks on seeded mutations, with no fuzzer installed."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS

EDITS = st.lists(st.tuples(st.integers(0, 4095), st.integers(0, 2), st.binary(max_size=2)), max_size=3)


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_gives_rows_or_a_data_error(tmp_path, name):
    check, seeds = TARGETS[name]

    @settings(max_examples=100)
    @given(st.sampled_from(seeds()), EDITS)
    def run(data, edits):
        for position, removed, added in edits:
            position %= len(data) + 1
            data = data[:position] + added + data[position + removed :]
        check(data, tmp_path)

    run()
