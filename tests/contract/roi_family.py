"""Derives the cases of the other RoI operators from that of `roi_align`."""

import inspect
import math
from dataclasses import replace

import torch

from boxwood import ops
from tests.contract.cases.roi_align import CASE as ROI_ALIGN
from tests.references.rois import pair


def like_roi_align(reference, peer, adapt=dict, bad=None, **fields):
    """`adapt` converts arguments of `roi_align`. Those that `reference` does not take are then dropped."""

    def taken(arguments):
        return {name: value for name, value in arguments.items() if name in inspect.signature(reference).parameters}

    def adapted(make):
        return lambda *step: taken(adapt(make(*step)))

    name = reference.__name__
    defaults = {"module": None, "upright_forms": {name: getattr(ops, name)}, "samples_each_axis": False}
    return replace(
        ROI_ALIGN,
        name=name,
        reference=reference,
        peer=peer,
        typical=adapted(ROI_ALIGN.typical),
        large=adapted(ROI_ALIGN.large),
        awkward={key: adapted(make) for key, make in ROI_ALIGN.awkward.items()},
        bad=taken(ROI_ALIGN.bad | (bad or {})),
        **defaults | fields,
    )


def position_sensitive_case(reference, peer, **fields):
    zero_batch, shapes = ROI_ALIGN.empty["zero batch"]
    return like_roi_align(
        reference,
        peer,
        _with_channels_for_each_bin,
        empty=ROI_ALIGN.empty | {"zero batch": (zero_batch | {"input": torch.zeros(0, 3 * 4 * 6, 8, 9)}, shapes)},
        **fields,
    )


def _with_channels_for_each_bin(arguments):
    """The result keeps its channels, unless the features would then be slow to check."""
    batch, channels, height, width = arguments["input"].shape
    bins = math.prod(pair(arguments["output_size"]))
    channels = max(1, min(channels, 100_000 // (bins * height * width)))
    return arguments | {"input": torch.randn(batch, channels * bins, height, width)}
