"""Finds objects in an image too large for a detector: runs it on overlapping tiles, and merges what it finds."""

import argparse
import itertools
import math
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from tqdm import tqdm

from boxwood import RleMasks
from boxwood.ops import batched_nms, merge_boxes
from pictures import colour_of, read_image

Window = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels."""
Detections = tuple[Tensor, Tensor, Tensor]
"""Boxes, scores and labels."""

EDGE = 0.01  # A box this near the side of its tile, as a share of the tile, may have been cut by it.
FRAGMENT = 0.7  # A cut box with this share of its area inside a larger one is a part of that object.


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    add = parser.add_argument
    add("image", type=Path, help="any picture that Pillow reads")
    add("--output", type=Path, default=Path("out/detections.png"), help="the picture to write")
    add("--model", default="facebook/detr-resnet-50", help="a name on the Hugging Face hub, or a folder")
    add("--segmenter", help="a SAM, such as facebook/sam-vit-base, to outline the objects with")
    add("--tile", type=int, default=800, help="the side of a tile, in pixels")
    add("--overlap", type=int, help="the least overlap of tiles, in pixels; None is a quarter of a tile")
    add("--score", type=float, default=0.9, help="keep detections that score above this")
    add("--iou", type=float, default=0.5, help="merge boxes of one class that overlap more than this")
    args = parser.parse_args()
    if args.tile < 32:
        parser.error(f"--tile must be 32 or more, got {args.tile}")
    args.overlap = args.tile // 4 if args.overlap is None else args.overlap
    if not 0 <= args.overlap < args.tile:
        parser.error(f"--overlap must be from 0 to {args.tile - 1}, below --tile, got {args.overlap}")
    for name in ("score", "iou"):
        if not 0 <= getattr(args, name) <= 1:
            parser.error(f"--{name} must be from 0 to 1, got {getattr(args, name)}")
    if Image.registered_extensions().get(args.output.suffix.lower()) not in Image.SAVE or args.output.is_dir():
        parser.error(f"--output must name a picture, such as a .png or .jpg file, got {args.output}")
    if args.output.resolve() == args.image.resolve():
        parser.error("--output would overwrite the image")
    return args


def load_detector(name: str) -> tuple[Any, Any]:
    # Imported late, because it takes seconds and a mistyped option should not wait for it.
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    model = AutoModelForObjectDetection.from_pretrained(name)
    return AutoImageProcessor.from_pretrained(name), model.eval()


def load_segmenter(name: str) -> tuple[Any, Any]:
    from transformers import SamModel, SamProcessor

    return SamProcessor.from_pretrained(name), SamModel.from_pretrained(name).eval()


def windows(width: int, height: int, tile: int, overlap: int) -> list[Window]:
    """The fewest evenly spaced tiles that cover the image."""

    def spans(length: int) -> list[tuple[int, int]]:
        if length <= tile:
            return [(0, length)]
        steps = math.ceil((length - tile) / (tile - overlap))
        return [(start, start + tile) for start in (step * (length - tile) // steps for step in range(steps + 1))]

    return [(x1, y1, x2, y2) for (y1, y2), (x1, x2) in itertools.product(spans(height), spans(width))]


@torch.inference_mode()
def detect(processor: Any, model: Any, tile: Image.Image, score: float) -> Detections:
    # A thin strip is padded, or the processor would shrink it to no pixels at all.
    padded = tile.crop((0, 0, max(tile.width, tile.height // 8), max(tile.height, tile.width // 8)))
    outputs = model(**processor(images=padded, return_tensors="pt"))
    found = processor.post_process_object_detection(outputs, threshold=score, target_sizes=[padded.size[::-1]])[0]
    boxes = found["boxes"].clamp(torch.zeros(4), torch.tensor(tile.size * 2))
    is_inside = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return boxes[is_inside], found["scores"][is_inside], found["labels"][is_inside]


@torch.inference_mode()
def outline(processor: Any, model: Any, image: Image.Image, window: Window, boxes: Tensor) -> RleMasks:
    """A mask in the whole image for each of a tile's boxes."""
    tile = image.crop(window)
    if len(boxes) == 0:
        return RleMasks.from_coco([], image.size[::-1])
    inputs = processor(tile, input_boxes=[boxes.tolist()], input_data_format="channels_last", return_tensors="pt")
    logits = model(**inputs, multimask_output=False).pred_masks
    via, shown = inputs["pixel_values"].shape[2:], inputs["reshaped_input_sizes"][0].tolist()
    masks = RleMasks.from_resized(logits, tile.size[::-1], via=via, window=(0, 0, *shown))
    return masks.placed(*window[:2], image.size[::-1])


