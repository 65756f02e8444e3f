"""Fast, safe operators for object detectors.

`boxwood.ops` has them for torch and `boxwood.numpy` for NumPy. Importing `boxwood` itself imports neither library.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from boxwood._errors import InputError
from boxwood._integrations.patch import Patch
from boxwood._native import VERSION as __version__
from boxwood._native import simd_level

if TYPE_CHECKING:
    from boxwood._rle import RleMasks

__all__ = [
    "InputError",
    "Patch",
    "RleMasks",
    "__version__",
    "decompositions",
    "onnx_translations",
    "patch_all",
    "patch_mmcv",
    "patch_torchvision",
    "patch_transformers",
    "patch_ultralytics",
    "simd_level",
]


def __getattr__(name: str) -> Any:
    if name != "RleMasks":
        raise AttributeError(f"module 'boxwood' has no attribute {name!r}")
    from boxwood._rle import RleMasks  # It imports NumPy.

    return RleMasks


def patch_all(*, cuda: bool = False) -> Patch:
    """Does in this process what `boxwood run` does: patches each library that boxwood knows, now or as it is imported.

    It imports none of them, and none need be installed. CUDA tensors stay with the libraries unless `cuda` is true.
    Every call returns the same handle, which lists what is patched and counts the calls.
    """
    from boxwood._integrations import everything

    return everything.patch(cuda)


def patch_torchvision(*, cuda: bool = False) -> Patch:
    """Sends torchvision's operators to boxwood's kernels, in the whole process, for models already built too.

    CUDA tensors stay with torchvision unless `cuda` is true. Every call returns the same handle. If torchvision cannot
    be imported because its extension does not load, it can be after this call.
    """
    from boxwood._integrations import torchvision

    return torchvision.library().patch(cuda)


def patch_transformers(model: Any = None, *, cuda: bool = False) -> Patch:
    """Sends Hugging Face models' deformable attention, masks and losses to boxwood, or only `model`'s attention.

    CUDA tensors stay with transformers unless `cuda` is true. Every call on a model, a `torch.nn.Module`, returns the
    same handle, which lists its layers. A model with no deformable attention is an `InputError`.
    """
    from boxwood._integrations import transformers

    if model is None:
        return transformers.library().patch(cuda)
    from boxwood._integrations.transformers import models

    return models.patch(model, cuda)


def patch_ultralytics(*, cuda: bool = False) -> Patch:
    """Sends Ultralytics' NMS, masks, IoU, attention and assigners to boxwood, for models already built too.

    CUDA tensors stay with Ultralytics unless `cuda` is true. Every call returns the same handle, which lists the
    functions that were replaced and those that keep their own code.
    """
    from boxwood._integrations import ultralytics

    return ultralytics.library().patch(cuda)


def patch_mmcv(*, cuda: bool = False) -> Patch:
    """Supplies `mmcv._ext`, `MultiScaleDeformableAttention`, `groundingdino._C` and `DCNv3` where none is compiled.

    It also speeds up the deformable attention that mmcv and Grounding DINO write in plain torch, for CUDA tensors only
    if `cuda` is true. Call it before they are imported. It imports nothing itself, and none of them need be installed.
    Every call returns the same handle, which lists what is supplied and what keeps its own code.
    """
    from boxwood._integrations import mmcv

    return mmcv.library().patch(cuda)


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
