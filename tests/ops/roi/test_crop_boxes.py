"""`crop_boxes` on images as people hold them, and beside OpenCV."""

import tracemalloc
from functools import partial
from math import inf, nan

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from PIL import Image
from torchvision import tv_tensors

import boxwood.numpy
from boxwood import InputError, ops
from tests.references.crop_boxes import crop_boxes as reference
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.processes import python
from tests.support.stand_in import also_on_stand_in

PHOTOGRAPH = skimage.data.coffee()
UPRIGHT = [[100.0, 40, 340, 300], [-20, 350, 90.5, 420], [590, 390, 600, 400]]
ROTATED = [[300.0, 200, 180, 50, 25], [10, 390, 70, 40, -100], [595, 395, 10, 10, 0]]
MEAN, STD = [120.0, 110.0, 100.0], [60.0, 50.0, 40.0]
each_kind = pytest.mark.parametrize("boxes", [UPRIGHT, ROTATED], ids=["upright", "rotated"])

VIEWS = {
    "channels reversed": lambda image: image[..., ::-1],
    "planar": lambda image: image.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "planar and reversed": lambda image: image.transpose(2, 0, 1).copy()[::-1].transpose(1, 2, 0),
    "without alpha": lambda image: np.dstack([image, image[..., :1]])[..., :3],
    "BGRA as RGB": lambda image: np.dstack([image, image[..., :1]])[..., 2::-1],
    "part of a frame": lambda image: np.pad(image, [(3, 5), (7, 2), (0, 0)])[3:-5, 7:-2],
    "every other column": lambda image: image.repeat(2, 1)[:, ::2],
    "every fifth column": lambda image: image.repeat(5, 1)[:, ::5],
    "transposed": lambda image: image.swapaxes(0, 1).copy().swapaxes(0, 1),
    "mirrored": lambda image: image[:, ::-1],
    "grey as three": lambda image: np.broadcast_to(image[..., :1], image.shape),
}


@each_kind
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_any_view_gives_what_its_copy_gives(boxes, view, dtype):
    image = VIEWS[view](PHOTOGRAPH.astype(dtype))
    actual, expected = (
        boxwood.numpy.crop_boxes(each, boxes, (20, 37), -1, MEAN, STD, boxes is ROTATED)
        for each in (image, image.copy())
    )
    assert actual.flags.c_contiguous
    assert_accurate(torch.from_numpy(actual), torch.from_numpy(expected).double())


@each_kind
def test_more_than_four_channels_reversed(boxes):
    image = np.dstack([PHOTOGRAPH, 255 - PHOTOGRAPH])[..., ::-1]
    actual, expected = (
        boxwood.numpy.crop_boxes(each, boxes, 9, mean=np.arange(6), rotated=boxes is ROTATED)
        for each in (image, image.copy())
    )
    assert_accurate(torch.from_numpy(actual), torch.from_numpy(expected).double())


def test_no_view_is_copied_whole():
    """The frame is 1.2 GB of untouched zeros, so a copy of it would show in the peak."""
    python(
        "-c",
        """
import resource, numpy as np, boxwood.numpy
frame = np.zeros((4_000, 100_000, 3), np.uint8)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for image in (frame, frame[..., ::-1], frame.reshape(3, 4_000, 100_000).transpose(1, 2, 0)):
    for box in ([90_000, 3_000, 90_300, 3_200], [90_000, 3_000, 300, 200, 30]):
        assert not boxwood.numpy.crop_boxes(image, [box], 64, rotated=len(box) == 5).any()
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 100_000
""",
    )


def test_numpy_allocates_only_the_result():
    frame = np.zeros((1080, 1920, 3), np.uint8)
    tracemalloc.start()
    crops = boxwood.numpy.crop_boxes(frame[..., ::-1], UPRIGHT, 32)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < crops.nbytes + 20_000


@each_kind
def test_pil_grey_and_a_batch_of_one(boxes):
    crop, crop_tensor = (partial(module.crop_boxes, rotated=boxes is ROTATED) for module in (boxwood.numpy, ops))
    expected = crop(PHOTOGRAPH, boxes, 9)
    np.testing.assert_array_equal(crop(Image.fromarray(PHOTOGRAPH), boxes, 9), expected)
    np.testing.assert_array_equal(crop(PHOTOGRAPH[None], [boxes], 9), expected)
    np.testing.assert_array_equal(crop(PHOTOGRAPH, [boxes], 9), expected)
    np.testing.assert_allclose(crop(PHOTOGRAPH[..., 1], boxes, 9), expected[:, 1:2], rtol=1e-6)
    image, table = torch.tensor(PHOTOGRAPH), torch.tensor(boxes)
    assert_identical(crop_tensor(image[..., 1], table, 9), crop_tensor(image[..., 1:2], table, 9))
    assert_identical(crop_tensor(image, [table], 9), crop_tensor(image, table, 9))


