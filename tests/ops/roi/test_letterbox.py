"""`letterbox` gives the input that Ultralytics makes with OpenCV, from frames as people hold them."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from ultralytics.data.augment import LetterBox

import boxwood.numpy
import boxwood.ops
from boxwood import InputError
from boxwood._decompositions.letterbox import letterbox as decomposition
from tests.support.accuracy import assert_identical


def frame(height=45, width=70):
    return torch.randint(256, (height, width, 3), dtype=torch.uint8).numpy()


@pytest.mark.parametrize("size", [(64, 64), (96, 160), (33, 20)], ids=str)
def test_it_is_within_a_grey_level_of_opencv(size):
    for shape in [(1, 1), (1, 400), (64, 64), (128, 128), (125, 128), (333, 77), (27, 50), (1080, 1920)]:
        image = frame(*shape)
        expected = LetterBox(size)(image=image).transpose(2, 0, 1)
        assert np.abs(255 * boxwood.numpy.letterbox(image, size)[0] - expected).max() < 1, shape


def test_frames_as_people_hold_them():
    image, other = frame(), frame(50, 20)
    expected, bgr = boxwood.numpy.letterbox([image, other], 32), [each[..., ::-1].copy() for each in (image, other)]
    for frames in [
        (Image.fromarray(image), other),
        [each[..., ::-1] for each in bgr],
        [bgr[0][..., ::-1], other[None]],
        [tv_tensors.Image(torch.tensor(image).permute(2, 0, 1)), np.asfortranarray(other)],
    ]:
        np.testing.assert_allclose(boxwood.numpy.letterbox(frames, 32), expected, atol=1e-6)
    np.testing.assert_allclose(boxwood.numpy.letterbox(image.tolist(), 32), expected[:1], atol=1e-6)


def test_settings_for_each_channel_follow_the_order_of_the_output():
    settings, bgr = {"fill": (1, 2, 3), "mean": (9, 8, 7), "std": np.array([2, 3, 4])}, frame()
    actual = boxwood.numpy.letterbox(bgr[..., ::-1], 32, **settings)
    assert_identical(torch.tensor(actual), boxwood.ops.letterbox(torch.tensor(bgr).flip(2), 32, **settings))
    assert actual[0, :, 0, 0].tolist() == [-4, -2, -1]


def test_a_mean_for_floats_is_refused_for_bytes():
    with pytest.raises(InputError, match="255 times"):
        boxwood.numpy.letterbox(frame(), 32, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))


def test_other_devices_get_the_same():
    frames, settings = [torch.tensor(frame()), torch.tensor(frame(50, 20))[None]], ([1, 2, 3], [9], [50, 60, 70])
    expected = boxwood.ops.letterbox(frames, (30, 41), *settings)
    torch.testing.assert_close(decomposition(frames, (30, 41), *settings), expected, rtol=0, atol=1e-4)
