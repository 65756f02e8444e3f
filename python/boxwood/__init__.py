"""Fast, safe operators for object detectors.

`boxwood.ops` has them for torch and `boxwood.numpy` for NumPy. Importing `boxwood` itself imports neither library.
"""

from collections.abc import Callable
from typing import Any

from boxwood._errors import InputError
from boxwood._integrations.patch import Patch
from boxwood._native import VERSION as __version__
from boxwood._native import simd_level

__all__ = [
    "InputError",
    "Patch",
    "__version__",
    "decompositions",
    "onnx_translations",
    "patch_mmcv",
    "patch_torchvision",
    "patch_transformers",
    "patch_ultralytics",
    "simd_level",
]


def patch_torchvision(*, cuda: bool = False) -> Patch:
    """Sends torchvision's operators to boxwood's kernels, in the whole process, for models already built too.

    CUDA tensors stay with torchvision unless `cuda` is true. Every call returns the same handle. If torchvision cannot
    be imported because its extension does not load, it can be after this call.
    """
    from boxwood._integrations import torchvision

    return torchvision.patch(cuda)


def patch_transformers(model: Any) -> Patch:
    """Sends the deformable attention of one Hugging Face model, a `torch.nn.Module`, to boxwood's operator.

    Other models are not affected. Every call on a model returns the same handle, which lists the layers that were
    switched and those that keep their own code. A model with no deformable attention is an `InputError`.
    """
    from boxwood._integrations import transformers

    return transformers.patch(model)


def patch_ultralytics(*, cuda: bool = False) -> Patch:
    """Sends Ultralytics' NMS, masks and IoU matrices to boxwood, in the whole process, for models already built too.

    CUDA tensors stay with Ultralytics unless `cuda` is true. Every call returns the same handle, which lists the
    functions that were replaced and those that keep their own code.
    """
    from boxwood._integrations import ultralytics

    return ultralytics.patch(cuda)


def patch_mmcv() -> Patch:
    """Supplies `mmcv._ext`, `MultiScaleDeformableAttention` and `groundingdino._C` where no compiled one is installed.

    It also speeds up the deformable attention of mmcv and Grounding DINO on a CPU. Call it before they are imported. It
    imports nothing itself, and none of them need be installed. Every call returns the same handle, which lists what is
    supplied and what keeps its own code.
    """
    from boxwood._integrations import mmcv

    return mmcv.patch()


def decompositions() -> dict[Any, Callable[..., Any]]:
    """The table with which `ExportedProgram.run_decompositions` turns operators into plain ATen, where they can be."""
    import boxwood.ops  # noqa: F401 (registers the operators)

    # isort: split
    import torch

    from boxwood._torch.operator import OPERATORS

    return {
        getattr(torch.ops.boxwood, name).default: operator.with_defaults(operator.decomposition)
        for name, operator in OPERATORS.items()
        if operator.decomposition is not None
    }


def onnx_translations() -> dict[Any, Callable[..., Any]]:
    """The `custom_translation_table` with which `torch.onnx.export` writes the operators as standard ONNX."""
    from boxwood._integrations import onnx

    return onnx.translations()
