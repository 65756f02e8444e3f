"""Exports a small detector, runs it in the C++ program beside this file, and compares the result with eager mode."""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from boxwood.ops import DeformConv2d, nms, roi_align

HEIGHT, WIDTH, STRIDE = 48, 64, 4


class Detector(nn.Module):
    """Proposes a box at each place of a feature map, and describes those that NMS keeps."""

    def __init__(self) -> None:
        super().__init__()
        self.offsets = nn.Conv2d(3, 2 * STRIDE**2, STRIDE, STRIDE)
        self.features = DeformConv2d(3, 8, STRIDE, STRIDE)
        corners = STRIDE * torch.cartesian_prod(torch.arange(HEIGHT // STRIDE), torch.arange(WIDTH // STRIDE)).flip(1)
        self.anchors = nn.Buffer(torch.cat([corners - 8.0, corners + 8.0], 1))

    def forward(self, image: Tensor) -> Tensor:
        features = self.features(image, self.offsets(image))
        places = features[0].flatten(1).T
        boxes, scores = self.anchors + places[:, :4], places[:, 4]
        kept = boxes[nms(boxes, scores, 0.3, score_threshold=0.0)]
        pooled = roi_align(features, [kept], 2, spatial_scale=1 / STRIDE, aligned=True)
        return torch.cat([kept, pooled.flatten(1)], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="main.cpp, compiled")
    program = parser.parse_args().program

    torch.manual_seed(0)
    model = Detector().eval().requires_grad_(False)
    example, image = torch.randn(2, 1, 3, HEIGHT, WIDTH)
    with tempfile.TemporaryDirectory() as folder:
        package = str(Path(folder) / "detector.pt2")
        # These only shorten the compilation.
        options = {"aot_inductor.precompile_headers": False, "cpp.vec_isa_ok": False}
        torch._inductor.aoti_compile_and_package(
            torch.export.export(model, (example.clone(),)), package_path=package, inductor_configs=options
        )
        command = [program, package, str(HEIGHT), str(WIDTH)]
        printed = subprocess.run(command, input=image.numpy().tobytes(), stdout=subprocess.PIPE, check=True).stdout

    detections = torch.from_numpy(np.loadtxt(printed.splitlines(), dtype=np.float32, ndmin=2))
    torch.testing.assert_close(detections, model(image))
    print(f"C++ and eager mode agree on {len(detections)} detections.")


if __name__ == "__main__":
    main()
