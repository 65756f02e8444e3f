"""Calls of the registered operators, good and bad, made from the cases of the contract."""

from contextlib import suppress
from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from boxwood import InputError
from tests.contract.case import cast, map_tensors
from tests.support.layouts import TENSOR_LAYOUTS, wild_unit_strides
from tests.support.settings import reseed

DTYPES = [torch.float16, torch.bfloat16, torch.float64, torch.int32, torch.int64, torch.uint8, torch.bool]
TENSOR_CHANGES = [
    *TENSOR_LAYOUTS,
    wild_unit_strides,
    *(partial(torch.Tensor.to, dtype=dtype) for dtype in [*DTYPES, torch.complex64]),
    lambda tensor: torch.stack([tensor, tensor]),
    lambda tensor: tensor.flatten()[0],
    lambda tensor: tensor[:0],
    lambda tensor: tensor[:1].expand(tensor.shape),
]
# Other values for a setting, by its type in the schema.
SETTINGS = {
    "bool": [False, True],
    "int": [-1, 0, 3],
    "float": [-1.0, 0.25, float("nan")],
    "str": ["", "nonsense", "iou\0", "ios", "cxcywh", "border", "gaussian"],
    "List[int]": [[], [1, 2, 3], [0, 1], [-1, 2], [2**31, 1], [1, 1]],
    "List[float]": [[], [0.5], [0.0], [1.0] * 7],
    "List[Tensor]": [[]],
}


class Attempts(TorchDispatchMode):
    """Records the calls of our operators, whether or not they succeed."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator.namespace == "boxwood":
            # The dispatcher drops the last arguments if they have their defaults.
            defaults = [argument.default_value for argument in operator._schema.arguments[len(args) :]]
            self.calls.append((operator._opname, [*args, *defaults]))
        return operator(*args, **kwargs or {})


def drawn(case):
    """The arguments of the contract, typical ones first."""
    reseed(0)
    typical = case.typical(0)
    yield typical
    for dtype in DTYPES[:3]:
        yield cast(typical, dtype)
    for nth, key in enumerate(case.awkward):
        yield case.awkward_draw(key, nth % 4)
    for changes, _ in case.empty.values():
        yield typical | changes
    for name, values in case.bad.items():
        yield from (typical | {name: value} for value in values)


def changed(name, args):
    """The call with one argument changed, in ways of which the Python functions would refuse many themselves."""
    for nth, argument in enumerate(getattr(torch.ops.boxwood, name).default._schema.arguments):
        is_optional = isinstance(argument.type, torch.OptionalType)
        kind = str(argument.type.getElementType() if is_optional else argument.type)
        values = [None] * is_optional + SETTINGS.get(kind, [])
        if "Tensor" in kind and args[nth] is not None:
            values += [map_tensors(change, args[nth]) for change in TENSOR_CHANGES]
        yield from ((name, [*args[:nth], value, *args[nth + 1 :]]) for value in values)


def calls_of(case):
    """Each is the name of an operator and a list of its arguments."""
    draws = list(drawn(case))
    with Attempts() as attempts:
        for arguments in draws:
            with suppress(InputError):
                case.function(**arguments)
    calls = [*attempts.calls, *changed(*attempts.calls[0])]
    # Only autograd calls this form.
    return calls + [("roi_pool_with_argmax", args) for name, args in calls if name == "roi_pool"]
