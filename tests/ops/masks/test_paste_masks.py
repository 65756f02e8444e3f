"""Pasting against the code that people use today, and its own edges."""

import math
import os
from importlib import import_module

import numpy as np
import pytest
import torch
from torch.nn.functional import grid_sample, interpolate, pad
from torchvision.models.detection import roi_heads

import boxwood
import boxwood.numpy
from benches import workloads
from boxwood import ops
from boxwood._decompositions.paste_masks import paste_masks as decomposition
from tests.contract.case import cast
from tests.contract.cases.paste_masks import CASE, around
from tests.contract.oracle import Oracle
from tests.references.paste_masks import paste_masks as reference
from tests.support.accuracy import FLOATS, assert_accurate, assert_identical
from tests.support.processes import python
from tests.support.settings import SIMD_LEVELS, simd_level
from tests.support.stand_in import also_on_stand_in, with_reference

each_padding = pytest.mark.parametrize("padding", ["zeros", "border"])
operator_and_reference = with_reference("paste", ops.paste_masks, reference)


def along_a_row(paste, cells, start, end, clip=None, **options):
    masks, boxes = torch.tensor([[cells]]), torch.tensor([[start, 0, end, 1.0]])
    clip = None if clip is None else torch.tensor([[clip[0], 0, clip[1], 1.0]])
    return paste(masks, boxes, (1, 8), clip=clip, **options).flatten().tolist()


@also_on_stand_in
@operator_and_reference
def test_values_worked_out_by_hand(paste):
    assert along_a_row(paste, [4.0, 8], 2, 6) == [0, 1, 3, 5, 7, 6, 2, 0]
    assert along_a_row(paste, [4.0, 8], 2, 6, padding="border") == [0, 0, 4, 5, 7, 8, 0, 0]
    assert along_a_row(paste, [4.0, 8], -2, 2, padding="border") == [7, 8, 0, 0, 0, 0, 0, 0]
    assert along_a_row(paste, [4.0, 8], 2, 6, threshold=5) == [0, 0, 0, 0, 1, 1, 0, 0]


@also_on_stand_in
@operator_and_reference
def test_a_centre_on_the_near_edge_is_inside_and_one_on_the_far_edge_is_not(paste):
    assert along_a_row(paste, [1.0], 1.5, 4.5, padding="border") == [0, 1, 1, 1, 0, 0, 0, 0]
    assert along_a_row(paste, [4.0, 8], 2, 6, clip=(1.5, 4.5)) == [0, 1, 3, 5, 0, 0, 0, 0]
    assert along_a_row(paste, [4.0, 8], 2, 6, clip=(-math.inf, math.inf)) == [0, 1, 3, 5, 7, 6, 2, 0]


@also_on_stand_in
@operator_and_reference
def test_zeros_pass_a_negative_threshold_but_what_is_cut_off_does_not(paste):
    assert along_a_row(paste, [-4.0], 3, 4, threshold=-1) == [1, 1, 1, 0, 1, 1, 1, 1]
    assert along_a_row(paste, [-4.0], 3, 4, threshold=-1, clip=(1, 6)) == [0, 1, 1, 0, 1, 1, 0, 0]
    assert along_a_row(paste, [0.0], 3, 4, threshold=-1, padding="border") == [0, 0, 0, 1, 0, 0, 0, 0]


@also_on_stand_in
@operator_and_reference
@each_padding
@pytest.mark.parametrize("threshold", [None, -1])
def test_a_box_that_is_empty_or_not_finite_gives_zeros(paste, padding, threshold):
    for start, end in [(2.5, 2.5), (6, 2), (math.nan, 6), (2, math.nan), (-math.inf, 6), (2, math.inf)]:
        assert not any(along_a_row(paste, [4.0, 8], start, end, padding=padding, threshold=threshold))


@also_on_stand_in
@operator_and_reference
def test_a_cell_with_no_weight_has_no_effect(paste):
    assert along_a_row(paste, [1, math.inf, 3], 2, 5) == [0, 0, 1, math.inf, 3, 0, 0, 0]


