"""The contract suite's values, gradients, and empty and bad input, on the stand-in device."""

from tests.contract import conftest, test_autograd, test_bad_input, test_values
from tests.contract.case import map_tensors, moved
from tests.contract.cases import each_entry, every_case
from tests.contract.oracle import Oracle, evaluate
from tests.cuda import standin
from tests.cuda.adoption import adopt
from tests.support.accuracy import assert_identical
from tests.support.layouts import wild_unit_strides

adopt(globals(), conftest)
adopt(globals(), test_bad_input, without=["test_bad_value_in_numpy", "test_bad_array"])
adopt(
    globals(),
    test_values,
    without=[
        "test_strides_of_unit_axes_are_ignored",
        "test_reference_agrees_with_peer",
        "test_awkward_input",
        "test_same_bits_on_every_run_and_thread_count",
    ],
)
test_each_gradient_alone = test_autograd.test_each_gradient_alone


@each_entry("awkward")
def test_awkward_input(case, key, device, monkeypatch):
    """One seed for each family, with wild strides on axes of size 1. The seed also picks the dtype."""
    monkeypatch.setattr(test_values, "moved", lambda tree, _device: map_tensors(wild_unit_strides, tree))
    monkeypatch.setattr(test_values, "SIMD_LEVELS", test_values.SIMD_LEVELS[:1])
    test_values.test_awkward_input(case, key, (list(case.awkward).index(key) + len(case.name)) % 4, device)


@every_case
def test_same_bits_in_any_order_of_blocks_and_threads(case, host, device):
    host.is_deterministic = True
    oracle = Oracle(case, moved(case.typical(1), device))
    expected = oracle.check()
    with standin.setting("is_reversed", True):
        assert_identical(evaluate(case.function, oracle.arguments, case.differentiable), expected)
