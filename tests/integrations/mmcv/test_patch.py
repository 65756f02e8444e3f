"""When the modules are supplied, what wins over them, and what the handle says. Packages here are made up."""

import sys
from importlib import import_module

import pytest
import torch

import boxwood
from boxwood._integrations.replacing import devices
from tests.integrations.mmcv.calls import Draw, attention_inputs
from tests.references.ms_deform_attn import ms_deform_attn
from tests.support.accuracy import assert_accurate
from tests.support.packages import installing
from tests.support.processes import python

ATTENTION = "groundingdino.models.GroundingDINO.ms_deform_attn"
FALLBACK = """
from tests.references.ms_deform_attn import ms_deform_attn
calls = []
def multi_scale_deformable_attn_pytorch(value, value_spatial_shapes, sampling_locations, attention_weights):
    calls.append(1)
    return ms_deform_attn(value, value_spatial_shapes, sampling_locations, attention_weights)
"""


@pytest.fixture
def install(tmp_path):
    boxwood.patch_mmcv().undo()
    with installing(tmp_path, "mmcv", "groundingdino", "MultiScaleDeformableAttention", "DCNv3") as install:
        yield install


def test_patching_and_printing_import_nothing():
    script = """
import sys, boxwood
assert not any(name.startswith("boxwood._integrations.mmcv") for name in sys.modules)
print(boxwood.patch_mmcv())
assert not {"torch", "mmcv", "mmengine", "numpy"} & set(sys.modules)
"""
    assert python("-c", script).stdout.splitlines()[:4] == [
        "boxwood patch of mmcv:",
        "  mmcv._ext will be supplied if it is imported",
        "  MultiScaleDeformableAttention will be supplied if it is imported",
        "  groundingdino._C is not needed: groundingdino is not installed",
    ]


def test_attention_extensions_need_no_mmcv(install, monkeypatch):
    install({"groundingdino.layers": "from groundingdino import _C"})
    monkeypatch.setitem(sys.modules, "mmcv", None)
    value, shapes, _, locations, weights = inputs = attention_inputs(Draw(0))
    truth = ms_deform_attn(value.double(), shapes, locations.double(), weights.double())
    with boxwood.patch_mmcv() as patch:
        for extension in import_module("groundingdino.layers")._C, import_module("MultiScaleDeformableAttention"):
            output = extension.ms_deform_attn_forward(*inputs, 64)
            assert_accurate(output, truth)
            gradients = extension.ms_deform_attn_backward(*inputs, output, 64)
            assert [each.shape for each in gradients] == [value.shape, locations.shape, weights.shape]
            assert f"{extension.__name__} is supplied: ms_deform_attn_forward, ms_deform_attn_backward" in str(patch)
        assert "mmcv._ext is not needed: mmcv is not installed" in str(patch)


@pytest.mark.parametrize("name", ["mmcv._ext", "MultiScaleDeformableAttention", "groundingdino._C", "DCNv3"])
def test_an_installed_extension_wins(install, name):
    install({name: "is_real = True"})
    with boxwood.patch_mmcv() as patch:
        assert f"{name} keeps its own code: one is installed, at " in str(patch)
        assert import_module(name).is_real is True
        assert f"{name} keeps its own code: one is installed, at {sys.modules[name].__file__}" in str(patch)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_rotated_iou_is_replaced_only_with_the_extension(install, is_compiled):
    source = "import mmcv._ext as ext_module\ndef diff_iou_rotated_2d(box1, box2): return 0"
    install({"mmcv.ops.diff_iou_rotated": source} | ({"mmcv._ext": ""} if is_compiled else {}))
    with boxwood.patch_mmcv():
        module = import_module("mmcv.ops.diff_iou_rotated")
    assert float(module.diff_iou_rotated_2d(torch.ones(1, 1, 5), torch.ones(1, 1, 5))) == (0 if is_compiled else 1)


def test_undoing(install):
    install({"mmcv.version": ""})
    finders = list(sys.meta_path)
    patch = boxwood.patch_mmcv()
    assert isinstance(patch, boxwood.Patch)
    assert boxwood.patch_mmcv() is patch
    extension = import_module("mmcv._ext")
    assert not hasattr(extension, "__path__")
    patch.undo()
    assert (str(patch), sys.meta_path) == ("boxwood patch of mmcv: not in force", finders)
    with pytest.raises(ModuleNotFoundError):
        import_module("mmcv._ext")
    assert extension.nms(torch.tensor([[0.0, 0, 1, 1]]), torch.ones(1), iou_threshold=0.5, offset=0).tolist() == [0]


@pytest.mark.parametrize("cuda", [False, True])
def test_attention_in_plain_torch_is_replaced_on_a_card_if_asked(install, monkeypatch, cuda):
    """`groundingdino-py` calls nothing else. Every tensor passes for one on a card."""
    install({ATTENTION: FALLBACK})
    monkeypatch.setattr(devices, "is_ours", lambda _tensor, asked_for: "cuda" in asked_for)
    value, shapes, _, locations, weights = attention_inputs(Draw(0))
    with boxwood.patch_mmcv(cuda=cuda) as patch:
        module = import_module(ATTENTION)
        str(patch)  # It runs the trial.
        module.calls.clear()
        module.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)
    assert bool(module.calls) != cuda


@pytest.mark.parametrize("is_imported_first", [False, True])
def test_cpu_attention_is_replaced_and_restored(install, is_imported_first):
    install({ATTENTION: FALLBACK})
    value, shapes, _, locations, weights = attention_inputs(Draw(0))
    if is_imported_first:
        import_module(ATTENTION)
    with boxwood.patch_mmcv() as patch:
        module = import_module(ATTENTION)
        assert f"{ATTENTION}.multi_scale_deformable_attn_pytorch" in str(patch)
        module.calls.clear()
        ours = module.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights)
        assert not module.calls
    torch.testing.assert_close(ours, module.multi_scale_deformable_attn_pytorch(value, shapes, locations, weights))
    assert module.calls


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("return ms", "return 2 * ms", "its result on a trial input is not boxwood's"),
        ("calls.append(1)", "1 / 0", "its trial raised ZeroDivisionError"),
        ("attention_weights):", "attention_weights, mode=0):", "its parameters are not those that boxwood knows"),
        ("def multi", "def other", "this version does not have it"),
    ],
)
def test_other_attention_keeps_its_own_code(install, old, new, reason):
    install({ATTENTION: FALLBACK.replace(old, new)})
    with boxwood.patch_mmcv() as patch:
        import_module(ATTENTION)
        assert f"multi_scale_deformable_attn_pytorch keeps its own code: {reason}" in str(patch)


def test_the_trial_does_not_follow_the_default_device(install):
    install({ATTENTION: FALLBACK})
    import_module(ATTENTION)
    with torch.device("meta"), boxwood.patch_mmcv() as patch:
        assert "multi_scale_deformable_attn_pytorch keeps" not in str(patch)


def test_compiled_attention_is_ours(install):
    install({ATTENTION: FALLBACK})
    (value, shapes, _, locations, weights), graphs = attention_inputs(Draw(0)), []
    with boxwood.patch_mmcv():
        attend = import_module(ATTENTION).multi_scale_deformable_attn_pytorch
        compiled = torch.compile(attend, fullgraph=True, backend=lambda graph, _: graphs.append(graph.code) or graph)
        compiled(value, shapes, locations, weights)
    assert ["boxwood.ms_deform_attn" in code for code in graphs] == [True]
