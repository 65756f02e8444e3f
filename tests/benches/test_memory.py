"""The benchmark's reading of peak memory."""

from functools import partial

import numpy as np
import pytest
import torch

from benches.memory import peak_memory


@pytest.mark.parametrize("ones", [torch.ones, partial(np.ones, dtype=np.float32)], ids=["torch", "numpy"])
def test_a_result_counts_even_if_an_earlier_one_left_its_pages_behind(ones):
    for count in (7_000_000, 5_000_000, 5_000_000, 2_000_000, 2_000_000):
        assert peak_memory(partial(ones, count), "cpu") >= 4 * count
