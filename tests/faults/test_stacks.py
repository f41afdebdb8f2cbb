"""Reporting where a slow thread stands must not hang the trainer."""

from tests.processes import run_script


def test_a_stack_is_taken_whenever_a_collection_is_due(tmp_path):
    script = """
        import faulthandler, gc, threading
        from loader._execution.stacks import stack_of
        faulthandler.dump_traceback_later(30, exit=True)
        for threshold in range(1, 30):
            gc.collect()
            gc.set_threshold(threshold)
            garbage = [threading.local()]
            garbage.append(garbage)
            del garbage
            assert "script.py" in stack_of(threading.get_ident())
        print(gc.isenabled())
    """
    assert run_script(tmp_path, script) == "True"
