"""Runs detectron2's `tools/train_net.py` on a rotated R-CNN, for which it has no settings or loader of its own.

Put detectron2's checkout and its `tools` on the path. Pass that script's arguments, with a configuration of Faster
R-CNN with an FPN. The objects of a data set with upright boxes get an angle of 0.
"""

from typing import Any

import torch
import train_net
from detectron2.data import DatasetMapper, build_detection_train_loader
from detectron2.engine import default_argument_parser
from detectron2.evaluation import RotatedCOCOEvaluator
from detectron2.structures import RotatedBoxes

SETTINGS = {
    "PROPOSAL_GENERATOR.NAME": "RRPN",
    "ANCHOR_GENERATOR.NAME": "RotatedAnchorGenerator",
    "ANCHOR_GENERATOR.ANGLES": "[[-45, 0, 45]]",
    "RPN.BBOX_REG_WEIGHTS": "(1, 1, 1, 1, 1)",
    "ROI_HEADS.NAME": "RROIHeads",
    "ROI_BOX_HEAD.POOLER_TYPE": "ROIAlignRotated",
    "ROI_BOX_HEAD.BBOX_REG_WEIGHTS": "(10, 10, 5, 5, 1)",
}


class RotatedMapper(DatasetMapper):
    def __call__(self, record: dict[str, Any]) -> dict[str, Any]:
        sample: dict[str, Any] = super().__call__(record)
        starts, ends = sample["instances"].gt_boxes.tensor.split(2, 1)
        boxes = torch.cat([(starts + ends) / 2, ends - starts, torch.zeros(len(starts), 1)], 1)
        sample["instances"].gt_boxes = RotatedBoxes(boxes)
        return sample


class Trainer(train_net.Trainer):
    @classmethod
    def build_train_loader(cls, cfg: Any) -> Any:
        return build_detection_train_loader(cfg, mapper=RotatedMapper(cfg, is_train=True))

    @classmethod
    def build_evaluator(cls, cfg: Any, dataset_name: str, output_folder: str | None = None) -> Any:
        return RotatedCOCOEvaluator(dataset_name, output_dir=output_folder or cfg.OUTPUT_DIR)


if __name__ == "__main__":
    args = default_argument_parser().parse_args()
    args.opts = [word for name, value in SETTINGS.items() for word in (f"MODEL.{name}", value)] + args.opts
    train_net.Trainer = Trainer
    train_net.main(args)