@also_on_stand_in
@pytest.mark.parametrize("cells", [(28, 28), (5, 90)])
def test_zero_padding_is_grid_sample(cells):
    """This is how detectron2 and mmdet paste."""
    masks, boxes = torch.rand(12, *cells), around(12, 60, 75, 1.5)
    x1, y1, x2, y2 = boxes.double()[:, None, None].unbind(3)
    across, down = (torch.arange(75) + 0.5 - x1) / (x2 - x1), (torch.arange(60)[:, None] + 0.5 - y1) / (y2 - y1)
    grid = 2 * torch.stack(torch.broadcast_tensors(across, down), 3) - 1
    expected = grid_sample(masks.double()[:, None], grid, align_corners=False)[:, 0]
    assert_accurate(ops.paste_masks(masks, boxes, (60, 75)), expected)
    assert_accurate(ops.paste_masks(masks.double(), boxes, (60, 75)), expected)


@also_on_stand_in
@pytest.mark.parametrize("size", [(50, 131), (4, 5), (9, 13)])
def test_border_padding_over_the_whole_image_is_interpolate(size):
    masks, frames = torch.rand(3, 9, 13), torch.tensor([[0, 0, size[1], size[0]]] * 3)
    expected = interpolate(masks.double()[None], size, mode="bilinear")[0]
    assert_accurate(ops.paste_masks(masks, frames, size, padding="border"), expected)


def test_border_padding_of_whole_boxes_is_torchvisions_pasting():
    masks, boxes, size = workloads.mask_head(8)
    whole = roi_heads.expand_boxes(boxes, 30 / 28).long() + torch.tensor([0, 0, 1, 1])
    expected = roi_heads.paste_masks_in_image(masks.double()[:, None], boxes, size)[:, 0]
    assert_accurate(ops.paste_masks(pad(masks, [1] * 4), whole, size, padding="border"), expected)


@pytest.fixture(scope="module")
def ultralytics():
    return import_module("ultralytics.utils.ops")


@pytest.mark.parametrize(("size", "rows"), [((640, 640), slice(None)), ((1080, 1920), slice(35, 125))], ids=str)
def test_a_clipped_frame_is_the_mask_of_ultralytics(ultralytics, size, rows):
    prototypes, coefficients, boxes, _ = workloads.prototypes(6)
    # Sums of so few bits are exact, so that both sides have the same logits.
    prototypes, coefficients = (64 * prototypes).round() / 64, (64 * coefficients).round() / 64
    boxes = boxes * torch.tensor([size[1], size[0]] * 2) / 640
    boxes[0] = boxes[0].round()
    if size == (640, 640):
        expected = ultralytics.process_mask(prototypes, coefficients, boxes, size, upsample=True)
    else:
        expected = ultralytics.process_mask_native(prototypes, coefficients, boxes, size)
    logits = torch.einsum("nc,chw->nhw", coefficients, prototypes)[:, rows]
    frames = torch.tensor([0, 0, size[1], size[0]]).expand(6, 4)
    assert expected.sum() > 1000
    assert_identical(ops.paste_masks(logits, frames, size, 0, "border", boxes + 0.5), expected.bool())


@also_on_stand_in
@each_padding
def test_a_threshold_gives_what_comparing_the_floats_would(padding):
    # A tenth is above 0.1 in float32, but torch rounds the threshold too.
    masks, boxes = torch.randint(3, (9, 4, 4)) / 10, around(9, 40, 50)
    values = ops.paste_masks(masks, boxes, (40, 50), padding=padding)
    assert (values == 0.1).any()
    assert_identical(ops.paste_masks(masks, boxes, (40, 50), 0.1, padding), values > 0.1)


@also_on_stand_in
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_every_simd_level_and_the_gpu_give_the_same_bits(dtype):
    arguments = cast(CASE.typical(2), dtype)
    expected = decomposition(**arguments, threshold=None, padding="zeros")
    for level in SIMD_LEVELS:
        with simd_level(level):
            assert_identical(ops.paste_masks(**arguments), expected, level)


@pytest.mark.parametrize("key", CASE.awkward)
@pytest.mark.parametrize("seed", range(4))
def test_decomposition_on_awkward_input(key, seed):
    Oracle(CASE, CASE.awkward_draw(key, seed)).check(decomposition)


