"""`boxwood.numpy` takes numbers in whatever people hold them in, and says what came when it cannot."""

import math
from decimal import Decimal

import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from torch.utils._pytree import tree_leaves

import boxwood.numpy
from boxwood import InputError
from tests.contract.case import cast, float_names, map_tensors, tensors
from tests.contract.cases import every_case
from tests.support.accuracy import assert_identical

BOXES, SCORES = [[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], [0.8, 0.9, 0.7]


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


def in_pandas(array, **options):
    kinds = {1: pd.Series, 2: pd.DataFrame}
    return kinds[array.ndim](array).convert_dtypes(**options) if array.ndim in kinds else array


HOLDERS = {
    "objects": lambda array: array.astype(object),
    "nullable": in_pandas,
    "arrow": lambda array: in_pandas(array, dtype_backend="pyarrow"),
    "only dlpack": OnlyDlpack,
    "nothing masked": lambda array: np.ma.array(array, mask=np.zeros(array.shape)),
}


@every_case
@pytest.mark.parametrize("holder", HOLDERS)
def test_holder_gives_what_a_plain_array_gives(case, holder):
    arguments = cast(case.typical(0), torch.float64)
    assert_identical(case.through_numpy(arguments, HOLDERS[holder]), case.through_numpy(arguments))


@every_case
def test_bfloat16_gives_what_it_gives_in_torch(case):
    def as_array(tensor):
        is_half = tensor.dtype == torch.bfloat16
        return tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16) if is_half else tensor.numpy()

    arguments = cast(case.typical(0), torch.bfloat16)
    results = tree_leaves(case.numpy_function(**map_tensors(as_array, arguments)))
    for actual, expected in zip(results, map(as_array, tensors(case.function(**arguments))), strict=True):
        assert actual.dtype == expected.dtype
        assert actual.tobytes() == expected.tobytes()


def test_a_list_of_tables_in_any_holder():
    features, table = np.arange(64.0).reshape(1, 1, 8, 8), np.array([[1.0, 1, 5, 6]])
    expected = boxwood.numpy.roi_align(features, [table], 2)
    for hold in [*HOLDERS.values(), lambda array: array.astype(ml_dtypes.bfloat16)]:
        np.testing.assert_allclose(boxwood.numpy.roi_align(features, [hold(table)], 2), expected)


def test_objects_of_any_numeric_type():
    scores = np.array([Decimal("0.8"), np.float32(0.9), 0], dtype=object)
    assert boxwood.numpy.nms(BOXES, scores, 0.5).tolist() == [1, 2]


@pytest.mark.parametrize(
    "frame", [pd.DataFrame(), pd.DataFrame(columns=["x1", "y1", "x2", "y2"])], ids=["bare", "named"]
)
def test_empty_frame(frame):
    assert boxwood.numpy.batched_nms(frame, pd.Series([]), pd.Series([], dtype=str), 0.5).tolist() == []
    assert boxwood.numpy.roi_align(np.zeros((1, 1, 4, 4)), [frame], 2).shape == (0, 1, 2, 2)


@pytest.mark.parametrize(
    "hold",
    [
        list,
        np.array,
        pd.Series,
        pd.Categorical,
        pa.array,
        lambda names: np.array(names, "S"),
        lambda n: np.array(n, "O"),
    ],
)
def test_class_names_as_labels(hold):
    for names, kept in [(["cat", "dog", "cat"], [1, 0, 2]), (["cat", "cat", "dog"], [1, 2])]:
        assert boxwood.numpy.batched_nms(BOXES, SCORES, hold(names), 0.5).tolist() == kept
        assert boxwood.numpy.soft_nms(BOXES, SCORES, 0.3, 0.5, 0.5, idxs=hold(names))[0].tolist() == kept
        turned = [[5, 5, 10, 10, 0], [6, 6, 10, 10, 0], [25, 25, 10, 10, 0]]
        assert boxwood.numpy.nms_rotated(turned, SCORES, 0.5, hold(names)).tolist() == kept


@every_case
@pytest.mark.parametrize("hold", [np.ma.array, list], ids=["whole", "in a list"])
def test_masked_entries_are_refused(case, hold):
    def last_masked(tensor):
        array = np.ma.array(tensor.numpy())
        array[(-1,) * array.ndim] = np.ma.masked
        return hold(array)

    arguments = case.typical(0)
    for name in case.tensor_arguments(0):
        spoiled = map_tensors(torch.Tensor.numpy, arguments) | {name: map_tensors(last_masked, arguments[name])}
        with pytest.raises(InputError, match=f"{name}.*masked"):
            case.numpy_function(**spoiled)


@pytest.mark.parametrize(
    ("scores", "what_came"),
    [
        ([0.8, np.ma.masked, 0.7], "masked"),
        (np.array([0.8, np.ma.masked, 0.7], dtype=object), "masked"),
        (["a", "b", "c"], "<U1"),
        ([0.8, None, 0.7], "None"),
        (np.array([0.8, "high", 0.7], dtype=object), "'high'"),
        (pd.Series([0.8, None, 0.7], dtype="Float64"), "<NA>"),
        (pd.Series([0.8, None, 0.7], dtype="float64[pyarrow]"), "<NA>"),
        (np.zeros(3, "datetime64[s]"), r"datetime64\[s\]"),
        (np.zeros(3, ml_dtypes.float8_e5m2), "float8_e5m2"),
        (torch.zeros(3, dtype=torch.bfloat16), "Tensor of torch.bfloat16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_says_what_came(scores, what_came):
    with pytest.raises(InputError, match=f"scores: expected .*{what_came}"):
        boxwood.numpy.nms(BOXES, scores, 0.5)


def test_a_plain_nan_is_no_missing_value():
    assert boxwood.numpy.nms(BOXES, pd.Series([math.nan, 0.9, 0.7]), 0.5).tolist() == [0, 2]


@every_case
def test_bool_is_called_bool(case):
    arguments = case.typical(0)
    for name in set(float_names(arguments)) & set(case.differentiable) - set(case.may_be_integer):
        spoiled = arguments | {name: map_tensors(torch.Tensor.bool, arguments[name])}
        for call in (case.through_numpy, lambda arguments: case.function(**arguments)):
            with pytest.raises(InputError, match=f"{name}.*bool"):
                call(spoiled)


@pytest.mark.parametrize(
    "scores", [pa.array([0.8, None, 0.7]), pa.array([8, None, 7]), pa.chunked_array([[0.8], [None, 0.7]])]
)
def test_nulls_of_arrow_are_refused(scores):
    with pytest.raises(InputError, match=r"scores: .* missing values"):
        boxwood.numpy.nms(BOXES, scores, 0.5)


@pytest.mark.parametrize(
    "names", [["cat", float("nan"), "dog"], pd.Series(["cat", None, "dog"])], ids=["list", "series"]
)
def test_a_missing_class_name_is_the_one_blamed(names):
    with pytest.raises(InputError, match=r"idxs: .* among them (nan|None)"):
        boxwood.numpy.batched_nms(BOXES, [0.8, 0.9, 0.7], names, 0.5)
