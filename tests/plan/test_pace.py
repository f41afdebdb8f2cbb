"""How many rows go into each task before a barrier."""

from loader._operators.barrier.chunks import Pace


def settled_pace():
    """One that has seen rows of 0.1 ms, of which 400 fill a task."""
    pace = Pace(workers=2)
    for _ in range(20):
        pace.note(400, 0.04, 4000)
    return pace


def test_a_pass_starts_and_ends_with_short_tasks():
    pace = settled_pace()
    sizes = [pace.rows_for_a_task(10_000 - asked, asked) for asked in (0, 200, 5000, 9200, 9900)]
    assert sizes == [100, 200, 400, 200, 100]


def test_a_stall_only_halves_the_next_task():
    pace = settled_pace()
    pace.note(400, 30.0, 4000)
    assert pace.rows_for_a_task(None, 5000) == 200


def test_large_rows_shrink_the_next_task_at_once():
    pace = settled_pace()
    pace.note(400, 0.04, 400 << 20)
    assert pace.rows_for_a_task(None, 5000) == 4
