"""rfdetr's masks, which it enlarges to floats and then compares."""

from collections.abc import Iterator

import torch

from boxwood._integrations.deferred import rows
from boxwood._integrations.replacing import trial
from boxwood._integrations.replacing.row import Call
from boxwood._integrations.rfdetr import POSTPROCESS


def _trial(generator: torch.Generator) -> Iterator[Call]:
    chosen = torch.tensor([[2, 0]])
    yield {
        "out_masks": trial.uniform(generator, 1, 3, 4, 4) - 0.5,
        "scores": trial.uniform(generator, 1, 2),
        "labels": chosen,
        "boxes": trial.boxes(generator, 2)[None],
        "topk_boxes": chosen,
        "target_sizes": torch.tensor([[9, 14]]),
    }


ROW = rows.resizing(f"{POSTPROCESS}:PostProcess._postprocess_masks", _trial)
