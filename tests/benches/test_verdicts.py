"""The rule that decides whether the benchmark missed a target, on made-up times."""

import pytest

from benches.measure import Measurement, Timing, spread_of
from benches.report import tally, terminal
from benches.results import Result
from benches.row import BOXWOOD, TENFOLD, TORCHVISION, Row, Target
from benches.verdicts import verdicts

TENFOLD_SPEED = Target(TORCHVISION, 10)
NO_SLOWER = Target(TORCHVISION, 1, at_most="time")


def timing(milliseconds, spread=0.0, rounds=16, peak_bytes=None):
    return Timing("ours", milliseconds / 1e3, rounds, peak_bytes, None, spread)


def judged(targets, ours, theirs, device="cpu", rival=TORCHVISION):
    by_threads = {2: Measurement({BOXWOOD: ours, rival: theirs}, 100)}
    return Row("made up", None, targets), Result("", "", by_threads, device)


def outcomes(*args):
    return [verdict.outcome for verdict in verdicts(*judged(*args))]


# Over 16 rounds, spreads of 6% and 8% are noises of 3% and 4%, which make 5% together.
@pytest.mark.parametrize(
    ("target", "ours", "theirs", "outcome"),
    [
        (TENFOLD_SPEED, 1, 10, "met"),
        (TENFOLD_SPEED, 1.049, 10, "within noise"),
        (TENFOLD_SPEED, 1.051, 10, "missed"),
        (NO_SLOWER, 1, 1, "met"),
        (NO_SLOWER, 1.049, 1, "within noise"),
        (NO_SLOWER, 1.051, 1, "missed"),
    ],
)
def test_a_miss_is_a_gap_wider_than_the_noise(target, ours, theirs, outcome):
    assert outcomes([target], timing(ours, 0.06), timing(theirs, 0.08)) == [outcome]


def test_more_rounds_excuse_less():
    assert outcomes([NO_SLOWER], timing(1.08, 0.1, rounds=4), timing(1)) == ["within noise"]
    assert outcomes([NO_SLOWER], timing(1.08, 0.1, rounds=25), timing(1)) == ["missed"]


def test_time_and_memory_without_a_target_are_figures_on_the_cpu_and_judged_on_a_gpu():
    small, large = timing(1, peak_bytes=2e6), timing(13, peak_bytes=20e6)
    assert outcomes([], small, large, "cpu", TENFOLD) == []
    assert "13.0x boxwood's time, peak 20 MB" in terminal(*judged([], small, large, "cpu", TENFOLD))
    assert outcomes([], small, large, "cuda", TENFOLD) == ["missed", "met", "missed"]


def test_memory_gets_no_allowance():
    ours, theirs = timing(1, 0.5, peak_bytes=101), timing(1, 0.5, peak_bytes=100)
    assert outcomes([Target(TORCHVISION, 1, at_most="memory")], ours, theirs) == ["missed"]


def test_spread_ignores_a_disturbed_round():
    assert spread_of([9, 9, 10, 11, 11]) == spread_of([9, 9, 10, 11, 500]) == pytest.approx(0.2)
    assert spread_of([10]) == 0


def test_tally_lists_only_misses_and_counts_noise_apart():
    text = tally([judged([TENFOLD_SPEED, NO_SLOWER], timing(1.02, 0.1), timing(1))])
    assert "0 met, 1 within noise, 1 missed" in text
    assert text.count("speed against") == 1
    assert "time against" not in text


def test_a_target_whose_subject_did_not_run_is_left_out():
    """Results that were stored before a contestant joined its row must still be drawn."""
    row = Row("row", None, [Target(BOXWOOD, 1, subject="newcomer", at_most="time")])
    result = Result("", "", {2: Measurement({BOXWOOD: Timing("ours", 1e-3, 1, None, None)}, 0)}, "cpu")
    assert list(verdicts(row, result)) == []
