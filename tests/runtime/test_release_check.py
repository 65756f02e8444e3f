"""`make check-release` is slow and rarely run, so what can go stale in it is checked here."""

import pytest

from scripts.check_release import LEFT_OUT, ROOT


@pytest.mark.parametrize("entry", LEFT_OUT)
def test_what_is_left_out_exists(entry):
    without_parameters = entry.partition("[")[0]
    path, _, start_of_name = without_parameters.partition("::")
    assert (ROOT / "tests" / path).exists()
    assert not start_of_name or f"def {start_of_name}" in (ROOT / "tests" / path).read_text("utf-8")
