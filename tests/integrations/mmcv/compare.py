"""Compares our functions with those of a compiled mmcv, which must be the one installed: see `make compare-mmcv`.

With `--record`, it instead stores that mmcv's results, with which `make test` compares ours.
"""

import contextlib
import sys
import warnings
from pathlib import Path
from types import ModuleType

import numpy as np
import torch

import boxwood
from boxwood._integrations.mmcv import extension
from tests.integrations.mmcv import models
from tests.integrations.mmcv.calls import CALLS, Draw, assert_agree, error

RECORD = Path(__file__).with_name("compiled.npz")
SEEDS = 50


OURS = ModuleType("mmcv._ext")
extension.fill(OURS)


@contextlib.contextmanager
def using(module):
    """The patch leaves a compiled extension alone, so this exchanges it in each module that holds it."""
    holders = [
        each for name, each in sys.modules.items() if name.startswith("mmcv.ops.") and "ext_module" in vars(each)
    ]
    try:
        for holder in holders:
            holder.ext_module = module
        yield
    finally:
        for holder in holders:
            holder.ext_module = sys.modules["mmcv._ext"]


class Untied:
    """An extension whose NMS gets ranks for scores.

    Random weights give equal scores, which mmcv takes in no fixed order. A detector would then get other proposals.
    """

    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        return getattr(self._module, name)

    def nms(self, boxes, scores, **settings):
        return self._module.nms(boxes, scores.argsort(stable=True).argsort().float(), **settings)


class Both:
    """The compiled extension, with each call repeated by ours on a copy of the same arguments."""

    def __init__(self):
        self.errors = []

    def __getattr__(self, name):
        def call(*args, **settings):
            copies = [each.clone() if torch.is_tensor(each) else each for each in args]
            ours = getattr(OURS, name)(*copies, **settings)
            theirs = getattr(sys.modules["mmcv._ext"], name)(*args, **settings)
            if isinstance(theirs, list):
                assert ours == theirs, name
            for left, right in zip([ours, *copies], [theirs, *args], strict=True):
                if torch.is_tensor(left) and left.numel():
                    assert_agree([left], [right])
                    self.errors.append(error(left, right))
            return theirs

        return call


def record(ops):
    results = {f"{name}#{nth}": each for name, call in CALLS.items() for nth, each in enumerate(call(ops, Draw(0)))}
    np.savez_compressed(RECORD, **{name: tensor.numpy() for name, tensor in results.items()})


def compare_functions(ops):
    for name, call in CALLS.items():
        theirs = [tensor for seed in range(SEEDS) for tensor in call(ops, Draw(seed))]
        with using(OURS), boxwood.patch_mmcv():
            ours = [tensor for seed in range(SEEDS) for tensor in call(ops, Draw(seed))]
        assert_agree(ours, theirs)
        print(f"{name}: within {max(map(error, ours, theirs)):.0e}")


def compare_models(words):
    for package, name in models.chosen(words):
        if name.startswith(("rotated_fcos", "rotated_rtmdet")):
            continue  # They train with `diff_iou_rotated_2d`, which a compiled mmcv has only for CUDA.
        model = models.build(models.config(package, name))
        with using(Untied(both := Both())):
            theirs = models.train(model, package)
        with using(Untied(OURS)), boxwood.patch_mmcv():
            ours = models.train(model, package)
        loss, gradients = map(error, ours, theirs)
        calls = f"each call within {max(both.errors):.0e}" if both.errors else "no call of the extension"
        print(f"{name}: loss within {loss:.0e}, gradients within {gradients:.0e}, {calls}")
        # `Both` is the strict test. In a whole model, one rounding can change which proposals are sampled.
        assert loss <= 1e-3
        assert gradients <= 1e-2


if __name__ == "__main__":
    import mmcv.ops

    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["--record"]:
        record(mmcv.ops)
    else:
        compare_functions(mmcv.ops)
        mmcv.__version__ = "2.1.0"  # mmdet refuses 2.2.0, by its number alone.
        compare_models(sys.argv[1:])
