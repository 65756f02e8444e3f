"""Starts the example service on exported nano YOLOs, and calls it from this process over loopback.

Its answers must be those of onnxruntime with `boxwood.numpy`. Under a load of good and bad requests, its memory must
stay flat. Reading that needs Linux.
"""

import argparse
import io
import json
import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import onnxruntime
from PIL import Image

from benches import yolo
from boxwood import RleMasks
from boxwood.numpy import letterbox, mask_iou, yolo_detections

SIZE, CLIENTS, MOST_GROWTH = (192, 256), 8, 1.15
MODELS = {"detect": "yolo26n", "segment": "yolo11n-seg", "pose": "yolo11n-pose", "obb": "yolo11n-obb"}
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serving(program: Path, model: Path) -> Iterator[tuple[str, int]]:
    """Gives the address and the process."""
    with subprocess.Popen([program, model, "0"], stdout=subprocess.PIPE, text=True) as service:
        try:
            assert service.stdout is not None
            yield service.stdout.readline().split()[-1], service.pid
        finally:
            service.kill()


def post(address: str, body: bytes) -> tuple[int, Any]:
    try:
        with OPENER.open(address, body) as answer:
            return answer.status, json.load(answer)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def encoded(size: tuple[int, int], kind: str) -> bytes:
    Image.fromarray(yolo.frame(size)[..., ::-1]).save(file := io.BytesIO(), kind)
    return file.getvalue()


def compare(address: str, model: Path, task: str) -> None:
    for size in [(301, 517), (480, 333)]:
        body = encoded(size, "PNG")
        outputs = onnxruntime.InferenceSession(model).run(
            None, {"images": letterbox(Image.open(io.BytesIO(body)), SIZE)}
        )
        (expected,) = yolo_detections(outputs, SIZE, size, task, score_threshold=0.05, max_output=20)
        status, found = post(f"{address}?score_threshold=0.05&max_output=20", body)
        assert (status, [each["label"] for each in found]) == (200, expected.labels.tolist())
        fields = {"corners": expected.boxes, "keypoints": expected.keypoints, "rotated_box": expected.rotated_boxes}
        for name, values in fields.items():
            assert (name in found[0]) == (values is not None)
            assert values is None or np.allclose([each[name] for each in found], values, atol=0.1), name
        if expected.masks is not None:
            assert (
                mask_iou(RleMasks.from_coco([each["mask"] for each in found]), expected.masks).diagonal().min() > 0.98
            )
        print(f"{task}: the same {len(found)} detections in {size[0]} x {size[1]}")


def leave_early(address: str, body: bytes) -> None:
    parts = urlsplit(address)
    with socket.create_connection((parts.hostname, parts.port)) as stream:
        stream.sendall(f"POST {parts.path} HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body[:9999])


def load(address: str, process: int, rounds: int) -> None:
    jpeg, png = encoded(yolo.FULL_HD, "JPEG"), encoded((600, 400), "PNG")
    Image.new("1", (9000, 9000)).save(huge := io.BytesIO(), "PNG")
    requests = [("", jpeg, 200), ("", png, 200), ("?max_output=many", png, 400), ("", huge.getvalue(), 413)]
    requests += [("", body, 400) for body in (b"", jpeg[: len(jpeg) // 2], png[:-99], np.random.bytes(2**20))]

    def call(query: str, body: bytes, status: int) -> None:
        leave_early(address, jpeg)
        assert post(address + query, body)[0] == status, (query, len(body))

    sizes = []
    with ThreadPoolExecutor(CLIENTS) as clients:
        for _ in range(rounds):
            list(clients.map(call, *zip(*requests * 40, strict=True)))
            sizes.append(int(re.findall(r"VmRSS:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) // 1000)
    print(f"Resident MB after each {40 * len(requests)} requests: {sizes}")
    if max(sizes[rounds // 2 :]) > MOST_GROWTH * max(sizes[: rounds // 2]):
        sys.exit("The service's memory grows.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the service, built with optimisation")
    parser.add_argument("--rounds", type=int, default=12)
    args = parser.parse_args()
    for task, name in MODELS.items():
        with TemporaryDirectory() as folder:
            options = {"nms": False} if "26" in name else {}
            model = yolo.export(yolo.build(f"{name}.yaml", (187, 256), 256, 20), Path(folder), SIZE, **options)
            with serving(args.program, model) as (address, process):
                compare(address, model, task)
                if task == "segment":
                    load(address, process, args.rounds)


if __name__ == "__main__":
    main()
