"""Stands in for torchvision's compiled extension when that does not load.

torchvision's import then fails, for want of the operators that the extension defines. Defining one twice aborts the
process, so ours are defined only after torchvision has tried to load its own, and only where there is none.
"""

import ctypes
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import ModuleType

import torch

from boxwood._integrations import torchvision
from boxwood._integrations.importing import Execute, around_import
from boxwood._integrations.patch import LOCK
from boxwood._integrations.torchvision.schemas import SCHEMAS

_MODULE = "torchvision.extension"
_ADVICE = "To mend it, reinstall torch and torchvision together, from one package index."

_library = torch.library.Library("torchvision", "FRAGMENT")
_without_kernel: list[str] = []
_faults: list[str] = []
"""What is wrong with the extension, once that is known."""


@contextmanager
def mended() -> Iterator[None]:
    """Inside, `import torchvision` succeeds whatever the state of its extension."""
    _forget_failed_import()
    undo = around_import(lambda name: name == _MODULE, _load)
    try:
        yield
    finally:
        undo()
    if _MODULE in sys.modules:
        # Some versions can be imported without their extension, and so before this block.
        _define_if_missing(sys.modules[_MODULE])
    _add_kernels()


def state() -> str:
    """For a report, once torchvision is imported."""
    from boxwood._torch import private

    if _faults:
        return f"{_faults[0]}. {_ADVICE} Until then, `boxwood run` or boxwood.patch_torchvision() makes it work."
    if private.has_kernel("torchvision::nms", "CUDA"):
        return "its extension loads, with kernels for the CPU and CUDA"
    cure = ", though torch has CUDA. `boxwood run --cuda` supplies the others" if torch.version.cuda else ""
    return f"its extension loads, with kernels for the CPU only{cure}"


def _forget_failed_import() -> None:
    """It leaves modules behind that have skipped their registrations, and that would not run again."""
    if "torchvision" not in sys.modules and _MODULE in sys.modules and not sys.modules[_MODULE]._has_ops():
        for name in [name for name in sys.modules.copy() if name.startswith("torchvision.")]:
            del sys.modules[name]


def _load(execute: Execute, module: ModuleType) -> None:
    try:
        execute(module)
    except RuntimeError as error:
        # The module's last line compares the versions of CUDA.
        if "CUDA" not in str(error) or not hasattr(module, "_check_cuda_version"):
            raise
        _tell(
            f"its extension was built for another major version of CUDA than torch's {torch.version.cuda}",
            "Its CPU operators work. Pass cuda=True or --cuda to use boxwood's kernels for CUDA tensors.",
        )
    _define_if_missing(module)
    if _faults:
        vars(module)["_check_cuda_version"] = lambda: -1  # The rest of the import asks again. This means no CUDA.


def _has_ops() -> bool:
    return True


def _define_if_missing(module: ModuleType) -> None:
    with LOCK:
        if module._has_ops():
            return
        reason = _reason(Path(str(module.__file__)).parent)
        for name, schema in SCHEMAS.items():
            if not hasattr(torch.ops.torchvision, name):
                _library.define(name + schema)
                _without_kernel.append(name)
        # Other modules import this function by name.
        module._has_ops.__code__ = _has_ops.__code__
    _tell(
        f"its extension does not load with torch {torch.__version__} ({reason})",
        "boxwood supplies NMS, the RoI operators and deformable convolution in its place. "
        "CUDA tensors go through the CPU unless you pass cuda=True or --cuda. "
        "Quantized operators and torchvision.io's decoders may still fail.",
    )


def _reason(package: Path) -> str:
    """torchvision keeps the loader's error to itself, so the loader is asked again."""
    for path in package.glob("_C*"):
        if path.suffix in (".so", ".pyd"):
            try:
                ctypes.CDLL(str(path))
            except OSError as error:
                return str(error)
            return f"{path.name} is not the file that it looks for"
    return "the file is missing"


def _tell(fault: str, effect: str) -> None:
    if not _faults:
        _faults.append(fault)
        warnings.warn(f"torchvision is broken: {fault}. {effect} {_ADVICE}", RuntimeWarning, stacklevel=1)


def _add_kernels() -> None:
    """They stay when the patch is undone, as there are no others."""
    if not _without_kernel:
        return
    from boxwood._integrations.torchvision.kernels import KERNELS
    from boxwood._torch import private

    with LOCK:
        while _without_kernel:
            if (name := _without_kernel.pop()) in KERNELS:
                _library.impl(name, partial(_supply, KERNELS[name]), "CompositeExplicitAutograd")
            # Older versions keep their derivatives in the extension too. Our operators record their own.
            if f"_{name}_backward" in KERNELS and not private.has_kernel(f"torchvision::{name}", "Autograd"):
                _library.impl(name, partial(_supply, KERNELS[name]), "Autograd")


def _supply(kernel: Callable[..., object], first: torch.Tensor, *rest: object) -> object:
    """Tensors on a card go through the CPU, unless a patch was asked to cover them."""
    from boxwood._torch import devices

    if devices.is_on_card(first) and "cuda" not in torchvision.library().devices:
        return devices.through_cpu(kernel, first, *rest)
    return kernel(first, *rest)
