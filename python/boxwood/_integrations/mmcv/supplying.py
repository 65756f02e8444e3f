"""What every supplied module gets besides its functions: their calls are counted, and they can be exported to ONNX."""

import functools
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import torch

from boxwood._integrations import counts, exporter, mmcv
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Function


def fill(module: ModuleType, functions: Mapping[str, Function]) -> None:
    counted = {name: _counted(f"{module.__name__}.{name}", function) for name, function in functions.items()}
    vars(module).update(counted, __all__=list(functions))
    exporter.offer_translations()


def _counted(name: str, function: Function) -> Function:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not (torch.compiler.is_dynamo_compiling() or trial.thread.is_on_trial):
            counts.add(mmcv.library().name, name)
        return function(*args, **kwargs)

    return call
