"""Trains nano YOLOs on generated crowds, with and without `boxwood run`, and compares the curves and the metrics.

Training magnifies any change of rounding. So a third run, also without boxwood, starts from weights that differ by one
rounding, and shows how far apart two right runs end.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

SIDE, OBJECTS, BATCH = 128, 25, 8
IMAGES = {"train": 96, "val": 16}
COLOURS = [(60, 60, 240), (240, 220, 60)]
OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
FIRST_STEP, LAST_EPOCH, METRIC = 1e-4, 0.05, 0.1
"""The relative differences that are allowed in two losses, and the absolute one in mAP50."""


def write_data(folder: Path, model: str) -> None:
    """Slanted bars of two colours. Their corners are the masks, the oriented boxes and the key points."""
    random = np.random.default_rng(0)
    for part, count in IMAGES.items():
        for kind in ("images", "labels"):
            (folder / kind / part).mkdir(parents=True)
        for nth in range(count):
            image, lines = random.integers(40, size=(SIDE, SIDE, 3), dtype=np.uint8), []
            for cell in random.permutation(36)[:OBJECTS]:
                centre, label = 14 + 20 * np.array(divmod(cell, 6)) + random.uniform(-3, 3, 2), random.integers(2)
                corners = cv2.boxPoints((centre, random.uniform([12, 7], [18, 11]), random.uniform(0, 180)))
                cv2.fillConvexPoly(image, corners.round().astype(np.int32), COLOURS[label])
                numbers = corners.ravel() / SIDE
                if "pose" in model:
                    numbers = np.concatenate([corners.mean(0) / SIDE, np.ptp(corners, axis=0) / SIDE, numbers])
                lines.append(" ".join(map(str, [label, *numbers.round(5)])))
            cv2.imwrite(str(folder / f"images/{part}/{nth}.png"), image)
            (folder / f"labels/{part}/{nth}.txt").write_text("\n".join(lines))
    description = f"path: {folder}\ntrain: images/train\nval: images/val\nnames: [red, cyan]\nkpt_shape: [4, 2]\n"
    (folder / "data.yaml").write_text(description)


def train(model: str, folder: Path, epochs: int, nudged: bool) -> None:
    """Ultralytics' own trainer, which writes what it saw to `result.json`. Under torchrun, each process has a share."""
    import torch
    from ultralytics import YOLO

    yolo, steps = YOLO(f"{model}.yaml"), []
    kind = yolo.task_map[yolo.task]["trainer"]

    class Trainer(kind):  # type: ignore[valid-type,misc]
        """Ultralytics shares work only between GPUs. This lets two processes on the CPU do so."""

        def _setup_ddp(self) -> None:
            torch.distributed.init_process_group("gloo")

        def final_eval(self) -> None:
            """It asks for a GPU. The last epoch has been validated already."""

        def train(self) -> None:
            self.world_size = int(os.environ["WORLD_SIZE"])
            parallel = torch.nn.parallel.DistributedDataParallel
            initialise = parallel.__init__
            parallel.__init__ = lambda *args, device_ids, **options: initialise(*args, **options)  # type: ignore
            self._do_train()

    def nudge(trainer: Any) -> None:
        for weights in trainer.model.parameters():
            weights.data *= 1 + 2**-23 * nudged

    yolo.add_callback("on_train_start", nudge)
    yolo.add_callback("on_train_batch_end", lambda trainer: steps.append(float(trainer.loss.detach().sum())))
    settings = {"imgsz": SIDE, "batch": BATCH, "nbs": BATCH, "optimizer": "AdamW", "lr0": 0.004, "warmup_epochs": 0}
    settings |= {"mosaic": 0, "scale": 0.1, "hsv_h": 0, "val": False, "plots": False, "device": "cpu", "amp": False}
    trainer = Trainer if "WORLD_SIZE" in os.environ else None
    yolo.train(trainer, data=folder / "data.yaml", epochs=epochs, project=folder, **settings)
    if os.environ.get("RANK", "0") == "0":
        found = {name: value for name, value in yolo.trainer.metrics.items() if "mAP50(" in name}
        curve = np.reshape(steps, (epochs, -1)).mean(1).tolist()
        (folder / "result.json").write_text(json.dumps({"first step": steps[0], "epochs": curve, "metrics": found}))


def compare(model: str, epochs: int, processes: int) -> bool:
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", str(processes)] if processes > 1 else []
    runs = {"without": ([], []), "nudged": ([], ["--nudged"]), "with": ([sys.executable, "-m", "boxwood", "run"], [])}
    results = {}
    print(f"{model}, {processes} process{'es' * (processes > 1)}")
    for name, (prefix, flags) in runs.items():
        with TemporaryDirectory() as folder:
            write_data(Path(folder), model)
            command = [sys.executable, *launcher, __file__, model, "--epochs", str(epochs), "--inside", folder, *flags]
            report = ["--report"] if prefix else []
            done = subprocess.run(
                [*prefix, *report, *command], env=os.environ | OFFLINE, capture_output=True, text=True, check=False
            )
            if done.returncode or (prefix and "Assigner._forward: took 0" in done.stderr):
                sys.exit(done.stdout + done.stderr)
            results[name] = result = json.loads((Path(folder) / "result.json").read_text())
        curve = " ".join(f"{loss:.2f}" for loss in result["epochs"])
        scores = " ".join(f"{metric.partition('/')[2]} {value:.3f}" for metric, value in result["metrics"].items())
        print(f"  {name:8} first step {result['first step']:.4f}, epochs {curve}, {scores}", flush=True)
    print(*(line for line in done.stderr.splitlines() if "utils.tal" in line or "utils.loss" in line), sep="\n")
    ours, theirs = results["with"], results["without"]
    return (
        "Assigner._forward: took" in done.stderr
        and abs(ours["first step"] / theirs["first step"] - 1) < FIRST_STEP
        and abs(ours["epochs"][-1] / theirs["epochs"][-1] - 1) < LAST_EPOCH
        and all(abs(value - theirs["metrics"][name]) < METRIC for name, value in ours["metrics"].items())
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", metavar="MODEL", help="such as yolo11n-seg or yolo26n-obb")
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--processes", type=int, default=1, help="more than one are started by torchrun")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--nudged", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.inside:
        train(args.models[0], args.inside, args.epochs, args.nudged)
    elif failed := [model for model in args.models if not compare(model, args.epochs, args.processes)]:
        sys.exit(f"The runs differ for {', '.join(failed)}.")


if __name__ == "__main__":
    main()
