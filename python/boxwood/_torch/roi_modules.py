"""The bases of the modules that wrap a RoI operator."""

from typing import Union

from torch import Tensor, nn

from boxwood import _arguments
from boxwood._torch.pairs import Pair

# torch 2.9 cannot pickle an fx trace that has `|` in an annotation.
Rois = Union[Tensor, list[Tensor]]  # noqa: UP007


class Module(nn.Module):
    """A RoI operator with fixed settings."""

    def __init__(self, output_size: Pair, spatial_scale: float) -> None:
        super().__init__()
        size = _arguments.pair("output_size", output_size)
        self.output_size = output_size if type(output_size) is int else size
        self.spatial_scale = _arguments.real("spatial_scale", spatial_scale)

    def extra_repr(self) -> str:
        names = "output_size", "spatial_scale", "sampling_ratio", "aligned"
        return ", ".join(f"{name}={getattr(self, name)}" for name in names if hasattr(self, name))


class SamplingModule(Module):
    """One whose bins are means of samples."""

    def __init__(self, output_size: Pair, spatial_scale: float, sampling_ratio: int) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = _arguments.ratio(sampling_ratio)
