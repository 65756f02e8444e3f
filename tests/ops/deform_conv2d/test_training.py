"""A small network with deformable layers learns as it does with torchvision."""

import torch
import torchvision
from torch import nn

from boxwood import ops
from tests.support.accuracy import assert_accurate


class Block(nn.Module):
    """A 3x3 deformable layer that predicts its own offsets, which start at zero as is usual, and perhaps a mask."""

    def __init__(self, library, channels, filters, stride=1, groups=1, offset_groups=1, masked=True):
        super().__init__()
        self.taps, self.masked = 9 * offset_groups, masked
        self.predict = nn.Conv2d(channels, (2 + masked) * self.taps, 3, stride, 1)
        self.deform = library.DeformConv2d(channels, filters, 3, stride, 1, groups=groups)
        for parameter in self.predict.parameters():
            nn.init.zeros_(parameter)

    def forward(self, input):
        offset, mask = self.predict(input).tensor_split([2 * self.taps], 1)
        return 2 * self.deform(input, offset, mask.sigmoid() if self.masked else None).tanh()


def train(library, dtype, autocast=False):
    """The loss at each step of learning to shift and shrink images, and the network at the end."""
    torch.manual_seed(0)
    network = nn.Sequential(
        nn.Conv2d(2, 8, 1),
        Block(library, 8, 8, offset_groups=2),
        Block(library, 8, 8, groups=8, masked=False),
        Block(library, 8, 2, stride=2, groups=2),
    ).to(dtype)
    images = nn.functional.interpolate(torch.randn(3, 2, 4, 4, dtype=dtype), size=10, mode="bilinear")
    wanted = images.roll(1, 3)[:, :, ::2, ::2]
    optimiser = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.8)
    losses = []
    for _ in range(48):
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            output = network(images)
        assert output.dtype == (torch.bfloat16 if autocast else dtype)
        loss = (output - wanted).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
    return torch.stack(losses), network


def assert_learned(losses, network):
    assert losses[-1] < losses[0] / 2
    assert all(block.predict.weight.flatten(1).any(1).all() for block in network[1:]), "an offset or mask never moved"


def test_loss_curve_is_torchvisions_in_float64():
    losses, network = train(ops, torch.float64)
    assert_learned(losses, network)
    assert_accurate(losses, train(torchvision.ops, torch.float64)[0])


def test_loss_falls_under_bfloat16_autocast():
    assert_learned(*train(ops, torch.float32, autocast=True))
