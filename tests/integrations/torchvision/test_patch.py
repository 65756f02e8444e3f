"""torchvision's operators under `boxwood.patch_torchvision`, against the same calls without it."""

import pickle
import sys
import warnings
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import pytest
import torch
import torchvision
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves
from torchvision.ops import batched_nms as batched_nms_imported_earlier
from torchvision.ops import poolers

import boxwood
import boxwood.ops
from boxwood._integrations.torchvision import patching as integration
from boxwood._integrations.torchvision.kernels import KERNELS
from tests.support import processes
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.calls import counted, spying_on_kernel
from tests.support.settings import repeatable

# Clear of the last row and column, where torchvision's gradient of ps_roi_pool is wrong. One is outside the map.
ROIS = torch.tensor([[0, 1.3, 2.1, 17.2, 15.4], [1, 4.4, 0.6, 20.9, 9.3], [1, -30, -30, -20, -20], [0, 6, 6, 9, 12]])
ROI_SETTINGS = {"roi_align": (2, True), "roi_pool": (), "ps_roi_align": (2,), "ps_roi_pool": ()}
DIFFERENTIABLE = [*ROI_SETTINGS, "deform_conv2d", "deform_conv2d without a mask"]
LAYOUTS = pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["nchw", "nhwc"])


@pytest.fixture(autouse=True)
def _undone():
    yield
    integration.LIBRARY.handle.undo()


@contextmanager
def native_calls():
    """Gives a list that, after the block, names each of our kernels that ran in it."""
    names = [name.lstrip("_") for name in KERNELS] + ["multi_scale_roi_align", "multi_scale_roi_align_backward"]
    forms = {"nms": ["nms", "batched_nms"], "roi_pool": ["roi_pool_with_argmax"]}
    called = []
    with ExitStack() as stack:
        spies = {name: [stack.enter_context(spying_on_kernel(n)) for n in forms.get(name, [name])] for name in names}
        yield called
    called += [name for name in names if any(spy.called for spy in spies[name])]


