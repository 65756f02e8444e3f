"""The operators in DataLoader workers and under DistributedDataParallel."""

import os
import sys
from functools import partial
from operator import methodcaller

import pytest
import torch
from torch import distributed, nn
from torch.utils.data import DataLoader

from boxwood import ops
from tests.contract.cases import CASES
from tests.contract.cases.roi_align import upright_boxes
from tests.support.accuracy import assert_accurate, assert_identical
from tests.support.processes import PATIENCE


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader(start):
    """Forked workers inherit the state of the threads, so their calls are large. A spawned one starts afresh."""
    calls = [partial(case.function, **case.large() if start == "fork" else case.typical(0)) for case in CASES]
    expected = [call() for call in calls]
    workers = {"num_workers": 2 if start == "fork" else 1, "multiprocessing_context": start, "timeout": PATIENCE}
    assert_identical(list(DataLoader(calls, batch_size=None, collate_fn=methodcaller("__call__"), **workers)), expected)


class Detector(nn.Module):
    """Each RoI operator has a branch of its own, whose parameters get their gradients through it alone."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.offsets, self.deform = nn.Conv2d(3, 18, 3, padding=1), ops.DeformConv2d(3, 4, 3, padding=1)
        self.pools = nn.ModuleList(
            [ops.RoIAlign(2, 1, 2), ops.RoIPool(2, 1), ops.PSRoIAlign(2, 1, 2), ops.PSRoIPool(2, 1)]
        )
        self.pyramid = ops.MultiScaleRoIAlign(["fine", "coarse"], 2, 2, canonical_scale=6, canonical_level=1)
        self.branches = nn.ModuleList(nn.Conv2d(4, 4, 1, stride=stride) for stride in (1, 1, 1, 1, 1, 2))
        self.double()

    def forward(self, images, rois):
        features = self.deform(images, self.offsets(images))
        *maps, fine, coarse = (branch(features) for branch in self.branches)
        crops = [pool(map, rois) for pool, map in zip(self.pools, maps, strict=True)]
        crops.append(self.pyramid({"fine": fine, "coarse": coarse}, rois, [(16, 16)]))
        return sum(crop.square().sum() for crop in crops) / len(images)


def train(model, ranks):
    """Two images a step, of which one has no boxes in the second and third."""
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    for counts in [(5, 4), (6, 0), (0, 3), (2, 2)]:
        images, rois = torch.randn(2, 3, 16, 16, dtype=torch.float64), [upright_boxes(count, 12) for count in counts]
        optimizer.zero_grad()
        model(images[ranks], rois[ranks]).backward()
        optimizer.step()
    return [parameter.detach() for parameter in model.parameters()]


def train_one_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if sys.platform == "linux" else "lo0"
    distributed.init_process_group("gloo", init_method=(folder / "store").as_uri(), rank=rank, world_size=2)
    torch.save(train(nn.parallel.DistributedDataParallel(Detector()), slice(rank, rank + 1)), folder / str(rank))
    distributed.destroy_process_group()


def test_two_ranks_match_one_process(tmp_path):
    # The ranks come from one fresh process, so that torch is imported once for both.
    torch.multiprocessing.set_forkserver_preload([__name__])
    torch.multiprocessing.start_processes(train_one_rank, (tmp_path,), nprocs=2, start_method="forkserver")
    expected = train(Detector(), slice(2))
    for initial, trained, *ranks in zip(
        Detector().parameters(), expected, *(torch.load(tmp_path / rank) for rank in "01"), strict=True
    ):
        assert not torch.equal(initial, trained)
        for parameter in ranks:
            assert_accurate(parameter, trained)