def merge(tiles: dict[Window, Detections], size: tuple[int, int], iou: float) -> tuple[Detections, Tensor]:
    """One box for each object, in the image's coordinates, from boxes in those of each tile.

    It also gives the object that each of those is a part of, or -1 for a duplicate.
    """
    parts = []
    for window, (boxes, scores, labels) in tiles.items():
        sides = torch.tensor(window)
        boxes = boxes + sides[:2].repeat(2)
        near = (boxes - sides).abs() <= EDGE * (sides[2:] - sides[:2]).repeat(2)
        is_inner_side = sides != torch.tensor([0, 0, *size])
        parts.append((boxes, scores, labels, (near & is_inner_side).any(1)))
    boxes, scores, labels, is_cut = map(torch.cat, zip(*parts, strict=True))

    # Boxes that were seen whole rank above all that were cut.
    objects = torch.full_like(labels, -1)
    distinct = batched_nms(boxes, scores - is_cut.float(), labels, iou)
    boxes, scores, labels, is_cut = boxes[distinct], scores[distinct], labels[distinct], is_cut[distinct]

    # A small piece of an object has too low an IoU with the whole for NMS to drop it.
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    unions, _, largest, groups = merge_boxes(boxes, areas, FRAGMENT, labels, metric="ios")
    # A box that was seen whole stays as it is, even inside another. A cut one stays if it is the largest of its group.
    keep = (~is_cut).index_fill(0, largest, True)
    boxes = torch.where(is_cut[:, None], boxes.index_copy(0, largest, unions), boxes)
    places = keep.cumsum(0) - 1
    objects[distinct] = torch.where(keep, places, places[largest[groups]])
    return (boxes[keep], scores[keep], labels[keep]), objects


def draw(image: Image.Image, detections: Detections, names: dict[int, str]) -> None:
    stroke = max(2, min(image.size) // 400)
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(6 * stroke)
    for box, score, label in zip(*(values.tolist() for values in detections), strict=True):
        colour = colour_of(label)
        corner, caption = (box[0] + stroke, box[1] + stroke), f"{names[label]} {score:.2f}"
        canvas.rectangle(box, outline=colour, width=stroke)
        canvas.rectangle(canvas.textbbox(corner, caption, font, anchor="lt"), fill=colour)
        canvas.text(corner, caption, "black", font, anchor="lt")


def main() -> None:
    args = parse_arguments()
    try:
        image = read_image(args.image)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot read the image {args.image}: {error}")
    try:
        args.output.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"Cannot write {args.output}: {error}")
    try:
        processor, model = load_detector(args.model)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"Cannot load the detector {args.model}: {error}")
    try:
        segmenter = args.segmenter and load_segmenter(args.segmenter)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"Cannot load the segmenter {args.segmenter}: {error}")

    tiles = {
        window: detect(processor, model, image.crop(window), args.score)
        for window in tqdm(windows(*image.size, args.tile, args.overlap), desc="Detecting", unit="tile")
    }
    (boxes, scores, labels), objects = merge(tiles, image.size, args.iou)
    if segmenter:
        pieces = RleMasks.concatenate(
            outline(*segmenter, image, window, found[0])
            for window, found in tqdm(tiles.items(), desc="Outlining", unit="tile")
        )
        masks = pieces[objects >= 0].united(objects[objects >= 0])
        image = Image.fromarray(masks.draw(image, [colour_of(label) for label in labels.tolist()]))

    names = model.config.id2label
    print(f"Tiles: {len(tiles)}. Boxes: {sum(len(found[0]) for found in tiles.values())}. Objects: {len(boxes)}.")
    for label, count in Counter(labels.tolist()).most_common():
        print(f"{count:5} {names[label]}")
    draw(image, (boxes, scores, labels), names)
    try:
        image.save(args.output)
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot write {args.output}: {error}")
    print(f"Wrote {args.output}")


if __name__ == "__main__":
    main()