@pytest.mark.parametrize("crop", [ops.crop_boxes, boxwood.numpy.crop_boxes])
def test_five_columns_beside_a_batch_are_ambiguous(crop):
    with pytest.raises(InputError, match=r"boxes: expected a list .* got one table of shape \[3, 5\]"):
        crop(torch.tensor(PHOTOGRAPH)[None], torch.tensor(ROTATED), 9)
    assert crop(torch.tensor(PHOTOGRAPH)[None], torch.tensor(UPRIGHT), 9).shape == (3, 3, 9, 9)


@pytest.mark.parametrize("hold", [tuple, np.array, torch.tensor, lambda values: torch.tensor(values)[:, None, None]])
def test_forms_of_mean_and_std(hold):
    image, boxes = torch.tensor(PHOTOGRAPH), torch.tensor(UPRIGHT)
    assert_identical(
        ops.crop_boxes(image, boxes, 5, mean=hold(MEAN), std=hold(STD)), ops.crop_boxes(image, boxes, 5, -1, MEAN, STD)
    )


@also_on_stand_in
@each_kind
def test_is_normalised_roi_align_within_the_frame(boxes):
    image, table = torch.tensor(PHOTOGRAPH), torch.tensor(boxes)[::2]
    maps = image.permute(2, 0, 1)[None].float()
    pooled = (
        ops.roi_align(maps, [table], 12, aligned=True) if boxes is UPRIGHT else ops.roi_align_rotated(maps, [table], 12)
    )
    expected = (pooled.double() - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]
    assert_accurate(ops.crop_boxes(image, table, 12, mean=MEAN, std=STD, rotated=boxes is ROTATED), expected)


@pytest.mark.parametrize("size", [(50, 80), (400, 300)])
def test_one_sample_is_opencvs_bilinear_resize_but_at_the_edge(size):
    expected = cv2.resize(PHOTOGRAPH[40:300, 100:340].astype(np.float32), size[::-1])
    crop = boxwood.numpy.crop_boxes(PHOTOGRAPH, UPRIGHT[:1], size, sampling_ratio=1)[0].transpose(1, 2, 0)
    np.testing.assert_allclose(crop[1:-1, 1:-1], expected[1:-1, 1:-1], atol=0.02)


def test_a_rotated_rect_of_opencv_needs_its_angle_negated():
    (x, y), (width, height), angle = rectangle = (300.0, 200.0), (180.0, 50.0), 25.0
    corners = cv2.boxPoints(rectangle)[[1, 2, 0]] - 0.5  # Top left, top right and bottom left, among pixel centres.
    matrix = cv2.getAffineTransform(corners, np.float32([[0, 0], [width, 0], [0, height]]) - 0.5)
    expected = cv2.warpAffine(PHOTOGRAPH.astype(np.float32), matrix, (180, 50))
    crop = boxwood.numpy.crop_boxes(PHOTOGRAPH, [[x, y, width, height, -angle]], (50, 180), 1, rotated=True)[0]
    # OpenCV may round positions to 1/32 of a pixel.
    assert np.abs(crop.transpose(1, 2, 0) - expected).mean() < 0.2


@also_on_stand_in
@each_kind
def test_boxes_that_read_nothing(boxes):
    table = torch.tensor(boxes)
    table[0, 1], table[1, :4] = nan, table[1, :4] + torch.tensor([5000, 0, 5000 * (boxes is UPRIGHT), 0])
    crops = ops.crop_boxes(torch.tensor(PHOTOGRAPH), table, 9, mean=MEAN, std=STD, rotated=boxes is ROTATED)
    assert crops[0].isnan().all()
    torch.testing.assert_close(crops[1], (-torch.tensor(MEAN) / torch.tensor(STD))[:, None, None].expand(3, 9, 9))
    assert crops[2].isfinite().all()


