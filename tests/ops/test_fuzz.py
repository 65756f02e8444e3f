"""Random calls of every operator, through torch and NumPy: the contract's arguments, with some of them spoiled.

A call may give a result or refuse, but must not crash, panic, hang or change its arguments. `make fuzz` runs this for
long; `BOXWOOD_FUZZ_SEED` names the first seed.
"""

import collections
import faulthandler
import itertools
import math
import os
import random
import time
import warnings

import numpy as np
import torch

import boxwood
from tests.contract.case import cast, map_tensors, tensors
from tests.contract.cases import CASES
from tests.support.accuracy import FLOATS, assert_identical
from tests.support.layouts import ARRAY_LAYOUTS, TENSOR_LAYOUTS, wild_unit_strides
from tests.support.processes import PATIENCE
from tests.support.settings import SIMD_LEVELS, reseed, simd_level

SEEDS_BY_DEFAULT = 1500
EXTREMES = [math.nan, math.inf, 0, 0.5, 1, 5e-324, 1e-42, 1e-7, 65_536, 2**24 + 1, 2**31, 2**32, 2**63, 3.4e38, 1.7e308]
DTYPES = [*FLOATS * 3, torch.uint8, torch.int8, torch.int32, torch.int64, torch.bool, torch.complex64]
# Results that are merely large would only take long, so sizes are small or impossible.
SETTINGS = [None, "x", True, [], [3], (2, 5), (0, 1), [1, 2, 3], -1, 2, 17, 2**31, 2**62, 2**70, (2**31 - 1,) * 2]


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


def spoiled(value):
    if not tensors(value):
        return random.choice([random.choice(SETTINGS), extreme(), random.random()])
    if random.random() < 0.03:
        return random.choice([*SETTINGS, [value], [value, None]])
    return map_tensors(random.choice([*[with_extremes] * 4, scaled, reshaped, broadcast, retyped, laid_out]), value)


def through_torch(case, arguments):
    for name in case.differentiable:
        wants = random.random() < 0.7
        arguments[name] = map_tensors(
            lambda t, w=wants: t.detach().requires_grad_(w and t.is_floating_point()), arguments[name]
        )
    for output in tensors(case.function(**arguments)):
        if output.requires_grad:
            output.backward(laid_out(with_extremes(torch.ones_like(output))))


def through_numpy(case, arguments):
    def array(tensor):
        values = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
        return random.choice([np.asarray, np.ndarray.tolist, *ARRAY_LAYOUTS] if values.ndim else [np.asarray])(values)

    case.numpy_function(**map_tensors(array, arguments))


def contents(arguments):
    dense = [t.resolve_neg().clone(memory_format=torch.contiguous_format) for t in tensors(arguments)]
    return [tensor.flatten() for tensor in dense]


def is_accepted(case, seed):
    reseed(seed)
    arguments = random.choice([lambda: case.typical(random.randrange(3)), random.choice(list(case.awkward.values()))])()
    arguments = cast(arguments, random.choice([*FLOATS, torch.float32]))
    for name in random.choices(list(arguments), k=random.randint(1, 4)):
        arguments[name] = spoiled(arguments[name])
    before = contents(arguments)
    try:
        with simd_level(random.choice(SIMD_LEVELS)):
            random.choice([through_torch, through_numpy])(case, dict(arguments))
    except (boxwood.InputError, MemoryError):
        return False
    except (RuntimeError, ValueError) as error:
        # What torch and NumPy raise for a result that cannot be allocated.
        if not any(words in str(error) for words in ("can't allocate", "overflow", "array is too big")):
            raise
        return False
    finally:
        assert_identical(contents(arguments), before, "arguments")
    return True


def test_no_call_crashes_panics_or_hangs():
    first, seconds = int(os.environ.get("BOXWOOD_FUZZ_SEED", 0)), os.environ.get("BOXWOOD_FUZZ_SECONDS")
    end, accepted = time.monotonic() + float(seconds or math.inf), collections.Counter()
    warnings.filterwarnings("ignore", "Casting complex")
    try:
        for seed in itertools.count(first) if seconds else range(first, first + SEEDS_BY_DEFAULT):
            case = CASES[seed % len(CASES)]
            faulthandler.dump_traceback_later(PATIENCE, exit=True, file=2)
            try:
                accepted[case.name] += is_accepted(case, seed)
            except BaseException as error:  # A panic is not an `Exception`.
                raise AssertionError(f"{case} fails at seed {seed}") from error
            if time.monotonic() > end:
                break
    finally:
        faulthandler.cancel_dump_traceback_later()
    print(f"{seed + 1 - first} calls, {accepted.total()} of them accepted")
    assert all(accepted[case.name] for case in CASES)
