"""An exported segmenter in onnxruntime, from a frame to boxes and COCO's masks, with no torch on the way."""

import time
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from boxwood.numpy import letterbox, yolo_detections

from . import yolo
from .results import TARGET_THREADS
from .text import milliseconds

NAME = "YOLO11n-seg in onnxruntime"
SIZE, TARGET_SHARE = (640, 640), 0.05
HEADER = ["Program", "Detections", "letterbox, ms", "Network", "yolo_detections", "to_coco", "Share", "Target", "Met"]
METHOD = f"""\
From a 1080p frame to boxes and the masks as COCO's strings, at an input of 640 x 640 and on {TARGET_THREADS} threads.
The weights are random, and scaled to give realistic boxes. The share is that of all but the network."""


def measure(rounds: int) -> Iterator[list[str]]:
    """Lines of `HEADER`."""
    runtime, frame = import_module("onnxruntime"), yolo.frame()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = TARGET_THREADS
    with TemporaryDirectory() as folder:
        path = yolo.export(yolo.build(yolo.CONFIGURATIONS["segment"]), Path(folder), SIZE)
        session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    for most in (20, 100):
        marks = []
        for _ in range(3 * rounds):
            start, images = time.perf_counter(), letterbox(frame[..., ::-1], SIZE)
            prepared, outputs = time.perf_counter(), session.run(None, {"images": images})
            ran, (found,) = time.perf_counter(), yolo_detections(outputs, SIZE, frame.shape, "segment", 0.05, 0.7, most)
            assert found.masks is not None
            decoded, _strings = time.perf_counter(), found.masks.to_coco()
            marks.append([start, prepared, ran, decoded, time.perf_counter()])
        stages = np.median(np.diff(marks), axis=0)
        share = 1 - stages[1] / stages.sum()
        verdict = [f"{share:.1%}", f"below {TARGET_SHARE:.0%}", "yes" if share < TARGET_SHARE else "**no**"]
        yield [NAME, str(len(found)), *map(milliseconds, stages), *verdict]
