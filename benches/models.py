"""Time whole detectors on a photograph, with and without boxwood's patch."""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection

import boxwood

from . import deployed, losses, segmenters, yolo
from .calibration import calibrate, photograph
from .clock import CLOCKS, without_and_with
from .measure import set_threads
from .results import TARGET_THREADS, describe_setup
from .text import milliseconds, table

TARGET_SHARE = 0.03
PROFILED_ROUNDS = 3
METHOD = """\
Times are medians of {rounds} interleaved rounds on `skimage.data.coffee`, on {threads} threads, and results are first
checked to be equal. torchvision's models have seeded random weights, not trained ones, scaled so that the RoI heads and
NMS get realistic numbers of boxes. Deformable DETR has random weights too, with sampling offsets that vary from query
to query, and sees the photograph at 800x1200. RT-DETR sees it at 640x640. The time in boxwood is that of its
registered operators, from torch's profiler."""


@dataclass(frozen=True)
class Model:
    prepare: Callable[[], partial[Any]]
    """Builds the model and binds its input to it. The model gives tensors in any containers."""
    patch: Callable[[Any], boxwood.Patch] = lambda _model: boxwood.patch_torchvision()
    target_speed_up: float | None = None
    """Without one, the target is that boxwood takes less than `TARGET_SHARE` of the time."""

    def verdict(self, speed_up: float, share: float) -> list[str]:
        if self.target_speed_up is None:
            target, met = f"share below {TARGET_SHARE:.0%}", share < TARGET_SHARE
        else:
            target, met = f"{self.target_speed_up}x", speed_up >= self.target_speed_up
        return [target, "yes" if met else "**no**"]


def favour_background(
    model: nn.Module, classifier: nn.Module, layers: Iterable[Any], threshold: float, candidates: int
) -> None:
    """Raises the background's bias in `layers` until about this many of `classifier`'s scores pass `threshold`."""
    seen: list[Tensor] = []
    with classifier.register_forward_hook(lambda _layer, _inputs, output: seen.append(output.flatten(0, -2))):
        model([photograph()])
    logits = seen[0]
    # For each score, the background logit at which it would equal the threshold.
    limits = (logits[:, 1:].exp() / threshold - logits[:, 1:].exp().sum(1, keepdim=True)).clamp(min=0).log()
    # In the widest gap nearby. On the threshold itself, rounding would decide whether a box is found.
    nearby = (limits - logits[:, :1]).flatten().topk(candidates + 5).values[-10:]
    above = int((nearby[:-1] - nearby[1:]).argmax())
    bias = nearby[above : above + 2].mean()
    for layer in layers:
        layer.bias[:: logits.shape[1]] += bias


def r_cnn(build: Callable[..., Any], candidates: int) -> partial[Any]:
    model = build(weights_backbone=None)
    proposer, predictor = model.rpn.head, model.roi_heads.box_predictor
    spreads = {proposer.cls_logits: 2, proposer.bbox_pred: 0.2, predictor.cls_score: 2, predictor.bbox_pred: 0.5}
    calibrate(model, spreads)
    favour_background(model, predictor.cls_score, [predictor.cls_score], model.roi_heads.score_thresh, candidates)
    return partial(model, [photograph()])


def ssdlite(candidates: int) -> partial[Any]:
    model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    classifier, regressor = model.head.classification_head, model.head.regression_head
    scorers = [block[-1] for block in classifier.module_list]
    calibrate(model, dict.fromkeys(scorers, 2.0) | {block[-1]: 1.0 for block in regressor.module_list})
    favour_background(model, classifier, scorers, model.score_thresh, candidates)
    return partial(model, [photograph()])


def with_deformable_attention(build: Callable[[Any], nn.Module], size: tuple[int, int]) -> partial[Any]:
    import transformers  # It takes seconds, which the other models need not wait for.

    model = build(transformers).eval()
    # In a new model, all queries sample the same pattern with equal weights, which is unfairly kind to caches.
    for name, layer in model.named_modules():
        if name.endswith(("sampling_offsets", "attention_weights")):
            nn.init.normal_(layer.weight, std=layer.in_features**-0.5)
    image = nn.functional.interpolate(photograph()[None], size, mode="bilinear")
    return partial(model, (image - image.mean()) / image.std())


def deformable_detr(transformers: Any) -> Any:
    return transformers.DeformableDetrForObjectDetection(transformers.DeformableDetrConfig())


def rt_detr_r18(transformers: Any) -> Any:
    backbone = transformers.RTDetrResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], out_indices=[2, 3, 4]
    )
    sizes = {"encoder_in_channels": [128, 256, 512], "hidden_expansion": 0.5, "decoder_layers": 3}
    return transformers.RTDetrForObjectDetection(transformers.RTDetrConfig(backbone_config=backbone, **sizes))