def example(case, dtype=torch.float64, layout=torch.contiguous_format, device="cpu"):
    """A call of torchvision's registered operator, and the tensors that it is differentiable in."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape):
        values = torch.randn(shape, generator=generator).to(device, dtype)
        return (values.contiguous(memory_format=layout) if len(shape) == 4 else values).requires_grad_()

    input = random(2, 12, 12, 14)
    if case in ROI_SETTINGS:
        rois = ROIS.to(device, torch.promote_types(dtype, torch.float32))
        operator = getattr(torch.ops.torchvision, case)
        return lambda input: operator(input, rois, 0.5, 2, 3, *ROI_SETTINGS[case]), [input]
    use_mask = case == "deform_conv2d"
    mask = random(2, 18, 6, 14) if use_mask else random(2, 0)
    tensors = [input, random(8, 3, 3, 2), random(2, 36, 6, 14), mask, random(8)]
    return lambda *tensors: torch.ops.torchvision.deform_conv2d(*tensors, 2, 1, 1, 2, 1, 4, 4, 3, use_mask), tensors


def gradients(results, inputs):
    output = tree_leaves(results)[0]
    upstream = torch.arange(output.numel(), device=output.device).cos().view(output.shape).to(output.dtype)
    return torch.autograd.grad(output, inputs, upstream)


def both_passes(function, inputs):
    results = function(*inputs)
    return [*tree_leaves(results), *gradients(results, inputs)]


def detections(count=200, device="cpu"):
    corners = torch.rand(count, 2) * 60
    boxes = torch.cat([corners, corners + 10 + torch.rand(count, 2) * 30], 1)
    return boxes.to(device), torch.rand(count).to(device), torch.randint(4, (count,)).to(device)


def pyramid(strides=(4, 8, 16), layout=torch.contiguous_format, dtype=torch.float64):
    """A pooler and its arguments, with boxes for every level."""
    maps = [torch.randn(2, 5, 128 // stride, 160 // stride, dtype=dtype) for stride in strides]
    maps = {str(nth): level.contiguous(memory_format=layout).requires_grad_() for nth, level in enumerate(maps)}
    boxes = torch.tensor([[3, 5, 15, 19], [20, 9, 61, 50], [2, 4, 150, 120], [70, 30, 140, 100]], dtype=dtype)
    pooler = torchvision.ops.MultiScaleRoIAlign(list(maps), (3, 2), 2, canonical_scale=32, canonical_level=3)
    return pooler, (maps, [boxes[:3], boxes[1:]], [(128, 160), (120, 150)])


def state():
    """The devices that are covered, and the code of a function that has a row."""
    return integration.LIBRARY.devices, torchvision.ops.batched_nms.__code__


@LAYOUTS
@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_results_auxiliary_outputs_and_gradients_are_torchvisions(case, layout, device):
    function, inputs = example(case, layout=layout, device=device)
    expected = both_passes(function, inputs)
    with boxwood.patch_torchvision(cuda=device == "cuda"), native_calls() as called:
        actual = both_passes(function, inputs)
    name = case.split()[0]
    assert called == [name, f"{name}_backward"]
    assert_close(actual, expected, rtol=1e-12, atol=1e-12)


@LAYOUTS
@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_strides_are_those_that_the_meta_kernels_promise(case, layout):
    promised = both_passes(*example(case, layout=layout, device="meta"))
    with boxwood.patch_torchvision():
        actual = both_passes(*example(case, layout=layout))
    assert [(t.shape, t.stride(), t.dtype) for t in actual] == [(t.shape, t.stride(), t.dtype) for t in promised]


@pytest.mark.parametrize("patched_first", [True, False])
@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_backward_follows_the_other_librarys_forward(case, patched_first):
    function, inputs = example(case)
    expected = gradients(function(*inputs), inputs)
    with native_calls() as called:
        with boxwood.patch_torchvision() if patched_first else nullcontext():
            results = function(*inputs)
        with nullcontext() if patched_first else boxwood.patch_torchvision():
            actual = gradients(results, inputs)
    assert called == [case.split()[0] + ("" if patched_first else "_backward")]
    assert_close(actual, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", ROI_SETTINGS)
def test_no_boxes(name):
    input = torch.randn(1, 12, 5, 5, requires_grad=True)
    with boxwood.patch_torchvision():
        output, gradient = both_passes(lambda x: getattr(torchvision.ops, name)(x, [torch.empty(0, 4)], 2), [input])
    assert output.shape == (0, 3 if name.startswith("ps") else 12, 2, 2)
    assert_identical(gradient, torch.zeros_like(input))


def test_deformable_module_without_mask_or_bias():
    module = torchvision.ops.DeformConv2d(4, 6, 3, padding=1, bias=False).double()
    inputs = [torch.randn(2, channels, 5, 6, dtype=torch.float64, requires_grad=True) for channels in (4, 18)]
    run = partial(both_passes, lambda input, offset, _weight: module(input, offset), [*inputs, module.weight])
    expected = run()
    with boxwood.patch_torchvision():
        assert_close(run(), expected, rtol=1e-12, atol=1e-12)


def test_bad_input_is_an_error_instead_of_a_stray_read():
    with boxwood.patch_torchvision(), pytest.raises(boxwood.InputError, match="boxes"):
        torchvision.ops.roi_align(torch.randn(1, 2, 8, 8), ROIS, 2)


def test_nms(device):
    boxes, scores, labels = detections(device=device)
    calls = [
        lambda: torchvision.ops.nms(boxes, scores, 0.4),
        lambda: torchvision.ops.batched_nms(boxes=boxes, scores=scores, idxs=labels, iou_threshold=0.4),
        lambda: batched_nms_imported_earlier(boxes, scores, labels, 0.4),
    ]
    for call in calls:
        expected = call()
        with boxwood.patch_torchvision(cuda=device == "cuda"), native_calls() as called:
            assert_identical(call(), expected)
        assert called == ["nms"]
        assert 0 < len(expected) < len(boxes)


@pytest.mark.parametrize("module", [torchvision.ops, torchvision.ops.boxes])
def test_batched_nms_compares_labels_until_undone(module):
    # Shifting each label's boxes by the largest coordinate leaves these two overlapping.
    twins = torch.tensor([[-40.0, -40, 6, 6]] * 2), torch.tensor([0.9, 0.8]), torch.tensor([0, 1]), 0.5
    with boxwood.patch_torchvision():
        imported_while_patched = module.batched_nms
        assert imported_while_patched(*twins).tolist() == [0, 1]
    assert imported_while_patched(*twins).tolist() == [0]


@pytest.mark.parametrize("shape", [(0,), (0, 4)])
def test_batched_nms_of_nothing(shape):
    with boxwood.patch_torchvision():
        kept = torchvision.ops.batched_nms(torch.empty(shape), torch.tensor([]), torch.tensor([]), 0.5)
    assert_identical(kept, torch.empty(0, dtype=torch.int64))


@LAYOUTS
@pytest.mark.parametrize("strides", [(4, 8, 16), (8,)], ids=str)
def test_a_pooler_built_earlier_is_one_operator(strides, layout):
    pooler, (maps, *rest) = pyramid(strides, layout)
    run = partial(both_passes, lambda *_: pooler(maps, *rest), list(maps.values()))
    expected = run()
    with boxwood.patch_torchvision(), native_calls() as called:
        actual = run()
    assert called == ["multi_scale_roi_align", "multi_scale_roi_align_backward"]
    assert_close(actual, expected, rtol=1e-12, atol=1e-12)
    assert actual[0].stride() == expected[0].stride()


class Coarsest(poolers.LevelMapper):
    def __call__(self, boxes):
        return torch.full_like(super().__call__(boxes), self.k_max - self.k_min)


@pytest.mark.parametrize(
    "mapper", [Coarsest(2, 4, 32, 3), poolers.LevelMapper(2, 3, 32, 3), poolers.LevelMapper(2, 4, 32, 3, eps=0.9)]
)
def test_a_poolers_own_choice_of_levels_is_kept(mapper):
    pooler, arguments = pyramid()
    standard = pooler(*arguments)
    pooler.map_levels = mapper
    expected = pooler(*arguments)
    with boxwood.patch_torchvision():
        assert_close(pooler(*arguments), expected, rtol=1e-12, atol=1e-12)
    assert not torch.allclose(standard, expected)


def test_replacements_leave_other_devices_to_torchvision():
    boxes = detections(device="meta")[0]
    with boxwood.patch_torchvision(cuda=True), counted() as calls:
        assert torchvision.ops.box_iou(boxes, boxes).is_meta
    assert calls == {"box_iou": {"a tensor is on meta": 1}}


def test_roi_align_is_ours_under_deterministic_algorithms(device):
    """On a GPU, torchvision leaves the dispatcher for them."""
    _, (input,) = example("roi_align", device=device)
    run = partial(both_passes, lambda input: torchvision.ops.roi_align(input, ROIS.to(input), (2, 3), 0.5), [input])
    expected = run()
    with boxwood.patch_torchvision(cuda=True), native_calls() as called, repeatable():
        actual = run()
    assert called == ["roi_align", "roi_align_backward"]
    assert_close(actual, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_forward_mode_gives_true_tangents(case, device):
    function, inputs = example(case, device=device)
    inputs = [tensor.detach() for tensor in inputs]
    tangents = list(map(torch.randn_like, inputs))

    def output(*tensors):
        return tree_leaves(function(*tensors))[0]

    ahead, behind = (output(*(x + step * t for x, t in zip(inputs, tangents, strict=True))) for step in (1e-7, -1e-7))
    with boxwood.patch_torchvision(cuda=True):
        _, by_transform = torch.func.jvp(output, tuple(inputs), tuple(tangents))
        with forward_ad.dual_level():
            by_duals = forward_ad.unpack_dual(output(*map(forward_ad.make_dual, inputs, tangents))).tangent
    assert_close([by_transform, by_duals], [(ahead - behind) / 2e-7] * 2, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_autocast_keeps_boxes_and_indices_exact(case):
    function, inputs = example(case, torch.bfloat16)
    expected = function(*(tensor.float() for tensor in inputs))
    expected = [*tree_leaves(expected), *gradients(tree_leaves(expected)[0].bfloat16(), inputs)]
    with boxwood.patch_torchvision(), torch.autocast("cpu", torch.bfloat16):
        results = tree_leaves(function(*inputs))
    # By torchvision's kernels, which have no bfloat16.
    actual = [*results, *gradients(results, inputs)]
    assert results[0].dtype == torch.bfloat16
    for ours, theirs in zip(actual, expected, strict=True):
        if ours.numel():
            assert_accurate(ours, theirs.detach().double() if theirs.is_floating_point() else theirs)


@pytest.mark.parametrize("case", DIFFERENTIABLE)
def test_autocast_compiles(case):
    function, inputs = example(case, torch.bfloat16)
    torch.compiler.reset()
    with boxwood.patch_torchvision(), torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        assert_identical(torch.compile(function, backend="aot_eager", fullgraph=True)(*inputs), function(*inputs))


def test_code_compiled_earlier_gains_without_recompiling():
    function, inputs = example("roi_align", layout=torch.channels_last)
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True)
    expected = both_passes(compiled, inputs)
    with boxwood.patch_torchvision(), native_calls() as called, torch.compiler.set_stance("fail_on_recompile"):
        assert_close(both_passes(compiled, inputs), expected, rtol=1e-12, atol=1e-12)
    assert called == ["roi_align", "roi_align_backward"]


def test_replacements_compile_whole_and_follow_undo():
    pooler, arguments = pyramid()
    candidates = detections()

    def run():
        return pooler(*arguments), torchvision.ops.batched_nms(*candidates, 0.4)

    expected = run()
    torch.compiler.reset()
    compiled = torch.compile(run, backend="aot_eager", fullgraph=True)
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True), torch.no_grad():
        with boxwood.patch_torchvision(), native_calls() as while_patched:
            assert_close(compiled(), expected, rtol=1e-12, atol=1e-12)
        with native_calls() as afterwards:
            assert_identical(torch.compile(run, backend="aot_eager")(), expected)
    assert (while_patched, afterwards) == (["nms", "multi_scale_roi_align"], [])


def test_fx_keeps_the_pooler_as_a_leaf_that_pickles_without_boxwood():
    pooler, arguments = pyramid()
    with boxwood.patch_torchvision(), native_calls() as while_patched:
        traced = torch.fx.symbolic_trace(pooler)
        patched = traced(*arguments)
        saved = pickle.dumps(traced)
    pooler, _ = pyramid()
    with native_calls() as afterwards:
        assert_identical(traced(*arguments), pooler(*arguments))
    assert_close(patched, pooler(*arguments), rtol=1e-12, atol=1e-12)
    assert (while_patched, afterwards) == (["multi_scale_roi_align"], [])
    assert b"boxwood" not in saved


def test_undo_restores_everything():
    before = state()
    handle = boxwood.patch_torchvision(cuda=True)
    assert state()[0] == ("cpu", "cuda")
    assert state()[1] is not before[1]
    handle.undo()
    handle.undo()
    assert state() == before
    with native_calls() as called:
        for case in DIFFERENTIABLE:
            both_passes(*example(case))
    assert called == []
    # Without a rule of its own, torchvision hands bfloat16 to a kernel that refuses it.
    for name in integration._WITHOUT_CPU_AUTOCAST:
        function, inputs = example(name, torch.bfloat16)
        with torch.autocast("cpu", torch.bfloat16), pytest.raises(RuntimeError):
            function(*inputs)


def test_undo_leaves_a_later_replacement_by_someone_else(monkeypatch):
    monkeypatch.setattr(torchvision.ops, "batched_nms", torchvision.ops.batched_nms)
    with boxwood.patch_torchvision():
        torchvision.ops.batched_nms = mock.sentinel.theirs
    assert torchvision.ops.batched_nms is mock.sentinel.theirs


def test_cuda_is_left_alone_unless_asked_for():
    with boxwood.patch_torchvision() as handle:
        assert state()[0] == ("cpu",)
        assert "CUDA" not in repr(handle)
        with boxwood.patch_torchvision(cuda=True):
            assert state()[0] == ("cpu", "cuda")
            assert "CUDA kernels" in repr(handle)
        assert state()[0] == ("cpu",)
        assert "CPU kernels" in repr(handle)


def test_patching_again_changes_nothing():
    handle = boxwood.patch_torchvision()
    patched = state()
    with boxwood.patch_torchvision() as again:
        assert again is handle
        assert state() == patched
    assert state() == patched


def test_the_handle_prints_what_it_covers():
    with boxwood.patch_torchvision() as handle:
        for name in ("nms", *ROI_SETTINGS, "deform_conv2d", "batched_nms", "multiscale_roi_align", "autocast"):
            assert name in str(handle)
    assert str(handle) == "boxwood patch of torchvision: not in force"


def test_an_exception_in_the_block_undoes_the_patch():
    before = state()
    with pytest.raises(KeyError), boxwood.patch_torchvision():
        raise KeyError
    assert state() == before


def test_a_patch_that_fails_leaves_nothing_behind(monkeypatch):
    before = state()
    monkeypatch.setattr(integration, "_install", mock.Mock(side_effect=KeyError))
    with pytest.raises(KeyError):
        boxwood.patch_torchvision()
    assert state() == before


def test_cuda_must_be_a_flag():
    with pytest.raises(boxwood.InputError, match="cuda: expected True or False, got 'cuda:0'"):
        boxwood.patch_torchvision(cuda="cuda:0")


def test_without_torchvision(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(ModuleNotFoundError, match="pip install torchvision"):
        boxwood.patch_torchvision()


def test_a_first_call_and_an_exit_while_patched_are_silent():
    # torch warns of an overridden kernel only once in a process.
    result = processes.python("-W", "error::UserWarning", "-c", "import boxwood; boxwood.patch_torchvision(cuda=True)")
    assert result.stdout + result.stderr == ""


def test_after_a_graph_break_the_compiler_stays_out_of_our_kernels():
    graphs, (boxes, scores, _) = [], detections()

    def backend(graph, _inputs):
        graphs.append(graph)
        return graph

    untraced = torch.compiler.disable(torchvision.ops.nms, recursive=False)
    with boxwood.patch_torchvision(), warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        compiled = torch.compile(lambda: untraced(boxes, scores, 0.5), backend=backend)
        assert_identical(compiled(), torchvision.ops.nms(boxes, scores, 0.5))
    assert "boxwood" not in "".join(graph.code for graph in graphs)
