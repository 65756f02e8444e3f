"""What every supplied module gets besides its functions: their calls are counted, and they can be exported to ONNX."""

import functools
import warnings
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch

from boxwood._integrations import counts, exporter
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Function

_OLD_EXPORTER = (
    "With dynamo=False, boxwood does not translate {} to ONNX. As with a compiled extension, the export may fail, or "
    "give a file that needs MMDeploy's operators or an old opset. Pass dynamo=True to get standard operators."
)


def fill(library: str, module: ModuleType, functions: Mapping[str, Function]) -> None:
    members = {name: counted(library, f"{module.__name__}.{name}", function) for name, function in functions.items()}
    vars(module).update(members, __all__=list(functions))
    exporter.offer_translations()


def counted(library: str, name: str, function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (torch.compiler.is_dynamo_compiling() or trial.thread.is_on_trial):
            counts.add(library, name)
            if torch.jit.is_tracing() and torch.onnx.is_in_onnx_export():
                warnings.warn(_OLD_EXPORTER.format(name), stacklevel=2)
        return function(*args, **kwargs)

    return call
