"""Ultralytics models with random weights that give realistic boxes, a small data set for each, and their times."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import skimage.data
import torch
from numpy.typing import NDArray

import boxwood

from .calibration import calibrate
from .clock import without_and_with

CONFIGURATIONS = {
    "detect": "yolo11n.yaml",
    "segment": "yolo11n-seg.yaml",
    "pose": "yolo11n-pose.yaml",
    "obb": "yolo11n-obb.yaml",
}
FULL_HD = (1080, 1920)
FULL_MASKS = "predict with full-resolution masks"
TARGET_SPEED_UP, TARGET_SHARE = 3, 0.05
HEADER = [
    "Program",
    "Unpatched, ms",
    "Patched, ms",
    "Speed-up",
    "Post-processing, unpatched",
    "Patched",
    "Target",
    "Met",
]
METHOD = """\
Ultralytics' times are its own, for one image, and it chooses the number of threads. `predict` finds 50 detections in a
1080p frame, and `val` keeps up to 300 in each of three 360 x 640 photographs."""


def ultralytics() -> Any:
    """Imported late, because it takes seconds and changes settings of the whole process."""
    return import_module("ultralytics")


def frame(size: tuple[int, int] = FULL_HD) -> NDArray[np.uint8]:
    """A photograph as OpenCV would read it."""
    return cv2.resize(skimage.data.coffee()[..., ::-1], size[::-1])


def shifts(size: tuple[int, int]) -> list[NDArray[np.uint8]]:
    """The `frame`, and two copies that are rolled sideways."""
    return [np.roll(frame(size), size[1] // 8 * nth, 1) for nth in range(3)]


def branches(head: Any, suffix: str) -> list[Any]:
    return [branch for name, part in head.named_children() if name.endswith(suffix) for branch in part]


@torch.no_grad()
def build(configuration: str, size: tuple[int, int] = FULL_HD, side: int = 640, detections: int = 50) -> Any:
    """A `YOLO` that finds about so many `detections` in a wide `frame` of this `size`, which it shrinks to `side`."""
    torch.manual_seed(0)
    yolo = ultralytics().YOLO(configuration)
    head = yolo.model.model[-1]
    # A head has a branch for each level, for boxes, for classes, and for masks, key points or angles.
    # YOLO26 has the last layer for key points apart.
    boxes, classes, others = (
        [branch[-1] if isinstance(branch, torch.nn.Sequential) else branch for branch in branches(head, suffix)]
        for suffix in ("cv2", "cv3", "cv4_kpts" if hasattr(head, "cv4_kpts") else "cv4")
    )
    # Padded as Ultralytics will pad them.
    rows = round(side * size[0] / size[1])
    images = np.stack([cv2.resize(image, (side, rows))[..., ::-1] for image in shifts(size)])
    images = np.pad(images, [(0, 0), (-rows % 32 // 2,) * 2, (0, 0), (0, 0)], constant_values=114)
    spreads = dict.fromkeys([*boxes, *others], 1.0) | dict.fromkeys(classes, 3.0)
    for layer in yolo.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # Activations stay nearly linear. Otherwise a deep random network is chaotic, and scores saturate.
            layer.weight.fill_(0.5)
            layer.bias.fill_(1)
    calibrate(yolo.model, spreads, torch.tensor(images).permute(0, 3, 1, 2) / 255)
    for layer in boxes:
        # Each side is a few cells from the centre: as the mean of a distribution over distances, or directly.
        layer.bias += -0.4 * torch.arange(head.reg_max).repeat(4) if head.reg_max > 1 else 3
    for layer in classes:
        layer.bias -= 12  # Or the best scores would round to 1.
    for layer in others:
        layer.bias += 0.5  # Masks then fill most of their boxes, as real ones do.
    yolo.overrides["imgsz"] = side
    # Predicting fuses a model's layers, so a copy does it.
    copy = ultralytics().YOLO(configuration)
    copy.model.load_state_dict(yolo.model.state_dict())
    best = copy.predict(frame(size=size), imgsz=side, conf=1e-7, max_det=detections + 1)[0]
    least = (best.obb if best.boxes is None else best.boxes).conf[-2:].double().logit().mean()
    for layer in classes:
        layer.bias += torch.tensor(0.25).logit() - least
    return yolo


def export(yolo: Any, folder: Path, size: tuple[int, int], **options: Any) -> Path:
    """Writes an ONNX file for inputs of this `size`."""
    yolo.model.pt_path = str(folder / "model.pt")  # The file goes beside the weights.
    return Path(yolo.export(format="onnx", imgsz=size, simplify=False, verbose=False, **options))


def trainable(configuration: str) -> Any:
    """The network of a new `YOLO`, whose `loss` takes a batch. Its boxes are small, as they are after a few epochs."""
    model = ultralytics().YOLO(configuration).model.train().requires_grad_()
    model.args = ultralytics().cfg.get_cfg()
    head = model.model[-1]
    with torch.no_grad():
        for branch in branches(head, "cv2"):
            branch[-1].bias.copy_(-0.6 * torch.arange(head.reg_max).repeat(4) if head.reg_max > 1 else 1.5)
    return model


def data_set(yolo: Any, folder: Path, size: tuple[int, int] = (360, 640)) -> Path:
    """Writes shifts of a photograph, labelled with half of the model's own detections. Returns the description."""
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    for nth, image in enumerate(shifts(size)):
        cv2.imwrite(str(folder / f"images/{nth}.png"), image)
        rows = _labels(yolo.predict(image, conf=0.001, max_det=30)[0])[::2]
        (folder / f"labels/{nth}.txt").write_text(
            "".join(" ".join(f"{number:g}" for number in row) + "\n" for row in rows)
        )
    names = [str(label) for label in range(len(yolo.names))]
    description = folder / "data.yaml"
    description.write_text(f"path: {folder}\ntrain: images\nval: images\nnames: {names}\nkpt_shape: [17, 3]\n")
    return description


