"""What pasting does only on a GPU."""

import pytest
import torch

from boxwood import InputError, ops
from tests.contract.cases.paste_masks import around
from tests.cuda import standin
from tests.cuda.host import native_run
from tests.support.accuracy import assert_identical

pytestmark = [pytest.mark.stand_in, pytest.mark.usefixtures("host")]


def test_the_kernel_writes_only_the_pixels_in_the_boxes():
    with standin.recorded() as calls:
        ops.paste_masks(torch.ones(2, 4, 4), torch.tensor([[70, 40, 170, 80]] * 2), (200, 300), padding="border")
    assert [call.stores for call in calls if call.kernel] == [2 * 100 * 40]


def test_blocks_take_several_tiles_when_masks_are_many():
    masks, boxes = torch.rand(600, 3, 3), torch.zeros(600, 4)
    boxes[::200] = torch.tensor([-1, -5, 3, 290])
    pasted = ops.paste_masks(masks, boxes, (300, 2))
    assert_identical(pasted[::200], ops.paste_masks(masks[::200], boxes[::200], (300, 2)))


@pytest.mark.parametrize("threshold", [None, 0.5, -0.5])
def test_an_output_with_gaps_is_written_whole_and_its_gaps_are_not(host, threshold):
    masks, boxes, clip = torch.randn(3, 5, 5), around(3, 40, 70), around(3, 40, 70, 2)
    expected = ops.paste_masks(masks, boxes, (40, 70), threshold, clip=clip)
    whole = torch.ones(3, 40, 70, 2, dtype=expected.dtype)
    output = host.copy_of(whole[..., 0])
    output.twin.zero_()
    native_run("paste_masks", host.upload((masks, boxes, clip, (40, 70), threshold, "zeros")), lambda *_: output)
    assert_identical(output.download(), expected)
    assert whole[..., 1].all()


def test_a_plane_must_fit_32_bit_offsets(host):
    masks = host.far_apart(torch.ones(2, 2))
    masks.twin = masks.twin[None]
    with pytest.raises(InputError, match=r"masks: .*2\^31"):
        host.run("paste_masks", (masks, torch.ones(1, 4), None, (4, 4), None, "zeros"))
