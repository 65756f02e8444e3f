"""Streams, contexts and devices, what the bindings ask of the driver, and their errors."""

import re
from pathlib import Path

import pytest
import torch

from boxwood import InputError, _native, ops
from boxwood._torch.cuda import TorchHost
from tests.contract.case import cast
from tests.contract.cases import CASES, deform_conv2d, every_case, ms_deform_attn, nms
from tests.contract.oracle import Oracle, evaluate
from tests.cuda import standin
from tests.cuda.host import Host
from tests.support.accuracy import FLOATS
from tests.support.processes import python

WITHOUT_A_DRIVER = """
import torch
from boxwood import _native, ops
from tests.cuda.host import DeviceTensor

class Host:
    def stream(self, ordinal):
        return 0

assert ops.nms(torch.ones(1, 4), torch.ones(1), 0.5).tolist() == [0]
_native.set_cuda_host(Host())
input, boxes, output = (DeviceTensor(torch.ones(shape), 0, 256) for shape in [(1, 1, 1, 1), (1, 5), (1, 1, 1, 1)])
_native.run("roi_align", (input, boxes, (1, 1), 1.0, 2, False), lambda *_: output)
"""


pytestmark = pytest.mark.stand_in


def run(case, dtype=torch.float32):
    return evaluate(case.function, cast(case.typical(0), dtype), case.differentiable)


@every_case
@pytest.mark.parametrize("ordinal", [0, 1])
def test_work_goes_to_the_stream_of_the_tensors_device(case, host, ordinal):
    host.ordinal = ordinal
    with standin.recorded() as calls:
        Oracle(case, case.typical(0)).check()
    queued = {(call.device, call.stream) for call in calls if call.name != "cuModuleLoadData"}
    assert queued == {(ordinal, host.stream(ordinal))}


@every_case
@pytest.mark.parametrize("is_deterministic", [False, True])
def test_nothing_allocates_and_only_an_unknown_length_waits(case, host, is_deterministic):
    host.is_deterministic = is_deterministic
    run(case)
    with standin.recorded() as calls:
        run(case)
    queued = {"cuLaunchKernel", "cuMemsetD8Async", "cuMemcpyDtoDAsync_v2"}
    waits = ["cuMemcpyDtoHAsync_v2", "cuStreamSynchronize"] if case.length_depends_on_data else []
    assert [call.name for call in calls if call.name not in queued] == waits


@every_case
@pytest.mark.parametrize("ordinal", [None, 0, 1])
def test_context_is_restored_even_after_a_failed_launch(case, host, ordinal):
    context = 0 if ordinal is None else standin.primary_context(ordinal)
    with standin.current_context(context):
        run(case)
        assert standin.get("cuCtxGetCurrent") == context
        with standin.setting("fails_launches", True), pytest.raises(RuntimeError, match=r"launch.*LAUNCH_FAILED"):
            run(case)
        assert standin.get("cuCtxGetCurrent") == context


def test_every_shipped_kernel_is_executed(host):
    with standin.recorded() as calls:
        for dtype in FLOATS:
            evaluate(ops.deform_conv2d, cast(deform_conv2d.layer(1, 64, 1, 1), dtype), ["input"])
        host.is_deterministic = True
        ops.nms(nms.clustered(2049), torch.rand(2049), 0.5, max_output=1)
        ops.paste_masks(torch.ones(1, 2, 2, dtype=torch.uint8), torch.ones(1, 4), 3, threshold=0.5)
        ops.masks_to_boxes(torch.ones(1, 2, 2, dtype=torch.bool))
        ops.box_iou(*torch.ones(2, 1, 4))
        ops.box_iou(*torch.ones(2, 1, 4, dtype=torch.int64))
        ops.nms_rotated(torch.ones(2, 5), torch.ones(2), 0.5, metric="probiou")
        ops.box_iou_rotated(*torch.ones(2, 1, 5, requires_grad=True), metric="probiou").backward()
        for dtype in [torch.uint8, torch.uint16, torch.int16, *FLOATS]:
            for numbers in [4, 5]:
                ops.crop_boxes(torch.ones(2, 2, 3, dtype=dtype), torch.ones(1, numbers), 2, rotated=numbers == 5)
        for case in (case for case in CASES if case.has_cuda_kernel):
            for dtype in FLOATS:
                run(case, dtype)
    ptx = "".join(path.read_text() for path in (Path(__file__).parents[2] / "cuda" / "ptx").iterdir())
    assert {call.kernel for call in calls if call.kernel} == set(re.findall(r"\.entry (\w+)", ptx))


@pytest.mark.parametrize("case", [deform_conv2d.CASE, ms_deform_attn.CASE], ids=str)
def test_the_oracle_checks_both_backward_passes_of_a_gpu(case, host, monkeypatch):
    """Here the host that torch's tensors get decides, as it would on a GPU."""
    answers = []

    def deterministic():
        answers.append(TorchHost().deterministic())
        return answers[-1]

    monkeypatch.setattr(host, "deterministic", deterministic)
    oracle = Oracle(case, case.typical(0))
    oracle.is_on_gpu = True
    oracle.check()
    assert set(answers) == {False, True}


def test_no_driver():
    result = python("-c", WITHOUT_A_DRIVER, check=False, LD_LIBRARY_PATH="")
    assert re.search(r"RuntimeError: .*no NVIDIA driver", result.stderr)


# The shapes of each operator's tensors, its settings, and the shape of its result if that is known before it runs.
CALLS = {
    "batched_nms": ([(3, 4), (3,), (3,)], (0.5, None, None, "iou"), []),
    "roi_align": ([(1, 2, 3, 3), (1, 5)], ((1, 1), 1.0, 2, False), [(1, 2, 1, 1)]),
    "roi_align_backward": ([(1, 2, 1, 1), (1, 5)], ((1, 2, 3, 3), False, 1.0, 2, False), [(1, 2, 3, 3)]),
    "roi_pool": ([(1, 2, 3, 3), (1, 5)], ((1, 1), 1.0), [(1, 2, 1, 1)]),
    "deform_conv2d": (
        [(1, 1, 3, 3), (1, 2, 3, 3), (1, 1, 1, 1), (1,), (1, 1, 3, 3)],
        ((1, 1), (0, 0, 0, 0), (1, 1)),
        [(1, 1, 3, 3)],
    ),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("other", ["cuda:1", "cpu"])
def test_any_one_tensor_on_another_device(name, other):
    inputs, settings, outputs = CALLS[name]
    shapes = inputs + outputs
    with Host().attached() as host:
        for odd in range(len(shapes)):
            tensors = [host.copy_of(torch.zeros(shape)) for shape in shapes]
            tensors[odd] = tensors[odd].twin if other == "cpu" else host.copy_of(tensors[odd].twin, 1)
            with pytest.raises(InputError, match=rf"(?i)(?=.*cuda:0).*{other}"):
                _native.run(name, (*tensors[: len(inputs)], *settings), lambda *_, output=tensors[-1]: output)
