"""Steps of training, and the part of them that is the loss and its gradient, with and without boxwood's patch."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import boxwood

from . import yolo
from .calibration import photograph
from .clock import CLOCKS, without_and_with
from .text import milliseconds
from .workloads import crowd

SIDE, IMAGES, MASK2FORMER_SIDE = 640, 2, 384
HEADER = [
    "Loss and its gradient",
    "Unpatched, ms",
    "Patched, ms",
    "Speed-up",
    "Unpatched, MB",
    "Patched, MB",
    "Whole step",
    "Target",
    "Met",
]
METHOD = """\
A step is the forward and backward pass of two 640 x 640 images, each with so many objects of 10 to 48 pixels, or for
Mask2Former of one at 384 x 384. The loss
is timed from the network's outputs to their gradients, and its memory is the peak of the tensors that it makes.
"Whole step" is the speed-up with the network's time added. The weights are random, and losses and gradients are first
checked to be equal."""


@dataclass(frozen=True)
class Step:
    network: Callable[[], Any]
    """Gives tensors in any containers."""
    loss: Callable[[Any], Tensor]


@dataclass(frozen=True)
class Program:
    prepare: Callable[[], Step]
    target_speed_up: float | None


def ellipses(boxes: Tensor, side: int) -> Tensor:
    """`[..., side, side]`: the ellipse in each box, whose corners are shares of the image."""
    centres, halves = (
        (boxes[..., :2, None] + boxes[..., 2:, None]) / 2,
        (boxes[..., 2:, None] - boxes[..., :2, None]) / 2,
    )
    across, down = (((torch.arange(side) + 0.5) / side - centres) / halves).square().unbind(-2)
    return across[..., None, :] + down[..., None] <= 1


def photographs(images: int, side: int) -> Tensor:
    image = torch.nn.functional.interpolate(photograph()[None], (side, side), mode="bilinear")
    return torch.cat([image.roll(side // 8 * nth, 3) for nth in range(images)])


def yolo_batch(model: Any, boxes: Tensor, side: int) -> dict[str, Tensor]:
    """What Ultralytics' loader gives for `[B, G, 4]` boxes, whose corners are shares of the image."""
    head, (images, objects, _) = model.model[-1], boxes.shape
    centres, sides = (
        ((boxes[..., :2] + boxes[..., 2:]) / 2).flatten(0, 1),
        (boxes[..., 2:] - boxes[..., :2]).flatten(0, 1),
    )
    labels = torch.randint(head.nc, (images, objects))
    batch = {
        "img": photographs(images, side),
        "batch_idx": torch.arange(images).repeat_interleave(objects).float(),
        "cls": labels.reshape(-1, 1).float(),
        "bboxes": torch.cat([centres, sides], 1),
    }
    if hasattr(head, "ne"):
        batch["bboxes"] = torch.cat([centres, sides, torch.rand(len(sides), 1) * torch.pi / 2], 1)
    if hasattr(head, "kpt_shape"):
        offsets = torch.rand(len(sides), head.kpt_shape[0], 2) - 0.5
        seen = torch.randint(3, (*offsets.shape[:2], 1))
        batch["keypoints"] = torch.cat([centres[:, None] + offsets * sides[:, None], seen], 2)
    if hasattr(head, "nm"):
        numbers = torch.arange(1, objects + 1, dtype=torch.int16)[:, None, None]
        batch["masks"] = (ellipses(boxes, side // 4) * numbers).amax(1).int()
        batch["sem_masks"] = labels.gather(1, (batch["masks"].flatten(1) - 1).clamp(min=0)).view_as(batch["masks"])
    return batch


def yolo_step(configuration: str, objects: int) -> Step:
    model = yolo.trainable(configuration)
    batch = yolo_batch(model, crowd(objects, IMAGES) / SIDE, SIDE)
    return Step(partial(model, batch["img"]), lambda outputs: model.loss(batch, outputs)[0].sum())


def yolo_programs() -> dict[str, Program]:
    targets = {"11n": 4, "11n-obb": 4, "11n-seg": 10} | dict.fromkeys(["11n-pose", "26n", "26n-seg", "26n-pose"])
    return {
        f"Training YOLO{model}, {objects} objects": Program(
            partial(yolo_step, f"yolo{model}.yaml", objects), target if objects > 8 else 1
        )
        for model, target in targets.items()
        for objects in (400, 8)
    }


def mask2former_step(objects: int) -> Step:
    import transformers

    model = transformers.Mask2FormerForUniversalSegmentation(transformers.Mask2FormerConfig(num_labels=80)).train()
    image = photographs(1, MASK2FORMER_SIDE)
    masks, labels = ellipses(crowd(objects, 1) / SIDE, MASK2FORMER_SIDE).float(), torch.randint(80, (1, objects))

    def network() -> tuple[Any, ...]:
        outputs = model(image, output_auxiliary_logits=True)
        return outputs.masks_queries_logits, outputs.class_queries_logits, outputs.auxiliary_logits

    return Step(network, lambda out: model.get_loss(model.get_loss_dict(*out[:2], list(masks), list(labels), out[2])))


def rt_detr_step(objects: int) -> Step:
    import transformers

    from .models import rt_detr_r18

    model, boxes = rt_detr_r18(transformers).train(), crowd(objects, IMAGES) / SIDE
    boxes = torch.cat([(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], 2)
    labels = [{"class_labels": torch.randint(2, (objects,)), "boxes": each} for each in boxes]
    images, loss_function, calls = photographs(IMAGES, SIDE), model.loss_function, []
    # The model calls its loss itself, so that call is put off.
    model.loss_function = lambda *args, **kwargs: (calls.append((args, kwargs)), None, None)

    def network() -> Any:
        model(images, labels=labels)
        return calls.pop()

    return Step(network, lambda call: loss_function(*call[0], **call[1])[0])


PROGRAMS = yolo_programs() | {
    "Training Mask2Former, 100 objects": Program(partial(mask2former_step, 100), 2),
    "Training Mask2Former, 8 objects": Program(partial(mask2former_step, 8), 1),
    "Training RT-DETR R18, 300 objects": Program(partial(rt_detr_step, 300), None),
    "Training RT-DETR R18, 8 objects": Program(partial(rt_detr_step, 8), 1),
}


def loss_and_gradients(step: Step, outputs: Any) -> tuple[Tensor, ...]:
    """Starts from copies of `outputs` that have no history, so the network's own backward pass is left out."""
    outputs = tree_map_only(Tensor, lambda output: output.detach().requires_grad_(output.requires_grad), outputs)
    leaves = [leaf for leaf in tree_leaves(outputs) if isinstance(leaf, Tensor) and leaf.requires_grad]
    torch.manual_seed(0)
    loss = step.loss(outputs)
    gradients = torch.autograd.grad(loss, leaves, allow_unused=True)
    return (loss.detach(), *(gradient for gradient in gradients if gradient is not None))


def peak_of_tensors(run: Callable[[], Any]) -> int:
    """In bytes. Resident memory would not show it, as the network has left freed pages behind."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        run()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events))


def measure(program: Program, rounds: int) -> list[str]:
    """A line of `HEADER`, less the name."""
    torch.manual_seed(0)
    step, clock = program.prepare(), CLOCKS["cpu"]
    with torch.enable_grad():
        run = partial(loss_and_gradients, step, step.network())
    (expected,), (got,) = without_and_with(boxwood.patch_all, run, 1)
    for theirs, ours in zip(expected, got, strict=True):
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm()
    before, after = map(statistics.median, without_and_with(boxwood.patch_all, lambda: clock(run)[0], rounds))
    memory = without_and_with(boxwood.patch_all, partial(peak_of_tensors, run), 1)
    with boxwood.patch_all():
        whole = statistics.median(clock(lambda: step.loss(step.network()).backward())[0] for _ in range(3))
    target = program.target_speed_up
    return [
        milliseconds(before),
        f"**{milliseconds(after)}**",
        f"{before / after:.1f}x",
        *(f"{peak / 1e6:,.0f}" for (peak,) in memory),
        f"{(whole - after + before) / whole:.2f}x",
        *(["", ""] if target is None else [f"{target}x", "yes" if before / after >= target else "**no**"]),
    ]
