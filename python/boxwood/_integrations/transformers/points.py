"""The mask loss of Mask2Former and its relatives, at random points of which most are the least certain.

transformers sorts the points that it chooses, and copies every true mask twice. The loss needs neither. Its matcher
samples all masks at the same points, and works out their weights again for each, and each logarithm twice.
"""

from collections.abc import Iterator
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, logsigmoid
from torch.overrides import TorchFunctionMode

from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call, Declined, Row

_MASKS_AS_CHANNELS = 10
"""So many share the weights of a point. More gain nothing, and torch gives its threads whole images."""


def _loss_masks(
    original: FunctionType,
    self: Any,
    masks_queries_logits: Tensor,
    mask_labels: list[Tensor],
    indices: list[tuple[Tensor, Tensor]],
    num_masks: Any,
) -> dict[str, Tensor]:
    # Nothing may be declined once a random number has been drawn.
    if len({(masks.shape[1:], masks.dtype) for masks in mask_labels}) != 1 or len(mask_labels) != len(indices):
        raise Declined("its masks differ in size or dtype")
    predicted = masks_queries_logits[self._get_predictions_permutation_indices(indices)][:, None]
    drawn, uncertain = int(self.num_points * self.oversample_ratio), int(self.importance_sample_ratio * self.num_points)
    if not (len(predicted) and 0 < uncertain <= min(drawn, self.num_points)):
        raise Declined("it has no points to choose")
    with torch.no_grad():
        grid = _least_certain(predicted, _random_grid(predicted, drawn), uncertain)
        if uncertain < self.num_points:
            grid = torch.cat([grid, _random_grid(predicted, self.num_points - uncertain)], 1)
        grids = grid.split([len(objects) for _, objects in indices])
        labels = torch.cat(list(map(_sample_matched, mask_labels, (objects for _, objects in indices), grids)))
    logits, library = _sample(predicted, grid), original.__globals__
    return {
        "loss_mask": library["sigmoid_cross_entropy_loss"](logits, labels, num_masks),
        "loss_dice": library["dice_loss"](logits, labels, num_masks),
    }


def _random_grid(masks: Tensor, count: int) -> Tensor:
    """The numbers of `2 * torch.rand(...) - 1`."""
    return torch.empty(len(masks), count, 2, device=masks.device).uniform_(-1, 1)


def _sample(masks: Tensor, grid: Tensor) -> Tensor:
    """From `[N, 1, H, W]` and `[N, P, 2]` to `[N, P]`."""
    return grid_sample(masks, grid[:, :, None], align_corners=False).flatten(1)


def _sample_matched(masks: Tensor, objects: Tensor, grid: Tensor) -> Tensor:
    """`masks[objects]` at `grid`. Usually every object is matched once, and then the points move and the masks stay."""
    ranked = objects.sort()
    objects, order = (each.to(masks.device, non_blocking=True) for each in (objects, ranked.indices))
    if ranked.values.is_cpu and ranked.values.tolist() == list(range(len(masks))):
        return _sample(masks[:, None], grid.index_select(0, order)).index_select(0, objects)
    return _sample(masks.index_select(0, objects)[:, None], grid)


def _least_certain(masks: Tensor, grid: Tensor, count: int) -> Tensor:
    """For each mask, the `count` points of `grid` at which its logit is nearest to 0, in any order."""
    sizes = _sample(masks, grid).abs_()
    if not sizes.is_cpu or sizes.dtype != torch.float32 or grid.dtype != torch.float32:
        return grid.gather(1, sizes.neg_().topk(count, sorted=False).indices[..., None].expand(-1, -1, 2))
    # NumPy selects with vectors, and a row at a time stays in the cache.
    points, chosen = grid.view(torch.int64).numpy()[..., 0], np.empty((len(grid), count), np.int64)
    for row, among, target in zip(sizes.numpy(), points, chosen, strict=True):
        places = np.flatnonzero(~(row > np.partition(row, count - 1)[count - 1]))
        # With NaN, or a tie for the last place, only torch knows which it would take.
        places = places if len(places) == count else torch.from_numpy(-row).topk(count).indices.numpy()
        among.take(places, out=target, mode="clip")  # The default mode writes twice.
    return torch.from_numpy(chosen)[..., None].view(torch.float32)


