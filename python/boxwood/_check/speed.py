"""`boxwood check --speed`: times torchvision's functions without the patch and with it, and prints that as Markdown."""

import math
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection.roi_heads import paste_masks_in_image

import boxwood
from boxwood._check import workloads
from boxwood._integrations import counts
from boxwood._torch import private
from boxwood._torch.nesting import flatten, map_tensors

SECONDS = 35.0
"""For all rows on all devices. The rest of a minute is for imports, and for a row that overruns."""
CPU_CUT = 4
"""A CPU gets one image in place of two, and this much less of the work in it."""
MOST_ROUNDS, TURN_SECONDS = 9, 0.01
TIE = 1.1
"""Times within this factor count as the same."""
TOLERANCE = 0.01
"""It only keeps a wrong result from passing for a fast one. Plain `check` is the test of accuracy."""


@dataclass(frozen=True)
class Job:
    """`arguments` are on the CPU. The tensors in the first `differentiable` of them can have a gradient."""

    name: str
    size: str
    function: Callable[..., Tensor]
    arguments: Sequence[Any]
    differentiable: int = 0


@dataclass
class Outcome:
    name: str
    size: str
    seconds: list[float] = field(default_factory=list)
    """Of torchvision and of boxwood, or empty if the `note` says why not."""
    note: str = ""
    has_failed: bool = False


