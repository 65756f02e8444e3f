"""Whole programs that make masks: their times and their memory, with and without the patches."""

import json
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

import boxwood
from boxwood import RleMasks

from . import memory, workloads, yolo
from .clock import without_and_with
from .rows.runs import TWELVE_MP, differing_pixels

MOST_STRAYS = 1e-4
HEADER = [
    "Program",
    "Unpatched, ms",
    "Patched, ms",
    "Speed-up",
    "Step, unpatched",
    "Patched",
    "Speed-up",
    "Target",
    "Met",
    "Share outside the network",
    "Peak MB, unpatched",
    "Patched",
    "Result",
]
METHOD = f"""\
A program's step is the call that its name ends with, less any time in the network. Memory is the peak while no network
runs, with the result. SAM's and SAM 2's weights are trained. Mask2Former's are random, and its outputs are then
exchanged for recorded masks, of which 15 are confident. SAM's automatic masks are timed once. Results are first checked
to differ in at most {MOST_STRAYS:g} of their values."""


@dataclass(frozen=True)
class Program:
    prepare: Callable[[ExitStack], tuple[Callable[[], Any], Callable[[Any], Any]]]
    """Gives what comes before the step, and the step, which takes the result of that."""
    target: float
    values: Callable[[Any], list[Any]] = list
    """From the step's result to arrays or runs."""
    judges_whole: bool = False
    runs_once: bool = False


class Meter:
    """Adds up the time in the outermost modules, and if asked finds the peak of memory between them."""

    def __init__(self, weighs: bool) -> None:
        self.in_network, self.peak, self._weighs, self._depth = 0.0, 0, weighs, 0
        self._baseline = memory.reset_peak() if weighs else 0

    def _enter(self, *_args: Any) -> None:
        self._depth += 1
        if self._depth == 1:
            self.in_network -= time.perf_counter()
            self._weigh()

    def _leave(self, *_args: Any) -> None:
        self._depth -= 1
        if self._depth == 0:
            if self._weighs:
                memory.reset_peak()
            self.in_network += time.perf_counter()

    def _weigh(self) -> None:
        if self._weighs:
            self.peak = max(self.peak, memory.high_water_mark() - self._baseline)

    @contextmanager
    def watching(self) -> Iterator[None]:
        with register_module_forward_pre_hook(self._enter), register_module_forward_hook(self._leave):
            yield
        self._weigh()


def photograph(size: tuple[int, int]) -> Image.Image:
    return Image.fromarray(yolo.frame(size)[..., ::-1])


def automatic_masks(points: int, _stack: ExitStack) -> tuple[Any, Any]:
    import transformers

    generate = transformers.pipeline("mask-generation", "facebook/sam-vit-base", device="cpu")
    image = photograph(TWELVE_MP)
    return lambda: image, lambda image: generate(image, points_per_crop=points)["masks"]


def prompted_masks(_stack: ExitStack) -> tuple[Any, Any]:
    import transformers

    name, image = "facebook/sam2.1-hiera-tiny", photograph(yolo.FULL_HD)
    processor, model = transformers.Sam2Processor.from_pretrained(name), transformers.Sam2Model.from_pretrained(name)
    points = [[[[x, y]] for x in range(160, 1920, 320) for y in range(135, 1080, 270)]]
    return (
        lambda: model(**processor(image, input_points=points, return_tensors="pt")).pred_masks,
        lambda logits: processor.post_process_masks(logits, [yolo.FULL_HD]),
    )


def mask2former(task: str, _stack: ExitStack) -> tuple[Any, Any]:
    import transformers

    model = transformers.Mask2FormerForUniversalSegmentation(transformers.Mask2FormerConfig(num_labels=133)).eval()
    processor = transformers.Mask2FormerImageProcessor(size={"height": 384, "width": 384})
    recorded = torch.nn.functional.interpolate(workloads.sam()[0][None, :, :192], (96, 96), mode="bilinear")[0]
    masks = torch.cat([recorded, recorded.flip(1), recorded.flip(2)])[None, :100]
    classes = torch.randn(1, 100, 134)
    classes[..., -1] += 9
    classes[0, torch.randperm(100)[:15], torch.randperm(133)[:15]] += 14
    image, finish = photograph(yolo.FULL_HD), getattr(processor, f"post_process_{task}_segmentation")

    def predict() -> Any:
        outputs = model(**processor(image, return_tensors="pt"))
        outputs.masks_queries_logits, outputs.class_queries_logits = masks, classes
        return outputs

    options = {"label_ids_to_fuse": set()} if task == "panoptic" else {}
    return predict, partial(finish, target_sizes=[yolo.FULL_HD], **options)


