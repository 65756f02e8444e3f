"""Finds the objects in a photograph with SAM, and writes them as COCO's JSON and as a picture."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from boxwood import RleMasks
from boxwood.numpy import mask_nms, masks_to_boxes
from pictures import colour_of, read_image

BATCH = 32  # Points that the model answers at once.
DUPLICATE = 0.7  # Of two masks with a higher IoU, only the better is kept.
SPECK = 2e-4  # Islands and holes below this share of the photograph are removed.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("image", type=Path, help="a photograph that Pillow reads")
    add("--output", type=Path, default=Path("out"), help="the folder for labels.json and labels.png")
    add("--model", default="facebook/sam-vit-base", help="a SAM on the Hugging Face hub, or a folder")
    add("--points", type=int, default=16, help="SAM is asked about a grid with so many points on a side")
    add("--score", type=float, default=0.88, help="keep masks whose predicted IoU is above this")
    add("--stability", type=float, default=0.92, help="keep masks that depend less on the threshold than this")
    args = parser.parse_args()
    if not 1 <= args.points <= 128:
        parser.error(f"--points must be from 1 to 128, got {args.points}")
    if (args.output / "labels.png").resolve() == args.image.resolve():
        parser.error("--output would overwrite the image")
    return args


def load_model(name: str) -> tuple[Any, Any]:
    # Imported late, because it takes seconds and a mistyped option should not wait for it.
    from transformers import AutoImageProcessor, SamModel

    return AutoImageProcessor.from_pretrained(name), SamModel.from_pretrained(name).eval()


@torch.inference_mode()
def segment(processor: Any, model: Any, image: Image.Image, args: argparse.Namespace) -> tuple[RleMasks, Tensor]:
    """Every good mask that a point of the grid leads to, with its score."""
    inputs = processor(image, return_tensors="pt")
    embeddings = model.get_image_embeddings(inputs["pixel_values"])
    # The photograph fills the top left of the model's square input.
    height, width = inputs["reshaped_input_sizes"][0].tolist()
    chain = {"via": inputs["pixel_values"].shape[2:], "window": (0, 0, height, width)}

    steps = (torch.arange(args.points) + 0.5) / args.points
    masks, scores = [], []
    for points in tqdm(torch.cartesian_prod(steps * width, steps * height).split(BATCH), desc="Segmenting"):
        outputs = model(image_embeddings=embeddings, input_points=points[None, :, None])
        is_good = outputs.iou_scores > args.score
        core, found, halo = (
            RleMasks.from_resized(outputs.pred_masks[is_good], image.size[::-1], threshold, **chain)
            for threshold in (1, 0, -1)
        )
        is_stable = core.areas > args.stability * halo.areas
        masks.append(found[is_stable])
        scores.append(outputs.iou_scores[is_good][is_stable])
    return RleMasks.concatenate(masks), torch.cat(scores)


def tidy(masks: RleMasks, scores: Tensor) -> tuple[RleMasks, Tensor]:
    """Without specks and duplicates, and the largest first, so that small objects are drawn on top."""
    speck = round(SPECK * np.prod(masks.image_size))
    masks = masks.without_small_regions(islands=speck, holes=speck)
    keep = mask_nms(masks, scores.numpy(), DUPLICATE)
    keep = keep[masks.areas[keep] > 0]
    keep = keep[np.argsort(-masks.areas[keep], kind="stable")]
    return masks[keep], scores[keep]


def data_set(name: str, masks: RleMasks, scores: Tensor) -> dict[str, Any]:
    height, width = masks.image_size
    rows = zip(masks.to_coco(), masks.areas.tolist(), masks_to_boxes(masks).tolist(), scores.tolist(), strict=True)
    return {
        "info": {"description": "Model-labelled, by SAM"},
        "images": [{"id": 1, "file_name": name, "height": height, "width": width}],
        "categories": [{"id": 1, "name": "object"}],
        "annotations": [
            {
                "id": number,
                "image_id": 1,
                "category_id": 1,
                "iscrowd": 0,
                "segmentation": runs,
                "area": area,
                "bbox": [x1, y1, x2 - x1 + 1, y2 - y1 + 1],
                "score": round(score, 4),
            }
            for number, (runs, area, (x1, y1, x2, y2), score) in enumerate(rows, 1)
        ],
    }


def main() -> None:
    args = parse_arguments()
    try:
        image = read_image(args.image)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read the image {args.image}: {error}")
    if max(image.size) > 32 * min(image.size):
        sys.exit(f"The image is {image.width} x {image.height}, too thin for SAM. Cut it into tiles.")
    try:
        args.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"Cannot write to {args.output}: {error}")
    try:
        processor, model = load_model(args.model)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"Cannot load the model {args.model}: {error}")

    masks, scores = tidy(*segment(processor, model, image, args))
    colors = [colour_of(nth) for nth in range(len(masks))]
    Image.fromarray(masks.draw(image, colors)).save(args.output / "labels.png")
    (args.output / "labels.json").write_text(json.dumps(data_set(args.image.name, masks, scores)))
    print(f"Objects: {len(masks)}. Wrote labels.json and labels.png to {args.output}")


if __name__ == "__main__":
    main()
