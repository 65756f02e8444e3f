"""Compares our functions with those of a compiled mmcv, which must be the one installed: see `make compare-mmcv`.

With `--record`, it instead stores that mmcv's results, with which `make test` compares ours.
"""

import contextlib
import sys
import warnings
from pathlib import Path
from types import ModuleType

import numpy as np

import boxwood
from boxwood._integrations.mmcv import extension
from tests.integrations.mmcv import models
from tests.integrations.mmcv.calls import CALLS, Draw, assert_agree, error

RECORD = Path(__file__).with_name("compiled.npz")
SEEDS = 50


@contextlib.contextmanager
def using_ours():
    """The patch leaves a compiled extension alone, so this takes it from each module that holds it."""
    compiled, ours = sys.modules["mmcv._ext"], ModuleType("mmcv._ext")
    extension.fill(ours)
    holders = [
        each for name, each in sys.modules.items() if name.startswith("mmcv.ops.") and "ext_module" in vars(each)
    ]
    try:
        for holder in holders:
            holder.ext_module = ours
        with boxwood.patch_mmcv():
            yield
    finally:
        for holder in holders:
            holder.ext_module = compiled


def record(ops):
    results = {f"{name}#{nth}": each for name, call in CALLS.items() for nth, each in enumerate(call(ops, Draw(0)))}
    np.savez_compressed(RECORD, **{name: tensor.numpy() for name, tensor in results.items()})


def compare_functions(ops):
    for name, call in CALLS.items():
        theirs = [tensor for seed in range(SEEDS) for tensor in call(ops, Draw(seed))]
        with using_ours():
            ours = [tensor for seed in range(SEEDS) for tensor in call(ops, Draw(seed))]
        assert_agree(ours, theirs)
        print(f"{name}: within {max(map(error, ours, theirs)):.0e}")


def compare_models(words):
    for package, name in models.chosen(words):
        model = models.build(models.config(package, name))
        theirs = models.train(model, package)
        with using_ours():
            ours = models.train(model, package)
        loss, gradients = map(error, ours, theirs)
        print(f"{name}: loss within {loss:.0e}, gradients within {gradients:.0e}")


if __name__ == "__main__":
    import mmcv.ops

    warnings.simplefilter("ignore")
    if sys.argv[1:] == ["--record"]:
        record(mmcv.ops)
    else:
        compare_functions(mmcv.ops)
        mmcv.__version__ = "2.1.0"  # mmdet refuses 2.2.0, by its number alone.
        compare_models(sys.argv[1:])