def _labels(result: Any) -> list[list[float]]:
    """Each detection's class and normalised shape."""
    if result.obb is not None:
        labels, shapes = result.obb.cls, list(result.obb.xyxyxyxyn.numpy())
    elif result.masks is not None:
        labels, shapes = result.boxes.cls, result.masks.xyn
    elif result.keypoints is not None:
        points = torch.nn.functional.pad(result.keypoints.xyn, (0, 1), value=1).flatten(1)
        labels, shapes = result.boxes.cls, list(torch.cat([result.boxes.xywhn, points], 1).numpy())
    else:
        labels, shapes = result.boxes.cls, list(result.boxes.xywhn.numpy())
    rows = [[label, *shape.clip(0, 1).ravel().tolist()] for label, shape in zip(labels.tolist(), shapes, strict=True)]
    return [row for row in rows if result.masks is None or len(row) > 6]


def compare(run: Callable[[], dict[str, float]], rounds: int) -> list[float]:
    """`run` returns Ultralytics' times by stage. Gives the total and post-processing, unpatched and then patched."""
    return [
        statistics.median(map(measure, stages[1:]))
        for stages in without_and_with(boxwood.patch_ultralytics, run, rounds + 1)
        for measure in (lambda times: sum(times.values()), lambda times: times["postprocess"])
    ]


def measure(task: str, rounds: int) -> Iterator[list[str]]:
    """The lines of `HEADER` for a nano model."""
    yolo, image = build(CONFIGURATIONS[task]), frame()

    def predict(retina_masks: bool) -> dict[str, float]:
        times: dict[str, float] = yolo.predict(image, conf=0.25, max_det=300, retina_masks=retina_masks)[0].speed
        return times

    with TemporaryDirectory() as folder:
        data = data_set(yolo, Path(folder) / "data")
        runs = {
            "predict": partial(predict, False),
            "val": lambda: yolo.val(data=str(data), plots=False, project=folder).speed,
        }
        if task == "segment":
            runs[FULL_MASKS] = partial(predict, True)
        for name, run in runs.items():
            before, post_before, after, post_after = compare(run, rounds)
            target, is_met = (
                (f"{TARGET_SPEED_UP}x", before / after >= TARGET_SPEED_UP)
                if name == FULL_MASKS
                else (f"share below {TARGET_SHARE:.0%}", post_after / after < TARGET_SHARE)
            )
            times = [f"{before:.0f}", f"**{after:.0f}**", f"{before / after:.2f}x"]
            shares = [f"{post_before / before:.1%}", f"{post_after / after:.1%}"]
            yield [f"YOLO11n {task}, {name}", *times, *shares, target, "yes" if is_met else "**no**"]
