"""Has `torch.onnx.export` find our translations by itself, in a program whose only kernels are ours."""

import functools
import importlib.util
import inspect
from typing import Any

import torch

from boxwood._integrations.replacing.redirect import Redirect


@functools.cache
def offer_translations() -> None:
    """For the life of the process, as a supplied module is. The caller's own translations come first."""

    def attempt(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
        if not (kwargs.get("dynamo") and importlib.util.find_spec("onnxscript")):
            return ()
        from boxwood._integrations import onnx

        ours = {operator: form for operator, form in onnx.translations().items() if operator.namespace == "boxwood"}
        kwargs["custom_translation_table"] = ours | (kwargs["custom_translation_table"] or {})
        return (redirect.original(*args, **kwargs),)

    export = inspect.unwrap(torch.onnx.export)
    if inspect.isfunction(export) and "custom_translation_table" in inspect.signature(export).parameters:
        redirect = Redirect(export, attempt)
        redirect.switch(True)
