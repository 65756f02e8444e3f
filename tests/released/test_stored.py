import io

import pytest
import torch

from tests.released.record import FOLDER
from tests.support.modules import EXAMPLES


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.pt")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_stored_module_state_and_program_give_the_same_result(path):
    stored = torch.load(path, weights_only=False)
    fresh = EXAMPLES[type(stored["module"])][0]()
    fresh.load_state_dict(stored["state"])
    for module in (stored["module"], fresh, torch.export.load(io.BytesIO(stored["program"])).module()):
        torch.testing.assert_close(module(*stored["inputs"]), stored["output"])
