"""Random calls of every function, through torch and NumPy, and of every registered operator, backward ones included.

They have good arguments, with some of them spoiled. A call may give a result or refuse, but must not crash, panic,
hang or change its arguments. `make fuzz` runs this for long; `BOXWOOD_FUZZ_SEED` names the first seed.
"""

import faulthandler
import inspect
import itertools
import os
import random
import time
from functools import partial

import numpy as np
import pytest
import torch

import boxwood
import boxwood.numpy
from tests.contract.case import cast, map_tensors, tensors
from tests.contract.cases import CASES
from tests.contract.recording import registered_calls
from tests.contract.variants import choices, defaults
from tests.support.accuracy import FLOATS, assert_identical
from tests.support.layouts import ARRAY_LAYOUTS
from tests.support.on_host import CALLS
from tests.support.processes import PATIENCE
from tests.support.settings import SIMD_LEVELS, reseed, simd_level
from tests.support.spoiling import laid_out, spoiled, spoiled_within_its_type, with_extremes

pytestmark = pytest.mark.filterwarnings("ignore:Casting complex")

SEEDS_FOR_EACH_TARGET = 120


def through_torch(case, arguments):
    for name in case.differentiable:
        wants = random.random() < 0.7
        arguments[name] = map_tensors(
            lambda t, w=wants: t.detach().requires_grad_(w and t.is_floating_point()), arguments[name]
        )
    for output in tensors(case.function(**arguments)):
        if output.requires_grad:
            output.backward(laid_out(with_extremes(torch.ones_like(output))))


def array(tensor):
    values = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    return random.choice([np.asarray, np.ndarray.tolist, *ARRAY_LAYOUTS] if values.ndim else [np.asarray])(values)


def through_numpy(case, arguments):
    case.numpy_function(**map_tensors(array, arguments))


def spoil_some(arguments):
    """Returns the names of those that it spoiled."""
    keys = [key for key in arguments if key != "self"]
    chosen = random.choices(keys, k=random.choice([0, 1, 1, 2, 3, 4])) if keys else []
    for key in chosen:
        arguments[key] = spoiled(arguments[key])
    return chosen


def contents(arguments):
    dense = [t.resolve_neg().clone(memory_format=torch.contiguous_format) for t in tensors(arguments)]
    return [tensor.flatten() for tensor in dense]


def is_accepted(call, arguments, other_refusals=()):
    before = contents(arguments)
    try:
        with simd_level(random.choice(SIMD_LEVELS)):
            call()
    except (boxwood.InputError, MemoryError, *other_refusals):
        return False
    except (RuntimeError, ValueError) as error:
        # What torch and NumPy raise for a result that cannot be allocated.
        if not any(words in str(error) for words in ("can't allocate", "overflow", "array is too big")):
            raise
        return False
    finally:
        assert_identical(contents(arguments), before, "arguments")
    return True


def fuzz(targets, attempt):
    """Gives each seed to the next of `targets`. Each of the three tests has a third of a long run's time."""
    first, seconds = int(os.environ.get("BOXWOOD_FUZZ_SEED", 0)), float(os.environ.get("BOXWOOD_FUZZ_SECONDS", 0))
    end, accepted = time.monotonic() + seconds / 3, 0
    try:
        for count, seed in enumerate(itertools.count(first), 1):
            target = targets[seed % len(targets)]
            reseed(seed)
            faulthandler.dump_traceback_later(PATIENCE, exit=True, file=2)
            try:
                accepted += attempt(target)
            except BaseException as error:  # A panic is not an `Exception`.
                raise AssertionError(f"{target} fails at seed {seed}") from error
            if count >= SEEDS_FOR_EACH_TARGET * len(targets) and time.monotonic() > end:
                break
    finally:
        faulthandler.cancel_dump_traceback_later()
    print(f"{count} calls, {accepted} of them accepted")


def label(value):
    return "tensors" if tensors(value) else repr(value)


