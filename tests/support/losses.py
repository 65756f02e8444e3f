"""Small calls of other libraries' training losses, each a `Step` whose network gives random outputs."""

import functools
from importlib import import_module

import torch
from torch.utils._pytree import tree_map_only

from benches import yolo
from benches.losses import Step, ellipses, loss_and_gradients, yolo_batch
from benches.workloads import scattered_boxes
from boxwood._integrations import transformers as patch

SIDE = 128
POINT_LOSSES = {
    "mask2former": "Mask2Former",
    "oneformer": "OneFormer",
    "eomt": "Eomt",
    "eomt_dinov3": "EomtDinov3",
    "videomt": "Videomt",
}


def transformers_rows():
    names = [*patch._DIAGONALS, *(f"transformers.models.{name}.modeling_{name}" for name in POINT_LOSSES)]
    rows = [row for name in names for row in patch._rows_in(import_module(name))]
    return [row for row in rows if "Attention" not in row.name and "attention" not in row.name]


def shares(images, objects):
    return torch.stack([scattered_boxes(objects, SIDE, SIDE, 5, 50) for _ in range(images)]) / SIDE


@functools.cache
def _yolo(name):
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        model = yolo.trainable(f"yolo{name}.yaml")
        return model, model(torch.rand(3, 3, SIDE, SIDE))


def yolo_step(name, boxes=None, dtype=torch.float32, overlap=True, edit=lambda batch, outputs: None):
    """Three images. `edit` may change their batch and the network's outputs. Also returns the criterion."""
    (model, outputs), boxes = _yolo(name), shares(3, 12) if boxes is None else boxes
    outputs = tree_map_only(torch.Tensor, lambda each: (each + torch.randn_like(each) / 3).to(dtype), outputs)
    batch, model.args.overlap_mask = yolo_batch(model, boxes, SIDE), overlap
    if not overlap:
        batch["masks"] = ellipses(boxes, SIDE // 4).flatten(0, 1).byte()
    edit(batch, outputs)
    tree_map_only(torch.Tensor, torch.Tensor.requires_grad_, outputs)
    criterion = model.init_criterion()
    return Step(lambda: outputs, lambda outputs: criterion(outputs, batch)[0].sum()), criterion


def point_step(name, counts=(3, 0, 7), sizes=(24, 24, 24), logits=None):
    """Five queries in each of three images, which have so many masks of these sizes."""
    module = import_module(f"transformers.models.{name}.modeling_{name}")
    kind, settings = (
        getattr(module, f"{POINT_LOSSES[name]}Loss"),
        {"oversample_ratio": 3.0, "importance_sample_ratio": 0.75},
    )
    if name == "oneformer":
        loss = kind(2, module.OneFormerHungarianMatcher(num_points=90), {}, 0.1, 90, **settings)
    else:
        loss = kind(getattr(module, f"{POINT_LOSSES[name]}Config")(train_num_points=90, **settings), {})
    masks = [ellipses(shares(1, count)[0], size).float() for count, size in zip(counts, sizes, strict=True)]
    classes, labels = torch.randn(3, 5, 3), [torch.randint(2, (count,)) for count in counts]
    logits = (3 * torch.randn(3, 5, 9, 11) if logits is None else logits).requires_grad_()

    def total(logits):
        indices = loss.matcher(logits, classes, masks, labels)
        return sum(loss.loss_masks(logits, masks, indices, 4).values())

    return Step(lambda: logits, total)


def matched_step(row, edit=lambda call: None):
    """For a row of the losses that take a diagonal, on a draw of its trial."""
    call, method = next(iter(row.trial(torch.default_generator))), row.where.rpartition(".")[2]
    edit(call)
    outputs = {name: each.requires_grad_() for name, each in call["outputs"].items()}
    function = getattr(call["self"], method)
    return Step(lambda: outputs, lambda out: sum(function(out, call["targets"], call["indices"], 3).values()))


def outcome(step):
    """The loss, its gradients, and what the program would draw next."""
    return *loss_and_gradients(step, step.network()), torch.rand(1)
