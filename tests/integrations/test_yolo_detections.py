"""`letterbox` and `yolo_detections` around onnxruntime give what Ultralytics' own `predict` gives."""

import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from ultralytics import YOLO
from ultralytics.data.augment import LetterBox

from benches import yolo
from boxwood import InputError
from boxwood.numpy import letterbox, yolo_detections
from tests.support.processes import python

ROOT = Path(__file__).parents[2]
SIZE = (128, 160)
# The last has a border that is a whole number of the prototypes' cells.
FRAMES = [(217, 391), (405, 233), (61, 67), (224, 320)]
SUFFIXES = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb"}


@pytest.fixture(autouse=True)
def _threads_restored():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def assert_same(found, expected):
    theirs = (expected.boxes if expected.obb is None else expected.obb).numpy()
    assert found.labels.tolist() == theirs.cls.tolist()
    np.testing.assert_allclose(found.scores, theirs.conf, atol=1e-6)
    np.testing.assert_allclose(found.boxes, theirs.xyxy, atol=1e-3)
    assert [each is None for each in (found.masks, found.keypoints, found.rotated_boxes)] == [
        each is None for each in (expected.masks, expected.keypoints, expected.obb)
    ]
    if found.masks is not None:
        assert (found.masks.to_dense() != expected.masks.data.numpy()).mean() < 1e-5
    if found.keypoints is not None:
        np.testing.assert_allclose(found.keypoints, expected.keypoints.data.numpy(), atol=1e-3)
    if found.rotated_boxes is not None:
        np.testing.assert_allclose(found.rotated_boxes * [1, 1, 1, 1, -np.pi / 180], theirs.xywhr, atol=1e-3)


@pytest.mark.parametrize("task", SUFFIXES)
@pytest.mark.parametrize(("model", "options"), [("yolo11n", {}), ("yolo26n", {"nms": False})], ids=["11", "26"])
def test_the_answers_are_those_of_predict(model, options, task, tmp_path):
    path = yolo.export(yolo.build(f"{model}{SUFFIXES[task]}.yaml", (125, 160), 160, 20), tmp_path, SIZE, **options)
    session, theirs = onnxruntime.InferenceSession(path), YOLO(path, task)
    frames, batch, results = list(map(yolo.frame, FRAMES)), [], []
    for frame in frames:
        # OpenCV rounds its pixels, which a random network would magnify.
        pixels = LetterBox(SIZE)(image=frame)[None, ..., ::-1].transpose(0, 3, 1, 2).astype(np.float32) / 255
        assert np.abs(letterbox(frame[..., ::-1], SIZE) - pixels).max() < 1 / 255
        batch.append(session.run(None, {"images": pixels}))
        results.append(theirs.predict(frame, conf=0.02, iou=0.4, max_det=40, retina_masks=True)[0])
        assert len(results[-1]) > 2
        assert_same(*yolo_detections(batch[-1], SIZE, frame.shape, task, 0.02, 0.4, 40), results[-1])
    joined = [np.concatenate(parts) for parts in zip(*batch, strict=True)]
    for pair in zip(yolo_detections(joined, SIZE, FRAMES, task, 0.02, 0.4, 40), results, strict=True):
        assert_same(*pair)

    for other in SUFFIXES.keys() - {task}:
        with pytest.raises(InputError, match=f'for the task "{other}"'):
            yolo_detections(joined, SIZE, FRAMES, other)
    if task == "segment":
        with pytest.raises(InputError, match='for the task "detect"'):
            yolo_detections(joined[0], SIZE, FRAMES)


def test_the_guides_example_runs_without_torch(tmp_path):
    model = yolo.export(yolo.build("yolo11n-seg.yaml", (480, 640)), tmp_path, (640, 640))
    model.rename(tmp_path / "yolo11n-seg.onnx")
    Image.fromarray(yolo.frame((480, 640))[..., ::-1]).save(tmp_path / "street.jpg")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/yolo.md").read_text("utf-8"), re.DOTALL)
    check = "assert len(found) and 'torch' not in sys.modules"
    python("-c", f"import os, sys\nos.chdir({str(tmp_path)!r})\n{code}{check}")