def test_masks_that_require_a_gradient_give_a_result_that_does_not():
    arguments = CASE.typical(0)
    for name in ("masks", "boxes", "clip"):
        arguments[name].requires_grad_()
    assert not ops.paste_masks(**arguments).requires_grad
    assert not decomposition(**arguments, threshold=None, padding="zeros").requires_grad


def test_an_empty_list_is_no_masks():
    assert boxwood.numpy.paste_masks([], [], (3, 4), 0.5, clip=[]).shape == (0, 3, 4)
    assert ops.paste_masks(torch.tensor([]), torch.tensor([]), (3, 4)).shape == (0, 3, 4)


@pytest.mark.parametrize(("dtype", "threshold"), [*((dtype, None) for dtype in FLOATS), (torch.float32, 0.5)], ids=str)
def test_a_large_result_is_its_small_parts(dtype, threshold):
    """The whole comes zeroed from the system, and the parts are cleared by the kernel."""
    masks, boxes, size = workloads.mask_head(33 // (1 if threshold else dtype.itemsize) + 1)
    masks = masks.to(dtype)
    whole = ops.paste_masks(masks, boxes, size, threshold)
    assert whole.nbytes >= 32 << 20
    for image, mask, box in zip(whole, masks, boxes, strict=True):
        assert_identical(image, ops.paste_masks(mask[None], box[None], size, threshold)[0])
    if dtype != torch.bfloat16:
        array = boxwood.numpy.paste_masks(masks.numpy(), boxes.numpy(), size, threshold)
        assert_identical(torch.from_numpy(array), whole)


def test_a_large_result_passes_through_compiled_code():
    masks, boxes, size = workloads.mask_head(9)

    def areas(masks, boxes):
        return ops.paste_masks(masks, boxes, size).gt_(0.5).sum((1, 2))

    assert_identical(torch.compile(areas, fullgraph=True)(masks, boxes), areas(masks, boxes))


ONE_SMALL_BOX = """
import resource, boxwood.numpy
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
before = peak()
assert boxwood.numpy.paste_masks([[[1.0]]], [[50, 50, 60, 60]], 8000, padding="border")[0, 55, 55] == 1
print(peak() - before)
"""


@pytest.mark.skipif(not os.path.exists("/proc/self"), reason="other systems count memory otherwise")
def test_rows_that_no_box_reaches_take_no_memory():
    assert int(python("-c", ONE_SMALL_BOX).stdout) < 50_000  # In KB. The result has 512 MB.


@pytest.mark.parametrize("size", [2**25, 2**31 - 1])
def test_a_result_that_cannot_be_allocated(size):
    masks, boxes = torch.ones(3, 2, 2), torch.ones(3, 4)
    for paste, convert in ((ops.paste_masks, torch.as_tensor), (boxwood.numpy.paste_masks, np.asarray)):
        with pytest.raises(MemoryError, match=rf"{12 * size**2:,} bytes for a result of shape \[3, {size}, {size}\]"):
            paste(convert(masks), convert(boxes), size)


class ToTheImage(torch.nn.Module):
    def forward(self, masks, boxes, image):
        return ops.paste_masks(masks, boxes, image.shape[1:], 0.5), ops.paste_masks(masks, boxes, image.shape[1:])


def detections(count, cells, height, width):
    return torch.rand(count, 1, cells, cells), around(count, height, width), torch.zeros(3, height, width)


@pytest.mark.parametrize("is_decomposed", [False, True])
def test_export_with_a_dynamic_number_of_masks_and_size_of_image(is_decomposed):
    dynamic = torch.export.Dim.DYNAMIC
    shapes = {0: dynamic}, {0: dynamic}, {1: dynamic, 2: dynamic}
    program = torch.export.export(ToTheImage(), detections(5, 7, 20, 30), dynamic_shapes=shapes)
    if is_decomposed:
        program = program.run_decompositions(boxwood.decompositions())
    assert ("torch.ops.boxwood" in program.graph_module.code) != is_decomposed
    other = detections(9, 7, 41, 12)
    assert_identical(program.module()(*other), ToTheImage()(*other))
