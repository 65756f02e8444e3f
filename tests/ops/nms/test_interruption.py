"""A long `soft_nms` hears signals, and pausing for them changes nothing."""

import signal

import pytest
import torch

import boxwood.numpy
from boxwood import ops
from tests.support.accuracy import assert_identical


def pile(count):
    """Every pick lowers every score, and none is ever dropped."""
    return torch.tensor([0.0, 0, 100, 100]) + torch.randn(count, 4), torch.rand(count)


@pytest.fixture
def alarms():
    """Sets a handler of signals that come every few milliseconds."""
    previous = signal.getsignal(signal.SIGVTALRM)

    def start(handler):
        signal.signal(signal.SIGVTALRM, handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.03, 0.01)

    yield start
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    signal.signal(signal.SIGVTALRM, previous)


@pytest.mark.parametrize("library", [ops, boxwood.numpy], ids=["torch", "numpy"])
@pytest.mark.parametrize("labels", [None, 3])
def test_an_exception_from_a_handler_ends_the_call(alarms, library, labels):
    boxes, scores = pile(30_000)
    idxs, heard = labels and torch.randint(labels, scores.shape), []

    # Signals that wait for the end of the call are handled only once.
    def interrupt(*_):
        heard.append(True)
        if len(heard) == 2:
            raise KeyboardInterrupt

    alarms(interrupt)
    with pytest.raises(KeyboardInterrupt):
        library.soft_nms(boxes, scores, method="gaussian", score_threshold=0, idxs=idxs)


def test_a_search_that_pauses_gives_what_each_label_gives_alone():
    (boxes, scores), idxs = pile(30_000), torch.arange(30_000) % 30
    picked, final = ops.soft_nms(boxes, scores, sigma=500, method="gaussian", idxs=idxs)
    for label in (0, 17, 29):
        rows, own = (idxs == label).nonzero()[:, 0], idxs[picked] == label
        alone, alone_final = ops.soft_nms(boxes[rows], scores[rows], sigma=500, method="gaussian")
        assert_identical([picked[own].sort().values, final[own]], [rows[alone].sort().values, alone_final])
    assert len(ops.soft_nms(boxes[:9000], scores[:9000], method="gaussian", score_threshold=0)[0].unique()) == 9000
