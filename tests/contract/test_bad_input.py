"""Bad input is an `InputError` that names the argument."""

import pytest
import torch

from boxwood import InputError
from tests.contract.case import float_names, map_tensors, moved, tensors
from tests.contract.cases import CASES, every_case, for_case
from tests.support.stand_in import also_on_stand_in

SPOILERS = {
    "complex": lambda tensor: tensor.to(torch.complex64),
    "quantized": lambda tensor: torch.quantize_per_tensor(tensor, 1.0, 0, torch.quint8),
    "float8": lambda tensor: tensor.to(torch.float8_e5m2),
    "extra axis": lambda tensor: torch.stack([tensor, tensor], -1),
    "not a tensor": lambda tensor: "text",
}

BAD_VALUES = [
    for_case(case, name, value, id=f"{case}-{name}-{index}")
    for case in CASES
    for name, values in case.bad.items()
    for index, value in enumerate(values)
]


@also_on_stand_in
@pytest.mark.parametrize(("case", "name", "value"), BAD_VALUES)
def test_bad_value(case, name, value, arguments, device):
    with pytest.raises(InputError, match=name):
        case.function(**arguments | {name: moved(value, device)})


@pytest.mark.parametrize(("case", "name", "value"), BAD_VALUES)
def test_bad_value_in_numpy(case, name, value):
    with pytest.raises(InputError, match=name):
        case.through_numpy(case.typical(0) | {name: value})


@also_on_stand_in
@pytest.mark.parametrize(
    ("case", "kind"),
    [for_case(case, kind) for case in CASES for kind in SPOILERS if not (case.takes_any_axes and kind == "extra axis")],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:.*quantize")
def test_bad_tensor(case, arguments, kind):
    for name in float_names(arguments):
        spoiled = map_tensors(SPOILERS[kind], arguments[name])
        with pytest.raises(InputError, match=name):
            case.function(**arguments | {name: spoiled})


@every_case
@pytest.mark.parametrize("dtype", ["complex64", "U8", "datetime64[s]"])
def test_bad_array(case, dtype):
    arguments = map_tensors(torch.Tensor.numpy, case.typical(0))
    for name in float_names(case.typical(0)):
        spoiled = map_tensors(lambda tensor: tensor.long().numpy().astype(dtype), case.typical(0)[name])
        with pytest.raises(InputError, match=name):
            case.numpy_function(**arguments | {name: spoiled})


@pytest.mark.parametrize("case", [case for case in CASES if len(tensors(case.typical(0))) > 1], ids=str)
def test_meta_tensor_among_real_ones(case):
    arguments = case.typical(0)
    for odd in tensors(arguments):
        with pytest.raises(InputError, match="meta"):
            case.function(
                **map_tensors(lambda tensor, odd=odd: tensor.to("meta") if tensor is odd else tensor, arguments)
            )