@also_on_stand_in
@pytest.mark.parametrize("box", [[4.0, 4, 21, 21], [12.5, 12.5, 17, 17, 0]], ids=["upright", "rotated"])
@pytest.mark.parametrize("value", [nan, inf])
def test_a_pixel_without_weight_has_no_effect(box, value):
    image = torch.randn(30, 30, 3)
    image[:4], image[21:], image[:, :4], image[:, 21:], image[10, 12, 1] = value, value, value, value, value
    crop = ops.crop_boxes(image, torch.tensor([box]), 17, rotated=len(box) == 5)[0]
    torch.testing.assert_close(crop.permute(1, 2, 0), image[4:21, 4:21], rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("box", [[-1e7, -1e7, 1e7, 1e7], [20, 10, 2e7, 2e7, 30]], ids=["upright", "rotated"])
def test_cost_of_a_vast_box_is_bounded_by_the_image(box):
    crop = ops.crop_boxes(torch.ones(20, 40, 1), torch.tensor([box], dtype=torch.float64), 20, rotated=len(box) == 5)
    assert float(crop.sum()) * 1e12 == pytest.approx(20 * 40, rel=0.1)


def test_has_no_gradient():
    image = torch.randn(9, 9, 3, requires_grad=True)
    crops = ops.crop_boxes(image, torch.tensor(UPRIGHT, requires_grad=True) / 50, 4)
    assert not crops.requires_grad
    assert_accurate(crops, reference(image.detach(), torch.tensor(UPRIGHT) / 50, 4))


@pytest.mark.parametrize("crop", [ops.crop_boxes, boxwood.numpy.crop_boxes])
def test_result_that_cannot_be_allocated_is_an_exception(crop):
    with pytest.raises((RuntimeError, MemoryError), match="allocate"):
        crop(torch.tensor(PHOTOGRAPH), torch.tensor(UPRIGHT), 2**22)


def test_a_list_of_frames_stays_bytes():
    crops = boxwood.numpy.crop_boxes([PHOTOGRAPH, Image.fromarray(PHOTOGRAPH)], [UPRIGHT, UPRIGHT], 9)
    assert crops.dtype == np.float32
    np.testing.assert_array_equal(crops[3:], boxwood.numpy.crop_boxes(PHOTOGRAPH, UPRIGHT, 9))


class Cropper(torch.nn.Module):
    def __init__(self, hold):
        super().__init__()
        self.mean, self.std = hold(MEAN), hold(STD)

    def forward(self, image, boxes):
        return ops.crop_boxes(image, boxes, 6, 2, self.mean, self.std, rotated=boxes.shape[1] == 5)


@each_kind
@pytest.mark.parametrize(
    "hold", [list, np.array, lambda values: torch.nn.Buffer(torch.tensor(values))], ids=["list", "array", "buffer"]
)
def test_compiles_exports_and_decomposes_with_any_mean(boxes, hold):
    model, inputs = Cropper(hold), (torch.tensor(PHOTOGRAPH), torch.tensor(boxes))
    program = torch.export.export(model, inputs).run_decompositions(boxwood.decompositions())
    assert "torch.ops.boxwood" not in program.graph_module.code
    for traced in (program.module(), torch.compile(model, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(traced(*inputs), model(*inputs), rtol=0, atol=1e-4)


@pytest.fixture(params=["torch", "numpy"])
def crop(request):
    """From arrays and lists to an array, through either interface."""
    if request.param == "numpy":
        return boxwood.numpy.crop_boxes
    return lambda image, boxes, *args, **options: ops.crop_boxes(
        torch.tensor(image), torch.tensor(boxes), *args, **options
    ).numpy()


@pytest.mark.parametrize(
    "shape", [(3, 400, 600), (1, 40, 60), (4, 8, 8), (13, 120, 120), (64, 128, 150), (1, 3, 40, 60)], ids=str
)
def test_channels_first_is_refused_until_it_is_said(crop, shape):
    planes = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    with pytest.raises(InputError, match=r"images: .*channels_first=True"):
        crop(planes, [[1, 2, 7, 8]], 4)
    expected = crop(np.moveaxis(planes, -3, -1), [[1, 2, 7, 8]], 4)
    np.testing.assert_array_equal(crop(planes, [[1, 2, 7, 8]], 4, channels_first=True), expected)
    assert crop(planes, [[1, 0, 7, 1]], 4, channels_first=False).shape == (1, shape[-1], 4, 4)


@pytest.mark.parametrize("shape", [(145, 145, 200), (64, 64, 224), (9, 9, 200), (4, 4, 50), (30, 400, 13)], ids=str)
def test_an_image_with_many_bands(crop, shape):
    image = np.broadcast_to(np.arange(shape[2], dtype=np.float32), shape)
    np.testing.assert_allclose(crop(image, [[0, 0, 4, 4]], 1).ravel(), np.arange(shape[2]), rtol=1e-6)


def test_corners_and_a_score_are_no_rotated_box(crop):
    with pytest.raises(InputError, match=r"boxes: .*no score.*rotated=True"):
        crop(PHOTOGRAPH, [[170, 15, 410, 300, 0.9]], 64)
    with pytest.raises(InputError, match=r"boxes: .*\[K, 5\] with `rotated=True`"):
        crop(PHOTOGRAPH, UPRIGHT, 64, rotated=True)


@pytest.mark.parametrize(("mode", "true_mode"), [("P", "RGB"), ("PA", "RGBA"), ("CMYK", "RGB"), ("1", "L"), ("I", "F")])
def test_a_pil_image_gives_its_colours(mode, true_mode):
    image = Image.fromarray(PHOTOGRAPH).convert("P").convert(mode)
    expected = boxwood.numpy.crop_boxes(np.asarray(image.convert(true_mode)), UPRIGHT, 9)
    np.testing.assert_array_equal(boxwood.numpy.crop_boxes(image, UPRIGHT, 9), expected)
    np.testing.assert_array_equal(boxwood.numpy.crop_boxes([image, image], [[], UPRIGHT], 9), expected)


@pytest.mark.parametrize(("dtype", "value"), [(np.uint16, 65_535), (np.int16, -1_000)])
def test_images_of_16_bits(crop, dtype, value):
    crops = crop(np.full((8, 8), value, dtype), [[0, 0, 8, 8]], 2)
    assert (crops.dtype, crops.tolist()) == (np.float32, [[[[value] * 2] * 2]])


def test_a_list_of_frames_of_16_bits_gives_float32():
    frames = [Image.fromarray(np.full((8, 8), 40_000, np.uint16))] * 2
    crops = boxwood.numpy.crop_boxes(frames, [[], [[0, 0, 8, 8]]], 1)
    assert (crops.dtype, crops.item()) == (np.float32, 40_000)


@also_on_stand_in
@pytest.mark.parametrize("ratio", [-1, 1, 2])
@pytest.mark.parametrize("rotated", [False, True])
def test_the_frame_ends_at_its_edge(ratio, rotated):
    def crop(x1, y1, x2, y2, size):
        box = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, 0] if rotated else [x1, y1, x2, y2]
        return ops.crop_boxes(torch.full((4, 4), 200.0), torch.tensor([box]), size, ratio, rotated=rotated).flatten()

    assert crop(-2, 0, 2, 1, (1, 4)).tolist() == crop(0, -2, 1, 2, (4, 1)).tolist() == [0, 0, 200, 200]
    assert crop(2, 0, 6, 1, (1, 4)).tolist() == crop(0, 2, 1, 6, (4, 1)).tolist() == [200, 200, 0, 0]
    torch.testing.assert_close(crop(0, 0, 4, 4, 37), torch.full([37 * 37], 200.0))
    for no_area in [(3, 1, 1, 3), (1, 3, 3, 1), (3, 3, 1, 1), (2, 1, 2, 3)]:
        assert not crop(*no_area, 3).any()


def test_an_image_that_is_said_to_be_channels_first_and_is_not(crop):
    with pytest.raises(InputError, match=r"images: .*which is \[H, W, C\]"):
        crop(PHOTOGRAPH, UPRIGHT, 2, channels_first=True)


@pytest.mark.parametrize("module", [ops, boxwood.numpy])
def test_torchvisions_images_have_their_channels_first(module):
    image = tv_tensors.Image(torch.arange(40.0)[:, None, None].expand(40, 32, 32))
    assert module.crop_boxes(image, torch.tensor([[0, 0, 4, 4]]), 1).flatten().tolist() == list(range(40))


def test_numbers_for_an_image_from_0_to_1_are_refused_for_bytes(crop):
    usual = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    with pytest.raises(InputError, match=r"mean: .*255 times"):
        crop(PHOTOGRAPH, UPRIGHT, 2, **usual)
    assert np.abs(crop(PHOTOGRAPH / 255, UPRIGHT, 2, **usual)).max() < 3


def test_many_bands_export_with_any_size():
    sides = {0: torch.export.Dim("height"), 1: torch.export.Dim("width")}
    model, boxes = Cropper(lambda values: values[0]), torch.tensor(UPRIGHT)
    program = torch.export.export(model, (torch.rand(30, 40, 8), boxes), dynamic_shapes=(sides, None))
    assert program.module()(torch.rand(3, 9, 8), boxes).shape == (3, 8, 6, 6)