def _sample_point(input_features: Tensor, point_coordinates: Tensor, add_dim: bool, **kwargs: Any) -> Tensor:
    masks, points = input_features, point_coordinates
    is_shared = points.ndim == 3 and points.is_cpu and torch.equal(points[1:], points[:-1])
    if not (is_shared and masks.ndim == 4 and len(masks) == len(points) > 0):
        raise Declined("its masks do not share their points on the CPU")
    most = max(min(_MASKS_AS_CHANNELS, len(masks) // torch.get_num_threads()), 1)
    images = len(masks) // next(count for count in range(most, 0, -1) if len(masks) % count == 0)
    grid = (2 * points[:1, :, None] - 1).expand(images, -1, -1, -1)
    return grid_sample(masks.reshape(images, -1, *masks.shape[2:]), grid, **kwargs).view(*masks.shape[:2], -1)


def _pairwise_cross_entropy(inputs: Tensor, labels: Tensor) -> Tensor:
    """Both of torch's cross-entropies come from one logarithm. These are their bits, which decide close matches."""
    if inputs.dtype != torch.float32:
        raise Declined("its logits are not float32")
    log_inside, points = logsigmoid(inputs), inputs.shape[1]
    return (log_inside / -points) @ labels.T + (inputs - log_inside).div_(points) @ (1 - labels).T


def _pairwise_trial(generator: torch.Generator) -> Iterator[Call]:
    yield {"inputs": 8 * trial.uniform(generator, 3, 7) - 4, "labels": trial.uniform(generator, 2, 7)}


def _shared_trial(generator: torch.Generator) -> Iterator[Call]:
    masks, points = trial.uniform(generator, 6, 1, 4, 5), trial.uniform(generator, 7, 2).repeat(6, 1, 1)
    yield {"input_features": masks, "point_coordinates": points, "kwargs": {"align_corners": False}}


class _DrawingFrom(TorchFunctionMode):
    """On this thread alone, a draw leaves the program's random numbers alone."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own = {"generator": self._generator} if function in (torch.rand, Tensor.uniform_) else {}
        return function(*args, **(kwargs or {}), **own)


def _trial(kind: type, generator: torch.Generator) -> Iterator[Call]:
    with _DrawingFrom(generator):
        yield {
            "self": trial.blank(kind, num_points=8, oversample_ratio=3.0, importance_sample_ratio=0.75),
            "masks_queries_logits": 4 * torch.rand(2, 3, 5, 6) - 2,
            "mask_labels": [torch.rand(count, 7, 9) for count in (2, 4)],
            "indices": [tuple(torch.tensor(pairs)) for pairs in ([[0, 2], [1, 0]], [[0, 1, 2], [3, 0, 1]])],
            "num_masks": 5,
        }


_SAMPLER = "torch.nn.functional:grid_sample"
_METHODS = (
    "sample_points_using_uncertainty",
    "calculate_uncertainty",
    "_pad_images_to_max_in_batch",
    "_max_by_axis",
    "_get_targets_permutation_indices",
)


def rows(module: ModuleType, kind: type) -> Iterator[Row]:
    """`kind` is the class of the module's loss."""
    yield Row(f"{module.__name__}:sample_point", _sample_point, _shared_trial, (_SAMPLER,), works_with=("autocast",))
    where = f"{module.__name__}:pair_wise_sigmoid_cross_entropy_loss"
    entropy = ("torch.nn.functional:binary_cross_entropy_with_logits",)
    yield Row(where, _pairwise_cross_entropy, _pairwise_trial, entropy, works_with=("autocast",))
    yield Row(
        f"{module.__name__}:{kind.__name__}.loss_masks",
        _loss_masks,
        partial(_trial, kind),
        ("sample_point", _SAMPLER, "torch:rand", *(f"self.{name}" for name in _METHODS)),
        works_with=("autocast", "gradients"),
        takes_original=True,
        reads=lambda _self, logits, labels, *_: [logits, labels],
    )
