"""Makes a model with random weights behave on a photograph as a trained one would."""

from typing import Any

import skimage.data
import torch
from torch import Tensor, nn

PHOTOGRAPHS = ("coffee", "chelsea", "rocket")


def photograph(name: str = "coffee") -> Tensor:
    return torch.tensor(getattr(skimage.data, name)()).permute(2, 0, 1).contiguous() / 255


def calibrate(model: nn.Module, spreads: dict[nn.Module, float], images: Tensor | None = None) -> None:
    """Fits random weights to real photographs, on which their signal would otherwise explode or die out.

    Batch norms take the photographs' statistics. Each layer in `spreads` gets outputs of mean 0 and that deviation.
    `images` is a batch, for a model that takes no list.
    """

    def rescale(layer: Any, _inputs: Any, output: Tensor) -> Tensor:
        mean = output.mean([axis for axis in range(output.ndim) if axis != 1], keepdim=True)
        gain = spreads[layer] / (output - mean).std()
        layer.weight.mul_(gain)
        layer.bias.sub_(mean.flatten()).mul_(gain)
        hooks[layer].remove()  # A head that all levels share is fitted to the first.
        return (output - mean) * gain

    hooks = {layer: layer.register_forward_hook(rescale) for layer in spreads}
    for layer in model.eval().modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.train().momentum = 1.0
    model(list(map(photograph, PHOTOGRAPHS)) if images is None else images)
    model.eval()
