"""Random ways to spoil an argument, for the fuzzer."""

import math
import random

import torch

from tests.contract.case import map_tensors, tensors
from tests.support.accuracy import FLOATS
from tests.support.layouts import TENSOR_LAYOUTS, wild_unit_strides

EXTREMES = [math.nan, math.inf, 0, 0.5, 1, 5e-324, 1e-42, 1e-7, 65_536, 2**24 + 1, 2**31, 2**32, 2**63, 3.4e38, 1.7e308]
DTYPES = [*FLOATS * 3, torch.uint8, torch.int8, torch.int32, torch.int64, torch.bool, torch.complex64]
# Results that are merely large would only take long, so sizes are small or impossible.
SETTINGS = [None, "x", True, [], [3], (2, 5), (0, 1), [1, 2, 3], -1, 2, 17, 2**31, 2**62, 2**70, (2**31 - 1,) * 2]
INTEGERS = [-(2**63), -1, 0, 1, 2, 3, 17, 2**31, 2**62, 2**63 - 1]


def extreme():
    return random.choice(EXTREMES) * random.choice([1, 1, -1])


def with_extremes(tensor):
    values = torch.tensor([extreme() for _ in range(8)], dtype=torch.float64)[torch.randint(8, tensor.shape)]
    return torch.where(torch.rand(tensor.shape) < random.choice([0.01, 0.2, 1]), values.to(tensor.dtype), tensor)


def scaled(tensor):
    return (tensor * float(extreme())).to(tensor.dtype)


def reshaped(tensor):
    if not tensor.ndim:
        return tensor
    axis = random.randrange(tensor.ndim)
    shorter = tensor.narrow(axis, 0, random.randint(0, tensor.shape[axis]))
    return random.choice([shorter, tensor.unsqueeze(axis), tensor.transpose(0, axis), tensor.flatten(), tensor.sum()])


def broadcast(tensor):
    return tensor[:1].expand_as(tensor) if tensor.ndim else tensor


def retyped(tensor):
    return tensor.to(random.choice(DTYPES))


def laid_out(tensor):
    layouts = [*TENSOR_LAYOUTS, wild_unit_strides] if tensor.dtype != torch.bool else [torch.clone]
    return random.choice(layouts)(tensor.resolve_neg().contiguous())


TENSOR_SPOILERS = [*[with_extremes] * 4, scaled, reshaped, broadcast, retyped, laid_out]


def spoiled(value):
    if not tensors(value):
        return random.choice([random.choice(SETTINGS), extreme(), random.random()])
    if random.random() < 0.03:
        return random.choice([*SETTINGS, [value], [value, None]])
    return map_tensors(random.choice(TENSOR_SPOILERS), value)


def spoiled_within_its_type(value, kind):
    """A value that the dispatcher passes on, for an argument of this type in a schema."""
    if isinstance(kind, torch.OptionalType):
        return None if random.random() < 0.2 else spoiled_within_its_type(value, kind.getElementType())
    if isinstance(kind, torch.ListType):
        items = list(value or [None])
        nth = random.randrange(len(items))
        items[nth] = spoiled_within_its_type(items[nth], kind.getElementType())
        return random.choice([items, items, items, items[:-1], items + items[-1:]])
    if isinstance(kind, torch.TensorType):
        return random.choice(TENSOR_SPOILERS)(torch.ones(3) if value is None else value)
    values = {"bool": [False, True], "int": INTEGERS, "str": ["", "x", "iou", "ios", "probiou", "xywh", "border"]}
    return float(extreme()) if str(kind) == "float" else random.choice(values[str(kind)])
