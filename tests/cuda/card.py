"""Makes torch look as if it had cards, for the code that asks where a tensor is. The stand-in runs their kernels."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from boxwood import _native
from boxwood._torch import trust
from tests.cuda.host import Host, native_run


def ordinal(tensor):
    """A tensor is on a card if its storage is marked, which its views share."""
    return getattr(tensor.untyped_storage(), "card", -1)


def marked(card, tensor):
    tensor.untyped_storage().card = card
    return tensor


def _to(tensor, *arguments, plain=Tensor.to, **options):
    if arguments and isinstance(arguments[0], str | torch.device) and torch.device(arguments[0]).type == "cuda":
        return marked(torch.device(arguments[0]).index or 0, plain(tensor, "cpu", copy=True, **options))
    return plain(tensor, *arguments, **options)


@contextmanager
def cards(spoil=lambda name, results: results):
    """No operator has had a trial yet. `spoil` changes what a card's kernels return."""

    def run(name, args, allocate):
        if (card := ordinal(tree_leaves(args)[0])) < 0:
            return native_run(name, args, allocate)
        host.ordinal = card
        return tree_map_only(Tensor, lambda result: marked(card, result), spoil(name, host.run(name, args, allocate)))

    changes = [
        mock.patch.multiple(
            Tensor,
            is_cpu=property(lambda tensor: ordinal(tensor) < 0),
            is_cuda=property(lambda tensor: ordinal(tensor) >= 0),
            get_device=ordinal,
            to=_to,
            cpu=lambda tensor: tensor.clone(),
        ),
        mock.patch.multiple(torch.cuda, device=nullcontext, is_current_stream_capturing=lambda: False),
        mock.patch.multiple(trust, _passed=set(), _failed={}, _waivers=[]),
        mock.patch.object(_native, "run", run),
    ]
    with Host().attached() as host, ExitStack() as stack:
        for change in changes:
            stack.enter_context(change)
        yield host
