"""From a detector's raw boxes to one crop for each object: `nms`, then `crop_boxes`, timed beside the usual way."""

import math
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import torch
import torchvision
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle
from torch import Tensor

import boxwood
import boxwood.ops

ROOT = Path(__file__).parent.parent
DETECTIONS = ROOT / "benches/data/detr_coffee_tta.npz"  # DETR-R50 on four views of the photograph
PICTURE = ROOT / "out/demo.png"
IOU_THRESHOLD, CROP_SIZE = 0.5, 160
CONFIDENT, PLAUSIBLE = 0.5, 0.01  # Scores that earn a bold box, and a large crop
COCO_NAMES = torchvision.models.detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]


def main() -> None:
    photograph = skimage.data.coffee()
    image = torch.from_numpy(photograph)  # As it was decoded: [H, W, 3] bytes.
    with np.load(DETECTIONS) as file:
        boxes, scores, labels = (torch.tensor(file[key]) for key in ("boxes", "scores", "labels"))

    keep = boxwood.ops.nms(boxes, scores, IOU_THRESHOLD)
    crops = boxwood.ops.crop_boxes(image, boxes[keep], CROP_SIZE, std=255)

    print(f"nms kept {len(keep)} of {len(boxes)} boxes; crop_boxes cropped each to {CROP_SIZE} x {CROP_SIZE}.")
    print(f"boxwood {boxwood.__version__}, {boxwood.simd_level()}, {torch.get_num_threads()} threads\n")
    assert torch.equal(keep, torchvision.ops.nms(boxes, scores, IOU_THRESHOLD))
    suppress = [partial(ops.nms, boxes, scores, IOU_THRESHOLD) for ops in (boxwood.ops, torchvision.ops)]
    race("nms", suppress[0], "torchvision", suppress[1])
    crop = partial(boxwood.ops.crop_boxes, image, boxes[keep], CROP_SIZE, std=255)
    race("crop_boxes", crop, "OpenCV", partial(crop_with_opencv, photograph, boxes[keep].numpy()))

    PICTURE.parent.mkdir(exist_ok=True)
    draw(photograph, boxes, scores, labels, keep, crops).savefig(PICTURE, dpi=100, bbox_inches="tight")
    print(f"\nWrote {PICTURE}")


def crop_with_opencv(photograph: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The same batch, but for boxes that are rounded to whole pixels, and for aliasing."""
    windows = [photograph[int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)] for x1, y1, x2, y2 in boxes.clip(min=0)]
    return cv2.dnn.blobFromImages([cv2.resize(window, (CROP_SIZE, CROP_SIZE)) for window in windows], 1 / 255)


def race(operator: str, call: Callable[[], object], peer: str, peer_call: Callable[[], object]) -> None:
    ours, theirs = milliseconds(call), milliseconds(peer_call)
    print(f"{operator:11}{ours:7.3f} ms, against {theirs:7.3f} ms in {peer + ':':13}{theirs / ours:5.1f}x the speed")


def milliseconds(call: Callable[[], object]) -> float:
    return 1e3 * statistics.median(timeit.repeat(call, number=1, repeat=15))


def draw(photograph: np.ndarray, boxes: Tensor, scores: Tensor, labels: Tensor, keep: Tensor, crops: Tensor) -> Figure:
    # Each class has a colour, and the best-scoring classes get the strongest ones.
    classes = dict.fromkeys(labels[scores.argsort(descending=True)].tolist())
    palette = ["#00e5ff", "#76ff03", "#ffea00", "#ff4fd8", *colormaps["Set3"].colors]
    colours = [palette[list(classes).index(label) % len(palette)] for label in labels.tolist()]

    def tag(axes: Axes, x: float, y: float, i: int) -> None:
        plate = {"facecolor": colours[i], "linewidth": 0, "pad": 2}
        axes.text(x, y, f"{COCO_NAMES[labels[i]]} {scores[i]:.2f}", va="top", fontsize=11, bbox=plate)

    def show(axes: Axes, title: str, indices: list[int], captioned: bool) -> None:
        axes.imshow(photograph)
        axes.set_title(title, fontsize=14, fontweight="bold")
        axes.set_axis_off()
        for i in reversed(indices):
            x1, y1, x2, y2 = boxes[i].tolist()
            confident = bool(scores[i] > CONFIDENT)
            style = {"linewidth": 2.2} if confident else {"linewidth": 0.8, "alpha": 0.6}
            axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, edgecolor=colours[i], **style))
            if confident and captioned:
                tag(axes, max(x1, 0) + 3, max(y1, 0) + 3, i)

    def gallery(panel: SubFigure, title: str, chosen: Tensor, lines: int, captioned: bool) -> None:
        panel.suptitle(title, fontsize=14, fontweight="bold")
        cells = panel.subplots(lines, math.ceil(chosen.sum() / lines)).ravel()
        for axes in cells:
            axes.set_axis_off()
        for axes, i, crop in zip(cells, keep[chosen].tolist(), crops[chosen], strict=False):
            axes.imshow(crop.permute(1, 2, 0).clamp(0, 1))
            if captioned:
                tag(axes, 3, 3, i)

    figure = Figure(figsize=(14, 10.4), layout="constrained")
    top, middle, bottom = figure.subfigures(3, height_ratios=[5.2, 3.1, 2.1])
    before, after = top.subplots(1, 2)
    show(before, f"Before: {len(boxes)} boxes from the detector", scores.argsort(descending=True).tolist(), False)
    show(after, f"After nms at IoU {IOU_THRESHOLD}: {len(keep)} boxes", keep.tolist(), True)
    plausible = scores[keep] > PLAUSIBLE
    gallery(middle, "The best survivors, cropped by crop_boxes", plausible, 1, True)
    gallery(bottom, f"The other {int((~plausible).sum())}, which score under {PLAUSIBLE}", ~plausible, 2, False)
    return figure


if __name__ == "__main__":
    main()
