"""Makes stored calls in a process that has torch and the library, but not the Python package.

Usage: python replay.py LIBRARY CALLS OUTCOMES
"""

import sys

import torch
from torch.utils._pytree import tree_leaves


def definitions():
    """The schema and the tags of each operator."""
    names = [name.split("::")[1] for name in torch._C._dispatch_get_all_op_names() if name.startswith("boxwood::")]
    operators = {name: getattr(torch.ops.boxwood, name).default for name in names}
    return {name: (str(operator._schema), sorted(map(str, operator.tags))) for name, operator in operators.items()}


def outcome(name, args):
    """The results, or the message. Either way, the call must let go of its tensors."""
    tensors = [leaf for leaf in tree_leaves(args) if isinstance(leaf, torch.Tensor)]
    references = [tensor._use_count() for tensor in tensors]
    try:
        result = tree_leaves(getattr(torch.ops.boxwood, name)(*args))
        assert all(tensor._use_count() == 1 for tensor in result), name
    except RuntimeError as error:
        result = str(error)
    assert [tensor._use_count() for tensor in tensors] == references, name
    return result


if __name__ == "__main__":
    library, source, target = sys.argv[1:]
    torch.ops.load_library(library)
    outcomes = {case: [outcome(*call) for call in calls] for case, calls in torch.load(source).items()}
    assert "boxwood" not in sys.modules
    torch.save((definitions(), outcomes), target)