MODELS = {
    "Faster R-CNN MobileNet 320": Model(
        partial(r_cnn, detection.fasterrcnn_mobilenet_v3_large_320_fpn, candidates=100)
    ),
    "Mask R-CNN": Model(partial(r_cnn, detection.maskrcnn_resnet50_fpn, candidates=300)),
    "SSDlite": Model(partial(ssdlite, candidates=10_000)),
    "Deformable DETR R50": Model(
        partial(with_deformable_attention, deformable_detr, (800, 1200)), boxwood.patch_transformers, 1.6
    ),
    "RT-DETR R18": Model(partial(with_deformable_attention, rt_detr_r18, (640, 640)), boxwood.patch_transformers),
}


def in_our_operators(run: Callable[[], Any]) -> tuple[float, str]:
    """The seconds that one run spends in them, and the number of boxes in each call that takes a table of boxes."""

    def is_ours(event: Any) -> bool:
        return event is not None and event.name.startswith("boxwood::")

    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        run()
    # An operator that redispatches appears inside itself.
    events = [event for event in profile.events() if is_ours(event) and not is_ours(event.cpu_parent)]
    if not events:
        sys.exit("The patched model reached none of boxwood's operators.")
    boxes = [
        f"{event.name.removeprefix('boxwood::')} {shape[0]:,}"
        for event in events
        for shape in event.input_shapes
        if len(shape) == 2 and shape[1] in (4, 5)
    ]
    return sum(event.cpu_time_total for event in events) / 1e6, ", ".join(boxes)


def measure(model: Model, rounds: int) -> list[str]:
    torch.manual_seed(0)
    run = model.prepare()
    expected = run()
    with model.patch(run.func):
        torch.testing.assert_close(run(), expected, rtol=1e-4, atol=1e-3)
    times = without_and_with(partial(model.patch, run.func), lambda: CLOCKS["cpu"](run)[0], rounds)
    with model.patch(run.func):
        inside, boxes = sorted(in_our_operators(run) for _ in range(PROFILED_ROUNDS))[PROFILED_ROUNDS // 2]
    before, after = map(statistics.median, times)
    return [
        milliseconds(before),
        f"**{milliseconds(after)}**",
        f"{before / after:.2f}x",
        milliseconds(inside),
        f"{inside / after:.1%}",
        *model.verdict(before / after, inside / after),
        boxes,
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benches.models", description=__doc__)
    parser.add_argument("filters", nargs="*", metavar="FILTER", help="run the models whose name has any of these")
    parser.add_argument("--rounds", type=int, default=11, metavar="N", help="timed rounds (default: 11)")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    tasks = {f"YOLO11n {task}": task for task in yolo.CONFIGURATIONS}
    names = [*MODELS, *tasks, *segmenters.PROGRAMS, *losses.PROGRAMS, deployed.NAME]
    for word in args.filters:
        if not any(word.lower() in name.lower() for name in names):
            parser.error(f"no model matches {word!r}. They are: {', '.join(names)}")
    lines, yolo_lines, mask_lines, loss_lines, deployed_lines = [], [], [], [], []
    for name in names:
        if not args.filters or any(word.lower() in name.lower() for word in args.filters):
            print(f"Timing {name}", file=sys.stderr)
            set_threads(TARGET_THREADS)  # Ultralytics changes that.
            if name in tasks:
                yolo_lines += yolo.measure(tasks[name], args.rounds)
            elif name in segmenters.PROGRAMS:
                mask_lines.append([name, *segmenters.measure(segmenters.PROGRAMS[name], args.rounds)])
            elif name == deployed.NAME:
                deployed_lines += deployed.measure(args.rounds)
            elif name in losses.PROGRAMS:
                loss_lines.append([name, *losses.measure(losses.PROGRAMS[name], args.rounds)])
            else:
                with torch.no_grad():
                    lines.append([name, *measure(MODELS[name], args.rounds)])
    if lines:
        header = ["Model", "Unpatched, ms", "Patched, ms", "Speed-up", "In boxwood, ms", "Share"]
        print(table([*header, "Target", "Met", "Boxes in each call"], lines))
        print(f"\n{METHOD.format(rounds=args.rounds, threads=TARGET_THREADS)}\n")
    for kind, own in [(yolo, yolo_lines), (segmenters, mask_lines), (losses, loss_lines), (deployed, deployed_lines)]:
        if own:
            print(f"{table(kind.HEADER, own)}\n\n{kind.METHOD}\n")
    print(f"Measured on {describe_setup('cpu')}.")


if __name__ == "__main__":
    main()
