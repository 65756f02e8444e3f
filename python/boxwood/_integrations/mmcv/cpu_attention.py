"""The replacement for the deformable attention in plain torch that mmcv and Grounding DINO run on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from boxwood import ops
from boxwood._integrations import trial
from boxwood._integrations.attention_trial import agrees_with_our_operator
from boxwood._integrations.exporting import is_exporting

_PARAMETERS = "value", "value_spatial_shapes", "sampling_locations", "attention_weights"


def obstacle(original: Any) -> str | None:
    """Why `original` cannot be replaced, if it cannot."""
    return trial.obstacle(original, _PARAMETERS, agrees_with_our_operator)


def replacement(original: Any) -> Callable[..., Any]:
    @functools.wraps(original)
    def attend(value: Tensor, value_spatial_shapes: Any, sampling_locations: Tensor, attention_weights: Tensor) -> Any:
        # An exported model must not come to depend on boxwood.
        is_covered = value.is_cpu and not (is_exporting() or torch.jit.is_tracing())
        function = ops.ms_deform_attn if is_covered else original
        return function(value, value_spatial_shapes, sampling_locations, attention_weights)

    return attend
