"""The program that `test_mmdet.py` runs: tiny detectors, of which one is trained by mmengine with a spawned worker."""

import json
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
from PIL import Image

import boxwood
from tests.integrations.mmcv import models

# Not under `__main__`, because a spawned worker imports this file and then mmcv afresh.
patch = boxwood.patch_mmcv()

SIZE = 128
FAMILIES = ["soft-nms", "pisa", "ga-retinanet", "dyhead", "deformable-detr"]


def shrunk(name):
    """An eighth of the backbone's width, and fewer boxes and layers."""
    loaded = models.config("mmdet", name)
    model = loaded.model
    model.backbone.update(stem_channels=8, base_channels=8)
    neck = model.neck[0] if isinstance(model.neck, list) else model.neck
    neck.in_channels = [channels // 8 for channels in neck.in_channels]
    models.override(model, num=32, max_per_img=20, num_layers=1, num_blocks=1, stacked_convs=1, fc_out_channels=32)
    return loaded


def train_and_detect(folder):
    """As `tools/train.py` does, on one image. The checkpoint is then loaded as a user's would be."""
    from mmdet.apis import inference_detector, init_detector
    from mmengine.runner import Runner

    Image.fromarray(np.random.RandomState(0).randint(256, size=(SIZE, SIZE, 3), dtype=np.uint8)).save(folder / "1.png")
    labels = {
        "images": [{"id": 1, "file_name": "1.png", "width": SIZE, "height": SIZE}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [20, 30, 60, 50], "area": 3000}],
        "categories": [{"id": 1, "name": "person"}],
    }
    (folder / "labels.json").write_text(json.dumps(labels))
    loaded = shrunk(models.chosen(["soft-nms"])[0][1])
    for loader in (loaded.train_dataloader, loaded.test_dataloader):
        models.override(loader, scale=(SIZE, SIZE), num_workers=1, data_root=str(folder), ann_file="labels.json")
        loader.dataset.data_prefix = {"img": ""}
    loaded.update(work_dir=str(folder), val_cfg=None, val_dataloader=None, val_evaluator=None, log_level="ERROR")
    loaded.train_cfg.max_epochs = 1
    loaded.train_dataloader.multiprocessing_context = "spawn"
    runner = Runner.from_cfg(loaded)
    runner.train()
    model = init_detector(loaded, str(folder / "epoch_1.pth"), device="cpu")
    return {"steps": runner.iter, "detections": len(inference_detector(model, str(folder / "1.png")).pred_instances)}


if __name__ == "__main__":
    with models.counting(import_module("mmcv._ext")) as counts:
        for package, name in models.chosen(FAMILIES):
            models.check(models.build(shrunk(name)), package, SIZE)
    report = train_and_detect(Path(sys.argv[1])) | {"called": list(counts), "patch": str(patch)}
    print(json.dumps(report))
