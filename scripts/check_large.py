"""Compare a GPU with the CPU on input that is large enough to send each kernel round its loops again.

This is also what compute-sanitizer watches. Gradients are summed both with float atomics and in fixed point.
"""

import argparse
import sys
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from boxwood import ops
from boxwood._check import cases, comparison, table
from boxwood._check.case import Case, Draw


def beside_the_cpu(name: str, operator: Callable[..., Tensor], features: list[Tensor], others: list[Tensor]) -> Case:
    """The reference is given CPU tensors. The other checks hold the CPU's kernels to independent references."""
    return Case(name, operator, operator, features, others)


def selections(draw: Draw) -> Iterator[Case]:
    """Several sorted runs to merge, and several chunks of boxes to compare, most of which are dropped."""
    count = 8_300
    boxes = draw.boxes(count // 10).repeat(10, 1) + draw.normal(count, 4) / 8
    scores, labels = (500 * draw.uniform(count)).round(), torch.arange(count) % 3
    turned = draw.rotated_boxes(420).repeat(10, 1) + draw.normal(4_200, 5) / 8
    masks = [draw.uniform(2_200, 2, 5) < 0.5, draw.uniform(2_200)]
    head = [boxes[:2_800].view(2, 1_400, 4), draw.uniform(2, 1_400, 8)]

    def rotated(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        return ops.nms_rotated(boxes, scores, 0.5, labels)

    def multiclass(boxes: Tensor, scores: Tensor) -> Tensor:
        # So few boxes survive that the shortlist is refilled until every candidate has been seen.
        return torch.stack(ops.multiclass_nms(boxes, scores, 0.01, 1_000)[:2])

    yield beside_the_cpu("batched_nms", partial(ops.batched_nms, iou_threshold=0.5), [], [boxes, scores, labels])
    yield beside_the_cpu("nms_rotated", rotated, [], [turned, scores[:4_200], torch.arange(4_200) % 60])
    yield beside_the_cpu("nms_rotated in doubt", rotated, [], close_calls(draw))
    yield beside_the_cpu("multiclass_nms", multiclass, [], head)
    # More scores than the list of candidates holds.
    yield beside_the_cpu("multiclass_nms unlisted", multiclass, [], [boxes[None, :900], draw.uniform(1, 900, 80)])
    yield beside_the_cpu("mask_nms", partial(ops.mask_nms, iou_threshold=0.9), [], masks)


def close_calls(draw: Draw) -> list[Tensor]:
    """Boxes, scores and labels of pairs whose IoU is a half but for rounding, so that only float64 can judge them."""
    first = draw.rotated_boxes(600)
    first[::3, 3] *= 1e-6  # These are too thin for float32 at any threshold.
    second, angle = first.clone(), first[:, 4].deg2rad()
    second[:, :2] += first[:, 2:3] / 3 * torch.column_stack([angle.cos(), -angle.sin()])
    return [torch.cat([first, second]), draw.uniform(1_200), torch.arange(600).repeat(2)]


def overlaps(draw: Draw) -> Case:
    """So many pairs meet that each block goes through its queue several times."""
    return beside_the_cpu("box_iou_rotated", ops.box_iou_rotated, [draw.rotated_boxes(n) for n in (70, 300)], [])


def poolings(draw: Draw) -> Iterator[Case]:
    """More RoIs in each image than a block has threads, on several tiles and several blocks of channels.

    The largest tile has 4,096 pixels, and the largest block has 128 channels.
    """
    images = torch.arange(1_100)[:, None] % 2
    rois, turned = (torch.cat([images, boxes(1_100)], 1) for boxes in (draw.boxes, draw.rotated_boxes))
    features, bins = draw.normal(2, 132, 66, 84), {"output_size": (2, 3), "spatial_scale": 1.5}
    for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "roi_align_rotated"):
        settings = bins | ({"sampling_ratio": 2} if "align" in name else {})
        boxes = turned if name.endswith("rotated") else rois
        yield beside_the_cpu(name, partial(getattr(ops, name), **settings), [features], [boxes])


def convolution(draw: Draw) -> Case:
    """In float64 its columns take 138 MB, which is more than one chunk."""
    input, offset, weight = draw.normal(3, 64, 60, 60), 2 * draw.normal(3, 50, 60, 60), draw.normal(2, 64, 5, 5)
    return beside_the_cpu(
        "deform_conv2d", partial(ops.deform_conv2d, padding=2), [input, offset, weight, draw.normal(2)], []
    )


def large_cases() -> list[tuple[Case, torch.dtype]]:
    # The convolution's sums are so long that two orders of them agree to the comparison's bound only in float64.
    return [
        *((case, torch.float32) for case in [*selections(Draw()), overlaps(Draw()), *poolings(Draw())]),
        (convolution(Draw()), torch.float64),
    ]


def check(case: Case, device: str, dtype: torch.dtype) -> bool:
    label = f"{case.name:<28}{dtype!s:<15}"
    try:
        worst = max(comparison.errors(case, device, dtype, torch.contiguous_format, comparison.directly))
    except Exception as error:  # The other cases show how far the fault reaches.
        print(f"{label}FAILED: {type(error).__name__}: {error}", flush=True)
        return False
    print(f"{label}{'ok' if worst <= 1 else 'FAILED'}, at {worst:.0%} of the error allowed", flush=True)
    return worst <= 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="default: cuda")
    parser.add_argument("--small-too", action="store_true", help="also run the cases of `python -m boxwood check`")
    args = parser.parse_args()
    small, large = cases.all_cases(), large_cases()
    passed = table.check(small, [args.device]) if args.small_too else True
    print("Large input")
    passed &= all([check(case, args.device, dtype) for case, dtype in large])
    print("\nIn deterministic mode")
    # Filling new tensors would hide from the sanitizer an element that no kernel writes.
    torch.utils.deterministic.fill_uninitialized_memory = False
    torch.set_deterministic_debug_mode("warn")
    passed &= all([check(case, args.device, dtype) for case, dtype in large if case.features])
    passed &= table.check([case for case in small if case.features], [args.device])
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
