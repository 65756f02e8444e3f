"""NMS in compiled and exported graphs, where the lengths of its input and result both depend on the data."""

import pytest
import torch

from benches import workloads
from boxwood import ops
from tests.references import nms as reference
from tests.support.accuracy import assert_identical
from tests.support.programs import reloaded


class PostProcess(torch.nn.Module):
    def __init__(self, operators):
        super().__init__()
        self.nms, self.batched_nms = operators.nms, operators.batched_nms

    def forward(self, boxes, scores, labels):
        unfiltered = self.nms(boxes, scores, 0.5, score_threshold=0.5, max_output=20)
        confident = scores > 0.5
        boxes, scores, labels = boxes[confident], scores[confident], labels[confident]
        per_label = self.batched_nms(boxes, scores, labels, 0.5)
        return unfiltered, per_label, boxes[per_label][self.nms(boxes[per_label], scores[per_label], 0.7)]


def detections(count, confident):
    boxes, _, labels = workloads.recorded("detr_coffee_tta")
    scores = 0.4 * torch.rand(count) + 0.6 * (torch.randperm(count) < confident)
    return boxes[:count].clone(), scores, labels[:count].clone()


def compiled():
    return torch.compile(PostProcess(ops), fullgraph=True, dynamic=True)


def compiled_without_inductor():
    return torch.compile(PostProcess(ops), fullgraph=True, dynamic=True, backend="aot_eager")


def exported(strict=False):
    count = {0: torch.export.Dim("count", min=0)}
    program = torch.export.export(PostProcess(ops), detections(50, 30), dynamic_shapes=[count] * 3, strict=strict)
    return reloaded(program)


def strictly_exported():
    return exported(strict=True)


def check(model, count, confident):
    inputs = detections(count, confident)
    assert_identical(model(*inputs), PostProcess(reference)(*inputs), f"{confident} of {count} boxes")


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("build", [compiled, exported, strictly_exported])
def test_one_graph_serves_any_number_of_survivors(build):
    model = build()
    check(model, 50, 30)
    with torch.compiler.set_stance("fail_on_recompile"):
        for count, confident in [(50, 0), (50, 1), (2, 2), (400, 400)]:
            check(model, count, confident)


@pytest.mark.parametrize("build", [compiled_without_inductor, exported])
def test_no_boxes_or_one(build):
    model = build()
    for count, confident in [(0, 0), (1, 0), (1, 1)]:
        check(model, count, confident)


def test_vmap_says_why_it_cannot():
    with pytest.raises(RuntimeError, match="length of its result depends on the data"):
        torch.func.vmap(lambda scores: ops.nms(torch.ones(3, 4), scores, 0.5))(torch.rand(2, 3))
