"""What the contract asks of a GPU alone. The rest is the tests of `tests/contract` that are `also_on_stand_in`."""

import pytest

from tests.contract.case import has_images, map_tensors, tensors
from tests.contract.cases import each_entry, every_case
from tests.contract.oracle import Oracle, evaluate, laid_out
from tests.cuda import standin
from tests.support.accuracy import assert_identical
from tests.support.layouts import channels_last, wild_unit_strides

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]


@each_entry("awkward")
def test_awkward_input(case, key):
    """One seed for each family, with wild strides on axes of size 1. The seed also picks the dtype."""
    turn = list(case.awkward).index(key) + len(case.name)
    oracle = Oracle(case, map_tensors(wild_unit_strides, case.awkward_draw(key, turn % 4)))
    layouts = [lambda tensor: tensor, channels_last][: 2 if case.features and has_images(oracle.arguments) else 1]
    # Large maps are there for the CPU's bands and threads. They are slow here, so the layouts take turns.
    if sum(tensor.numel() for tensor in tensors(oracle.arguments)) > 50_000:
        layouts = [layouts[turn % len(layouts)]]
    for layout in layouts:
        oracle.check(laid_out(case.function, layout), layout.__name__, layout=layout)


@every_case
def test_same_bits_in_any_order_of_blocks_and_threads(case, host):
    host.is_deterministic = True
    oracle = Oracle(case, case.typical(1))
    expected = oracle.check()
    with standin.setting("is_reversed", True):
        assert_identical(evaluate(case.function, oracle.arguments, case.differentiable), expected)
