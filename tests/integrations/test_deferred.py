"""A tensor whose resizing is put off behaves as the one that it stands for, whatever is done to it."""

import copy
import pickle
from unittest import mock

import pytest
import torch
from torch.nn.functional import interpolate, pad

from benches import workloads
from boxwood._integrations.deferred import rows, tensors
from boxwood._integrations.deferred.tensors import Encoded, Resized
from boxwood._integrations.replacing.row import Declined

LOGITS = workloads.sam()[0][:6, ::8, ::8].view(2, 3, 32, 32)


def enlarge(masks, size=(64, 128), **options):
    return interpolate(masks, size, mode="bilinear", **options)


WITH_SHORTCUT = {
    "compare": lambda masks: masks > 0.5,
    "compare into": lambda masks: torch.gt(masks, 0, out=torch.empty(masks.shape, dtype=torch.bool)),
    "argmax": lambda masks: (masks[1].argmax(dim=0), masks.argmax(1, keepdim=True), torch.argmax(masks, -3)),
    "choose": lambda masks: masks.flatten(0, 1)[torch.arange(6) % 2 == 0][1:, None][torch.tensor([1, 0])] > 0,
    "choose by a table": lambda masks: masks[torch.eye(2, 3, dtype=torch.bool)] > 0,
    "choose none": lambda masks: masks[:0] > 0,
    "reshape": lambda masks: masks.reshape(1, -1, 64, 128).squeeze(0).unsqueeze(1) > 0,
    "cut": lambda masks: masks[..., 3:40, -90:] > 0,
    "chain": lambda masks: enlarge(masks[:, 1:, :32, 64:]) > 0,
    "join": lambda masks: torch.cat([masks, masks[:1]]) > 0,
    "pad": lambda masks: pad(masks > 0, (3, -5, 0, 2)),
    "pad with ones": lambda masks: pad(masks > 0, (1, 1, 1, 1), value=1),
}
WITHOUT = {
    "itself": lambda masks: masks,
    "arithmetic": lambda masks: (masks.sigmoid(), 2 * masks, masks >= 0, masks > masks[0], (masks > 0).sum(-1)),
    "other axes": lambda masks: (masks.argmax(0), masks.argmax(), masks.flatten(2), masks[0, 0, 5], masks[..., 3]),
    "strides and lists": lambda masks: (masks[..., ::2, :], masks[[1, 0]], masks[..., :0, :], masks[..., None]),
    "three resizings": lambda masks: enlarge(enlarge(masks, (9, 7))),
    "other resizings": lambda masks: (enlarge(masks, align_corners=True), enlarge(masks, (5, 5), antialias=True)),
    "written to": lambda masks: masks.mul_(-1)[0] > 0 if masks.add_(1) is not None else None,
    "written to through a view": lambda masks: (masks[0, :, :9].fill_(5), masks.flatten(0, 1)[4].zero_(), masks > 0),
    "seen through a view": lambda masks: [(view := masks.float()[1]).shape, masks.neg_(), view > 0],
    "a copy written to": lambda masks: (masks[torch.tensor([0])].zero_(), masks > 0),
    "converted": lambda masks: (torch.as_tensor(masks, dtype=torch.float64), torch.tensor(masks.numpy())),
    "stored": lambda masks: (pickle.loads(pickle.dumps(masks)), copy.deepcopy(masks > 0)),
    "joined with others": lambda masks: (torch.cat([masks, masks + 1]), torch.cat([masks, masks], 3)),
    "NaN": lambda masks: masks > torch.nan,
}


@pytest.mark.parametrize("wants_runs", [False, True])
@pytest.mark.parametrize("name", [*WITH_SHORTCUT, *WITHOUT])
def test_every_use_gives_what_it_would(name, wants_runs, monkeypatch):
    """These sizes round nothing."""
    use = (WITH_SHORTCUT | WITHOUT)[name]
    monkeypatch.setattr(tensors.thread, "wants_runs", wants_runs)
    with mock.patch.object(Resized, "_compute", autospec=True, side_effect=Resized._compute) as computing:
        actual = rows._settled(use(enlarge(Resized.of(LOGITS))))
    torch.testing.assert_close(actual, use(enlarge(LOGITS)), rtol=0, atol=0)
    assert computing.called == (name in WITHOUT)


def test_asking_for_the_shape_computes_nothing(monkeypatch):
    monkeypatch.setattr(tensors.thread, "wants_runs", True)
    masks = enlarge(Resized.of(LOGITS)) > 0
    facts = masks.shape, masks.size(1), len(masks), masks.dim(), torch.numel(masks), masks.dtype, masks.device.type
    assert facts == ((2, 3, 64, 128), 3, 2, 4, 6 * 64 * 128, torch.bool, "cpu")
    assert type(masks) is Encoded
    assert tensors.is_pending(masks)


def test_floats_have_torchs_own_bits_and_gradients():
    def chain(logits):
        return [{"masks": enlarge(enlarge(logits, (51, 47))[..., :40, 1:], (77, 93))}]

    logits = LOGITS.clone().requires_grad_()
    with pytest.raises(Declined, match="needed as floats") as declined:
        rows.resize_late(chain, logits)
    actual, expected = declined.value.args[1][0]["masks"], chain(logits)[0]["masks"]
    assert type(actual) is torch.Tensor
    assert torch.equal(actual, expected)
    assert torch.equal(*(torch.autograd.grad(each.square().sum(), logits)[0] for each in (actual, expected)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_other_dtypes_are_left_alone(dtype):
    with pytest.raises(Declined) as declined:
        rows.resize_late(lambda logits: enlarge(logits, (51, 47)) > 0, LOGITS.to(dtype))
    assert torch.equal(declined.value.args[1], enlarge(LOGITS.to(dtype), (51, 47)) > 0)
