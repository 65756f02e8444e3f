"""What ends the sweep with an error, on made-up times."""

from contextlib import nullcontext

import pytest
import torch

from benches import sweep


@pytest.mark.parametrize(
    ("kind", "ours", "theirs", "is_listed", "fails"),
    [
        ("all_model_draws", 200e-6, 100e-6, True, True),
        ("all_model_draws", 110e-6, 100e-6, False, False),
        ("all_model_draws", 90e-6, 10e-6, False, False),
        ("all_draws", 200e-6, 100e-6, True, False),
    ],
)
def test_only_a_long_and_slower_input_of_a_model_fails(monkeypatch, capsys, kind, ours, theirs, is_listed, fails):
    for name in ("all_cliffs", "all_draws", "all_model_draws"):
        monkeypatch.setattr(sweep, name, dict)
    monkeypatch.setattr(sweep, kind, lambda: {"made up": lambda: (lambda: torch.zeros(1),) * 2})
    monkeypatch.setattr(sweep, "medians", lambda *_: [ours, theirs])
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setattr("sys.argv", ["sweep", "--shapes", "1"])
    with pytest.raises(SystemExit, match="faster on 1 inputs") if fails else nullcontext():
        sweep.main()
    assert ("SLOWER" in capsys.readouterr().out) == is_listed