def test_functions():
    few = {case.name: choices(case) for case in CASES}
    for name in ("crop_boxes", "letterbox"):
        few[name]["channels_first"] = [None, False]  # Its default does not tell that it is a flag.
    were_spoiled, were_taken = set(), set()

    def attempt(name):
        (case,) = (case for case in CASES if case.name == name)
        draw = random.choice([lambda: case.typical(random.randrange(3)), random.choice(list(case.awkward.values()))])
        arguments = defaults(case) | cast(draw(), random.choice([*FLOATS, torch.float32]))
        arguments |= {key: random.choice(values) for key, values in few[name].items() if random.random() < 0.7}
        were_spoiled.update((name, key) for key in spoil_some(arguments))
        route = random.choice([through_torch, through_numpy])
        if accepted := is_accepted(partial(route, case, dict(arguments)), arguments):
            were_taken.update((name, key, label(value)) for key, value in arguments.items())
            were_taken.add((name, route))
        return accepted

    fuzz(list(few), attempt)

    # From the package itself, so that a function or a parameter that the contract's cases forget is missed here.
    # YOLO's detections have no torch form, and are left to the next test.
    names = set(boxwood.numpy.__all__) - {"yolo_detections", "YoloDetections"}
    signatures = {name: inspect.signature(getattr(boxwood.ops, name)).parameters for name in names}
    assert were_spoiled == {(name, key) for name in names for key in signatures[name]}
    assert not set(itertools.product(names, [through_torch, through_numpy])) - were_taken
    wanted = {(name, key, label(value)) for name in names for key, values in few[name].items() for value in values}
    assert not wanted - were_taken
    for name, key in were_spoiled:
        drawn = {taken[2] for taken in were_taken if taken[:2] == (name, key)}
        assert drawn - {label(signatures[name][key].default)}, f"{name} only ever ran with the default of {key}"


def test_runs_and_detections():
    for function, draw in CALLS.values():
        function(**draw())  # A draw that is refused as it stands would reach no kernel.
    were_spoiled = set()

    def attempt(name):
        function, draw = CALLS[name]
        arguments = cast(draw(), random.choice([*FLOATS, torch.float32]))
        were_spoiled.update((function, key) for key in spoil_some(arguments))
        given = random.choice([arguments, map_tensors(array, arguments)])
        # Indexing is NumPy's, and so are its errors.
        other_refusals = (IndexError, OverflowError, ValueError) if name == "__getitem__" else ()
        return is_accepted(partial(function, **given), arguments, other_refusals)

    fuzz(list(CALLS), attempt)

    assert {name for name in vars(boxwood.RleMasks) if not name.startswith("_")} <= set(CALLS)
    parameters = {(function, key) for function, _ in CALLS.values() for key in inspect.signature(function).parameters}
    assert were_spoiled == {(function, key) for function, key in parameters if key != "self"}


def test_registered_operators():
    """An exported program or TorchScript calls these with none of the public functions' checks before them."""
    typical = {name: args for case in CASES for name, args in registered_calls(case, case.typical(0)).items()}
    schemas = {name: getattr(torch.ops.boxwood, name).default._schema.arguments for name in torch.ops.boxwood}
    # Every argument of every schema takes its turn to be spoiled.
    targets = [(name, nth) for name, schema in schemas.items() for nth in range(len(schema))]
    were_taken = set()

    def attempt(target):
        name, nth = target
        args = [*typical[name], *(each.default_value for each in schemas[name][len(typical[name]) :])]
        for place in {nth, *random.choices(range(len(args)), k=random.choice([0, 0, 1, 2]))}:
            args[place] = spoiled_within_its_type(args[place], schemas[name][place].type)
        if accepted := is_accepted(partial(getattr(torch.ops.boxwood, name), *args), args):
            were_taken.add(name)
        return accepted

    fuzz(targets, attempt)
    assert were_taken == set(schemas)