def jobs(images: int, cut: int) -> Iterator[Job]:
    """One for each function that the patch replaces, outside export."""
    ops, rois = torchvision.ops, workloads.ROIS // cut

    def job(name: str, size: str, arguments: Sequence[Any], differentiable: int = 0) -> Job:
        return Job(name, size, getattr(ops, name), arguments, differentiable)

    boxes, scores, threshold = workloads.nms("proposals")
    yield job("nms", f"{len(boxes):,} boxes", [boxes, scores, threshold])
    levels = torch.randint(5, scores.shape)
    yield job("batched_nms", f"{len(boxes):,} boxes, 5 labels", [boxes, scores, levels, threshold])

    pyramid = workloads.training_pyramid(images, rois)
    pooler = ops.MultiScaleRoIAlign(list(pyramid[0]), workloads.BINS, 2)
    yield Job("MultiScaleRoIAlign", f"{images * rois:,} RoIs on 4 levels", pooler, pyramid, 1)
    for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"):
        arguments = workloads.on_one_map(name, images, rois)
        yield job(name, f"{images * rois:,} RoIs on {list(arguments[0].shape)}", arguments, 1)

    input, *others, mask = workloads.RES3._replace(batch=images, height=workloads.RES3.height // cut).draw()
    yield job("deform_conv2d", f"3 x 3 on {list(input.shape)}", [input, *others, 1, 1, 1, mask], 8)

    truths, anchors = workloads.anchors()
    anchors = anchors[::cut].contiguous()
    size = f"{len(truths)} x {len(anchors):,} boxes"
    for name in ("box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"):
        yield job(name, size, [truths, anchors], 2)
    turned = [workloads.turned(truths), workloads.turned(anchors)]
    yield Job("box_iou, rotated", size, partial(ops.box_iou, fmt="cxcywhr"), turned)
    targets = workloads.table_of_rois(images, rois)[:, 1:].contiguous()
    for name in ("generalized_box_iou_loss", "distance_box_iou_loss", "complete_box_iou_loss"):
        yield job(name, f"{len(targets):,} pairs", [targets + torch.rand_like(targets), targets], 1)

    masks, boxes, shape = workloads.mask_head(100 // cut)
    size = f"{len(masks)} masks of {shape[0]} x {shape[1]:,}"
    yield Job("paste_masks_in_image", size, paste_masks_in_image, [masks[:, None], boxes, shape])
    yield job("masks_to_boxes", size, [boxwood.ops.paste_masks(masks, boxes, shape, threshold=0.5)])


def _copied(argument: Any, device: torch.device) -> Any:
    if isinstance(argument, dict):
        return {key: _copied(value, device) for key, value in argument.items()}
    return map_tensors(lambda tensor: tensor.detach().to(device), argument)


def _call(job: Job, device: torch.device, backward: bool) -> Callable[[], list[Tensor]]:
    arguments = [_copied(argument, device) for argument in job.arguments]
    if not backward:
        return lambda: [job.function(*arguments)]
    wanted = (list(each.values()) if isinstance(each, dict) else each for each in arguments[: job.differentiable])
    leaves = [leaf.requires_grad_() for leaf in flatten(wanted) if torch.is_tensor(leaf)]

    def call() -> list[Tensor]:
        output = job.function(*arguments)
        return list(torch.autograd.grad(output, leaves, output.detach(), materialize_grads=True))

    return call


def _seconds(call: Callable[[], object], device: torch.device, repeats: int) -> float:
    """Of one call, among several that do not wait for one another, as in training."""

    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    for _ in range(repeats):
        call()
    return (now() - start) / repeats


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    if not theirs.is_floating_point():  # Rounding may decide a few boxes the other way.
        return len(ours) + len(theirs) - 2 * int(torch.isin(ours, theirs).sum()) <= TOLERANCE * len(theirs)
    return ours.shape == theirs.shape and bool((ours - theirs).norm() <= TOLERANCE * theirs.norm())


def _patched_calls() -> Counter[str]:
    """By the reason for which they were passed on, which is empty for those that were taken."""
    return sum(counts.in_this_process("torchvision").values(), Counter())


def _measure(job: Job, device: torch.device, backward: bool, deadline: float) -> Outcome:
    outcome = Outcome(job.name + " + backward" * backward, job.size)
    if time.monotonic() > deadline:
        return replace(outcome, note="not timed: the minute is over")
    sides: list[Callable[[], Any]] = [nullcontext, partial(boxwood.patch_torchvision, cuda=device.type == "cuda")]

    def turn(side: int, repeats: int) -> float:
        with sides[side]():
            return _seconds(call, device, repeats)

    # The first call of each side is not timed, since it compiles kernels and fills the allocator's cache.
    try:
        call = _call(job, device, backward)
        expected = call()
    except Exception as error:  # Such as an older torchvision, or a small card.
        return replace(outcome, note=f"not timed: torchvision raised {_in_a_cell(error)}")
    try:
        before = _patched_calls()
        with sides[1]():
            agrees = all(map(_agree, call(), expected))
        del expected
        if "" not in (reasons := _patched_calls() - before):
            return replace(outcome, note=f"left to torchvision: {', '.join(reasons) or 'it is not patched'}")
        if not agrees:
            return replace(outcome, note="FAILED: the results differ", has_failed=True)
        times = [[turn(side, 1)] for side in (0, 1)]
        repeats = [math.ceil(TURN_SECONDS / first) for (first,) in times]
        # No row takes more than a twentieth of the time that is left, unless one round does.
        end = time.monotonic() + (deadline - time.monotonic()) / 20
        while len(times[0]) < MOST_ROUNDS and time.monotonic() + times[0][-1] + times[1][-1] < end:
            for side in (1, 0) if len(times[0]) % 2 else (0, 1):
                times[side].append(turn(side, repeats[side]))
    except Exception as error:  # The rest of the table shows how far the fault reaches.
        return replace(outcome, note=f"FAILED: {_in_a_cell(error)}", has_failed=True)
    return replace(outcome, seconds=list(map(statistics.median, times)))


def _in_a_cell(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".replace("|", "/").split())[:300]


def _print_row(outcome: Outcome) -> None:
    cells = ["", "", outcome.note]
    if outcome.seconds:
        theirs, ours = outcome.seconds
        cells = [f"{1e3 * theirs:.3f}", f"{1e3 * ours:.3f}", f"{theirs / ours:.2f}x"]
    _print_cells(outcome.name, outcome.size, *cells)


def _print_cells(name: str, size: str, theirs: str, ours: str, gain: str) -> None:
    print(f"| {name:<35} | {size:<30} | {theirs:>15} | {ours:>11} | {gain:>8} |", flush=True)


def verdict(outcomes: Sequence[Outcome], device_type: str) -> str:
    yes, no = ("Pass `--cuda`", "Do not pass `--cuda`")
    if device_type == "cpu":
        yes, no = "Use `boxwood run`", "Do not use `boxwood run`"
    if failed := [outcome.name for outcome in outcomes if outcome.has_failed]:
        return f"{no}: boxwood failed in {'; '.join(failed)}. Please report this table."
    gains = {outcome.name: outcome.seconds[0] / outcome.seconds[1] for outcome in outcomes if outcome.seconds}
    if not gains:
        return f"Nothing was timed, for the reasons in the table. {no}."
    faster, slower = [name for name in gains if gains[name] > TIE], [name for name in gains if gains[name] < 1 / TIE]
    tally = f"Of {len(outcomes)} rows, {len(gains)} were timed: boxwood is faster in {len(faster)}"
    tally += f" and slower in {len(slower)}."
    if len(faster) <= len(slower):
        return f"{tally} {no}" + (f", unless your model spends its time in: {'; '.join(faster)}." if faster else ".")
    return f"{tally} {yes}" + (f", unless your model spends its time in: {'; '.join(slower)}." if slower else ".")


def _device(name: str) -> torch.device:
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or not (index or "0").isdecimal() or int(index or 0) >= torch.cuda.device_count():
        sys.exit(f"--speed needs cpu or a CUDA device that torch sees, and {name} is neither.")
    if not private.has_kernel("torchvision::nms", "CUDA"):
        sys.exit(
            "This torchvision has no CUDA kernels, so there is nothing to compare with. "
            "Install a build that has them, or pass --cuda to `boxwood run`, which supplies them."
        )
    return torch.device(kind, int(index or 0))


def _describe(device: torch.device) -> str:
    batch = f"{workloads.HEIGHT} x {workloads.WIDTH:,} pixels"
    if device.type == "cpu":
        return (
            f"### cpu\n\nTo fit in a minute, sizes are cut from two images of {batch} to one, "
            f"with 1/{CPU_CUT} of its RoIs, anchors and masks, and of the rows to convolve."
        )
    card = torch.cuda.get_device_properties(device)
    facts = f"{card.name}, compute capability {card.major}.{card.minor}, {card.total_memory / 2**30:.0f} GiB"
    return f"### {device} ({facts})\n\nSizes are those of training on two images of {batch}."


def check(names: Sequence[str] | None, facts: Mapping[str, str]) -> bool:
    """Whether something was timed on each device, and boxwood never failed. It leaves torchvision unpatched."""
    devices = [_device(name) for name in names or ["cuda" if torch.cuda.is_available() else "cpu"]]
    boxwood.patch_torchvision().undo()  # Also what `boxwood run` has done.
    print("## boxwood check --speed\n", *(f"- {name}: {fact}" for name, fact in facts.items()), sep="\n")
    passed = True
    for device in devices:
        deadline = time.monotonic() + SECONDS / len(devices)
        print(f"\n{_describe(device)} Times are medians, in float32.\n")
        _print_cells("Function", "Size", "torchvision, ms", "boxwood, ms", "Speed-up")
        print("|---|---|--:|--:|--:|")
        torch.manual_seed(0)
        outcomes = []
        for job in jobs(1, CPU_CUT) if device.type == "cpu" else jobs(2, 1):
            for backward in (False, True) if job.differentiable else (False,):
                outcomes.append(_measure(job, device, backward, deadline))
                _print_row(outcomes[-1])
        print(f"\n**{verdict(outcomes, device.type)}**")
        passed &= any(each.seconds for each in outcomes) and not any(each.has_failed for each in outcomes)
    return passed
