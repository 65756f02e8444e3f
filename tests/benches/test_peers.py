"""How the benchmark treats other libraries."""

from contextlib import contextmanager

from benches.clock import without_and_with
from tests.support.processes import python


def test_no_row_can_import_ultralytics_before_it_is_told_to_stay_offline():
    script = "import benches, os; print(os.environ['YOLO_OFFLINE'], os.environ['YOLO_AUTOINSTALL'])"
    assert python("-c", script, YOLO_OFFLINE="", YOLO_AUTOINSTALL="").stdout.split() == ["1", "false"]


def test_patched_and_unpatched_runs_take_turns_to_go_first():
    order, state = iter(range(6)), []

    @contextmanager
    def patch():
        state.append("patched")
        yield
        state.pop()

    plain, patched = without_and_with(patch, lambda: (next(order), *state), 3)
    assert plain == [(0,), (3,), (4,)]
    assert patched == [(1, "patched"), (2, "patched"), (5, "patched")]
