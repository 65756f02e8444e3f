"""The operators in standard ONNX, for `torch.onnx.export`.

A translation is a function in this package that is named like its operator. It takes the arguments of the schema, with
graph values in place of tensors, and records nodes. For an operator with none, the exporter raises.
"""

import inspect
import pkgutil
from collections.abc import Callable
from importlib import import_module
from typing import Any, NoReturn

from boxwood._errors import requiring

with requiring(
    "onnxscript",
    "boxwood.onnx_translations() needs onnxscript: install boxwood with its extra, as in `pip install '.[onnx]'` "
    "in a clone, or run `pip install onnxscript`.",
):
    import onnxscript  # noqa: F401

import boxwood.ops  # noqa: F401 (registers the operators)

# isort: split
import torch

from boxwood._integrations.onnx import torchvision
from boxwood._torch.operator import OPERATORS


def _find_translations() -> dict[str, Callable[..., Any]]:
    modules = [import_module(f"{__name__}.{entry.name}") for entry in pkgutil.iter_modules(__path__)]
    return {
        name: function
        for module in modules
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if name in OPERATORS and function.__module__ == module.__name__
    }


TRANSLATIONS = _find_translations()


def translations() -> dict[Any, Callable[..., Any]]:
    ours, theirs = torch.ops.boxwood, torch.ops.torchvision
    table = {getattr(ours, name).default: TRANSLATIONS.get(name) or _refusal(name) for name in ours}
    # A model that uses torchvision has imported it. Others should not pay for that, or fail on a broken one.
    return table | {
        getattr(theirs, name).default: translation
        for name, translation in torchvision.TRANSLATIONS.items()
        if hasattr(theirs, name)
    }


def _refusal(name: str) -> Callable[..., NoReturn]:
    def refuse(*_arguments: Any) -> NoReturn:
        raise NotImplementedError(f"boxwood's {name} has no standard ONNX form: keep it out of the exported model")

    return refuse
