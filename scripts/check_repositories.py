"""Runs the last step of each recipe in the guide to research repositories, on generated data and random weights.

The folder holds the checkouts, each prepared as the guide says, with its environment in `.venv`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import torchvision
from PIL import Image, ImageDraw

ROOT = Path(__file__).parents[1]
SIDE = 160
# COCO's numbers have gaps, and detectron2 insists on its names.
CATEGORIES = torchvision.models.detection.FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]


def last_steps() -> dict[str, str]:
    """By the name of the checkout's folder."""
    sections = (ROOT / "docs/guides/repositories.md").read_text("utf-8").split("\n## ")
    blocks = (re.findall(r"```sh\n(.*?)```", section, re.DOTALL) for section in sections)
    return {clone[1]: each[-1] for each in blocks if each and (clone := re.search(r"&& cd (\S+)", each[0]))}


def write_coco(folder: Path) -> None:
    """Two pictures of rectangles in each split."""
    generator = np.random.default_rng(0)
    (folder / "annotations").mkdir(parents=True)
    categories = [{"id": number, "name": name} for number, name in enumerate(CATEGORIES) if number and name != "N/A"]
    for split in "train2017", "val2017":
        (folder / split).mkdir()
        images, annotations = [], []
        for number in 1, 2:
            picture = Image.new("RGB", (SIDE, SIDE), "gray")
            for x, y, width, height in generator.integers(20, SIDE // 2, (3, 4)).tolist():
                outline = [x, y, x + width, y, x + width, y + height, x, y + height]
                ImageDraw.Draw(picture).polygon(outline, tuple(generator.integers(256, size=3).tolist()))
                shape = {"bbox": [x, y, width, height], "area": width * height, "segmentation": [outline]}
                annotations.append(
                    {"id": len(annotations) + 1, "image_id": number, "category_id": 1, "iscrowd": 0} | shape
                )
            picture.save(folder / split / f"{number}.jpg")
            images.append({"id": number, "file_name": f"{number}.jpg", "width": SIDE, "height": SIDE})
        contents = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        (folder / f"annotations/instances_{split}.json").write_text(json.dumps(contents))


def prepare(folder: Path) -> dict[str, str]:
    """The variables that the guide's commands read."""
    write_coco(folder / "coco")
    # It stands in for the backbone that two of the repositories download.
    (checkpoints := folder / "hub/checkpoints").mkdir(parents=True)
    backbone = torchvision.models.resnet50(zero_init_residual=True)
    torch.save(backbone.state_dict(), checkpoints / Path(torchvision.models.ResNet50_Weights.IMAGENET1K_V1.url).name)
    torch.save({"model": {}}, folder / "nothing.pth")
    paths = {"DATA": folder, "TORCH_HOME": folder, "BOXWOOD": ROOT, "PHOTO": folder / "coco/val2017/1.jpg"}
    return {name: str(path) for name, path in (paths | {"GROUNDING_WEIGHTS": folder / "nothing.pth"}).items()}


def passes(checkout: Path, commands: str, variables: dict[str, str]) -> bool:
    """Nothing but the environment is on the path, so no compiler is."""
    with TemporaryDirectory() as output:
        environment = os.environ | variables | {"OUT": output, "PATH": str(checkout / ".venv/bin")}
        return subprocess.run(["/bin/sh", "-ec", commands], cwd=checkout, env=environment).returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="run only these checkouts")
    args = parser.parse_args()
    steps = {name: step for name, step in last_steps().items() if name in args.names or not args.names}
    found = [name for name in steps if (args.folder / name / ".venv").is_dir()]
    if not found:
        parser.error(f"{args.folder} has no checkout with a .venv among: {', '.join(last_steps())}")
    with TemporaryDirectory() as folder:
        variables = prepare(Path(folder))
        outcomes = {name: passes((args.folder / name).resolve(), steps[name], variables) for name in found}
    for name in steps:
        print(f"{name:<18}{'not there' if name not in outcomes else 'passed' if outcomes[name] else 'FAILED'}")
    sys.exit(not all(outcomes.values()))


if __name__ == "__main__":
    main()
