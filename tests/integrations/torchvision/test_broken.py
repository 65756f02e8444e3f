"""A torchvision whose extension does not load, in processes of its own."""

import os
import sys
from pathlib import Path

import pytest
import torch
import torchvision

from boxwood._integrations.torchvision.schemas import SCHEMAS
from tests.support import stand_in
from tests.support.processes import python, with_path

EVERY_OPERATOR = """
import torch
from torchvision import ops

torch.manual_seed(0)
sizes = [(1, 8, 9, 9), (1, 18, 7, 7), (2, 8, 3, 3)]
maps, offset, weight = (torch.randn(size).double().requires_grad_() for size in sizes)
rois = torch.tensor([[0, 1.0, 1, 6, 7], [0, 1, 1, 6, 6], [0, 4, 0, 7, 3]]).double()
boxes, scores = rois[:, 1:], torch.rand(3).double()
pooling = [ops.roi_align, ops.roi_pool, ops.ps_roi_align, ops.ps_roi_pool]
outputs = [pool(maps, table, 2) for pool in pooling for table in (rois, rois[:0])]
outputs += [ops.deform_conv2d(maps, offset, weight), ops.MultiScaleRoIAlign("m", 2, 2)({"m": maps}, [boxes], [(9, 9)])]
results = [ops.nms(boxes, scores, 0.5), ops.batched_nms(boxes, scores, torch.arange(3), 0.5), *outputs]
for output in outputs:
    results += torch.autograd.grad(output.sin().sum(), [maps, offset, weight], materialize_grads=True)
with torch.inference_mode():
    results += [pool(maps, rois, 2) for pool in pooling]
"""


def damaged(folder, files):
    """A `PYTHONPATH` whose torchvision has these files replaced."""
    (folder / "torchvision").mkdir()
    for path in Path(torchvision.__file__).parent.iterdir():
        if replacement := next((text for pattern, text in files.items() if path.match(pattern)), None):
            (folder / "torchvision" / path.name).write_text(replacement)
        elif path.name != "__pycache__":
            (folder / "torchvision" / path.name).symlink_to(path)
    return with_path(folder)


def check_every_operator(folder, path, *command, before="", after=""):
    script = f"{before}\n{EVERY_OPERATOR}\n{after}\ntorch.save(results, {str(folder / 'results')!r})"
    result = python(*command, "-W", "always::RuntimeWarning", "-c", script, PYTHONPATH=path)
    exec(EVERY_OPERATOR, healthy := {})
    torch.testing.assert_close(torch.load(folder / "results"), healthy["results"])
    assert result.stderr.count("RuntimeWarning: torchvision is broken") == 1
    assert "reinstall torch and torchvision together" in result.stderr
    return result.stderr


def test_the_patch_mends_it_even_after_a_failed_import_and_for_good(tmp_path):
    before = """
try:
    import torchvision
except RuntimeError as error:
    assert "torchvision::nms does not exist" in str(error)
else:
    raise SystemExit("it is not broken")
import boxwood
boxwood.patch_torchvision()
boxwood.patch_torchvision().undo()
"""
    after = """
compiled = torch.compile(lambda maps: ops.roi_pool(maps, rois, 2), fullgraph=True, backend="aot_eager")
assert torch.equal(*(torch.autograd.grad(out.sum(), maps)[0] for out in (compiled(maps), ops.roi_pool(maps, rois, 2))))
"""
    told = check_every_operator(tmp_path, damaged(tmp_path, {"_C*.so": "?"}), before=before, after=after)
    assert "file too short" in told


def test_run_mends_a_version_that_keeps_its_derivatives_in_the_extension(tmp_path):
    path = damaged(tmp_path, {"_C*.so": "?", "_autograd_registrations.py": "pass"})
    check_every_operator(tmp_path, path, "-m", "boxwood", "run", sys.executable)


@pytest.mark.stand_in
@pytest.mark.skipif(not stand_in.IS_AVAILABLE, reason="it needs the stand-in GPU")
def test_cuda_tensors_reach_our_kernels_only_if_that_was_asked_for(tmp_path):
    script = """
import boxwood, torch
boxwood.patch_torchvision()
from torchvision.ops import roi_align
from tests.cuda.card import cards
from tests.cuda.test_trust import launches, pooled

with cards():
    call = lambda: torch.testing.assert_close(pooled(function=roi_align), pooled("cpu"))
    assert launches(call) == 0
    boxwood.patch_torchvision(cuda=True)
    assert launches(call) > 0
"""
    python("-c", script, PYTHONPATH=damaged(tmp_path, {"_C*.so": "?"}))


def test_one_that_was_built_for_another_cuda(tmp_path):
    if not (torch.version.cuda and torch.ops.torchvision._cuda_version() > 0):
        pytest.skip("only builds for CUDA compare their versions")
    before = "import boxwood, torch; torch.version.cuda = '99.0'; boxwood.patch_torchvision()"
    assert "another major version of CUDA" in check_every_operator(
        tmp_path, os.environ.get("PYTHONPATH", ""), before=before
    )


def test_the_report_says_what_is_wrong(tmp_path):
    result = python("-m", "boxwood", PYTHONPATH=damaged(tmp_path, {"_C*.so": "?"}))
    assert f"torchvision {torchvision.__version__}; its extension does not load" in result.stdout
    assert "reinstall" in result.stdout
    assert not result.stderr


@pytest.mark.parametrize("name", [name for name in SCHEMAS if hasattr(torch.ops.torchvision, name)])
def test_schemas_are_torchvisions(name):
    assert str(getattr(torch.ops.torchvision, name).default._schema) == f"torchvision::{name}{SCHEMAS[name]}"