@cache
def segmenter() -> Any:
    return yolo.build(yolo.CONFIGURATIONS["segment"])


def validation(stack: ExitStack) -> tuple[Any, Any]:
    folder = Path(stack.enter_context(TemporaryDirectory()))
    data = yolo.data_set(segmenter(), folder / "data", yolo.FULL_HD)

    def validate(_: None) -> Path:
        segmenter().val(data=str(data), save_json=True, plots=False, project=folder, name="val", exist_ok=True)
        return folder / "val/predictions.json"

    return lambda: None, validate


def saved_masks(path: Path) -> list[Any]:
    return [RleMasks.from_coco(each["segmentation"] for each in json.loads(path.read_text()))]


def prediction(step: Callable[[Any], Any], retina_masks: bool, _stack: ExitStack) -> tuple[Any, Any]:
    image, model = yolo.frame(), segmenter()
    return lambda: model.predict(image, conf=0.25, max_det=300, retina_masks=retina_masks)[0], step


def maps(results: list[Any]) -> list[Any]:
    return [each["segmentation"] for each in results]


PROGRAMS = {
    "SAM at 12 MP, 64 points, automatic masks": Program(partial(automatic_masks, 8), 50, runs_once=True),
    "SAM at 12 MP, default 1,024 points, automatic masks": Program(partial(automatic_masks, 32), 50, runs_once=True),
    "SAM 2, 24 points, post_process_masks": Program(prompted_masks, 8),
    "Mask2Former, semantic map": Program(partial(mask2former, "semantic"), 5),
    "Mask2Former, panoptic map": Program(partial(mask2former, "panoptic"), 5, maps),
    "YOLO11n-seg, val(save_json=True)": Program(validation, 15, saved_masks, judges_whole=True),
    "YOLO11n-seg, plot()": Program(partial(prediction, lambda result: [result.plot()], False), 10),
    "YOLO11n-seg with retina_masks, masks.xy": Program(partial(prediction, lambda result: result.masks.xy, True), 2),
}


def expect_same(actual: list[Any], expected: list[Any]) -> None:
    strays, total = 0, 0
    for ours, theirs in zip(actual, expected, strict=True):
        if isinstance(ours, RleMasks):
            strays, total = strays + differing_pixels(ours, theirs), total + theirs.areas.sum()
        else:
            ours, theirs = np.asarray(ours), np.asarray(theirs)
            # The bytes of a picture may differ by one.
            differs = abs(ours.astype(np.int16) - theirs) > 1 if ours.dtype == np.uint8 else ours != theirs
            strays, total = strays + np.count_nonzero(differs), total + np.count_nonzero(theirs)
    if not strays <= MOST_STRAYS * total or total == 0:
        raise SystemExit(f"The patched program's result differs in {strays:,} of {total:,} values.")


@torch.no_grad()
def measure(program: Program, rounds: int) -> list[str]:
    """The rest of a line of `HEADER`."""

    def run(weighs: bool = False) -> tuple[list[float], Any]:
        """The seconds of the whole, of the step and outside the network, and the peak of memory. Then the result."""
        meter, start = Meter(weighs), time.perf_counter()
        with meter.watching():
            given = before()
            outside_before = time.perf_counter() - start - meter.in_network
            result = step(given)
            whole = time.perf_counter() - start
        outside = whole - meter.in_network
        return [whole, outside - outside_before, outside, meter.peak], result

    torch.manual_seed(0)
    with ExitStack() as stack:
        before, step = program.prepare(stack)
        first, values = [], []
        for patch in nullcontext, boxwood.patch_all:
            with patch():
                if not program.runs_once:
                    run()
                figures, result = run(weighs=True)
            first.append([figures])
            values.append(program.values(result))
        expect_same(values[1], values[0])
        timed = first if program.runs_once else without_and_with(boxwood.patch_all, lambda: run()[0], rounds)
    (whole, part, _, _), (our_whole, our_part, outside, _) = (
        map(statistics.median, zip(*each, strict=True)) for each in timed
    )
    gain = whole / our_whole if program.judges_whole else part / our_part
    sizes = [first[0][0][3], first[1][0][3], sum(getattr(each, "nbytes", 0) for each in values[1])]
    return [
        *(f"{1e3 * whole:,.0f}", f"**{1e3 * our_whole:,.0f}**", f"{whole / our_whole:.1f}x"),
        *(f"{1e3 * part:,.0f}", f"**{1e3 * our_part:,.0f}**", f"{part / our_part:.1f}x"),
        f"{'whole' if program.judges_whole else 'step'} {program.target}x",
        "yes" if gain >= program.target else "**no**",
        f"{outside / our_whole:.1%}",
        *(f"{size / 1e6:,.0f}" for size in sizes),
    ]
