"""The one decision whether a patch takes a tensor on some device, for replacements and for the router alike."""

from collections.abc import Collection

from torch import Tensor

from boxwood._torch.devices import is_on_card


def is_ours(tensor: Tensor, asked_for: Collection[str]) -> bool:
    """`asked_for` has the types of device that the patch was asked to cover."""
    return "cpu" in asked_for if tensor.is_cpu else "cuda" in asked_for and is_on_card(tensor)


def reason(tensor: Tensor) -> str:
    """Why a tensor is not ours, for the report."""
    return "CUDA was not asked for" if is_on_card(tensor) else f"a tensor is on {tensor.device.type}"
