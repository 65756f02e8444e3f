"""Tries boxwood on a torch that lacks one private name, for each name given. Prints what happened, as JSON.

Each name gets a fork of this process, which has imported torch but not boxwood.
"""

import json
import multiprocessing
import pkgutil
import sys
from types import ModuleType

import torch
import torchvision
from torch.autograd import forward_ad

BOXES = torch.tensor([[0.0, 0.5, 1, 4, 3.5]], dtype=torch.float64)


class Absent:
    def __get__(self, *_args):
        raise AttributeError


def hide(name):
    """As if torch had renamed it: boxwood does not find a module's attribute, while torch still does."""
    path, _, attribute = name.replace(":", ".").rpartition(".")
    owner = pkgutil.resolve_name(path)
    if not isinstance(owner, ModuleType):
        # An attribute that a class inherits from C cannot be deleted.
        return delattr(owner, attribute) if attribute in vars(owner) else setattr(owner, attribute, Absent())

    class Without(type(owner)):
        def __getattribute__(self, wanted):
            if wanted == attribute and sys._getframe(1).f_globals["__name__"] in ("pkgutil", "boxwood._torch.private"):
                raise AttributeError(wanted)
            return super().__getattribute__(wanted)

    owner.__class__ = Without


def functions():
    """Of a `[1, 2, 5, 5]` map: one for each way of being differentiated."""
    from boxwood import ops

    offset, weight = torch.full((1, 2, 5, 5), 0.25, dtype=torch.float64), torch.ones(2, 2, 1, 1, dtype=torch.float64)
    return {
        "linear": lambda x: ops.roi_align(x, BOXES, 2).square().sum(),
        "list": lambda x: ops.multi_scale_roi_align([x], BOXES, 2, [1.0]).square().sum(),
        "replaced": lambda x: ops.roi_pool(x, BOXES, 2).square().sum(),
        "nonlinear": lambda x: ops.deform_conv2d(x, offset, weight).square().sum(),
        "registered": lambda x: torch.ops.boxwood.roi_align(x, BOXES, (2, 2), 1.0, 2, True).square().sum(),
        "selecting": lambda x: x.flatten()[ops.nms(BOXES[:, 1:], BOXES[:, 0], 0.5)].square().sum(),
    }


def backward(function, x, order=1):
    x = x.clone().requires_grad_()
    result = function(x)
    for _ in range(order):
        result = torch.autograd.grad(result.square().sum(), x, create_graph=order > 1)[0]
    return result


def without_gradient(function, x):
    with torch.inference_mode():
        return function(x)


def dual(function, x):
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(x, x + 1))).tangent
    return torch.zeros(()) if tangent is None else tangent


def patched(_function, x):
    import boxwood

    with boxwood.patch_torchvision():
        return torchvision.ops.roi_align(x, BOXES, 2)


USES = {
    "forward": lambda function, x: function(x),
    "inference": without_gradient,
    "backward": backward,
    "second derivative": lambda function, x: backward(function, x, order=2),
    "dual numbers": dual,
    "func.grad": lambda function, x: torch.func.grad(function)(x),
    "func.jvp": lambda function, x: torch.func.jvp(function, (x,), (x + 1,))[1],
    "func.jvp of func.grad": lambda function, x: torch.func.jvp(torch.func.grad(function), (x,), (x + 1,))[1],
    "func.vmap": lambda function, x: torch.func.vmap(function)(torch.stack([x, -x])),
    "patch": patched,
}


def outcomes(name):
    """For each use and function, the numbers that it gave, or the error."""
    if name:
        hide(name)
    x, found = torch.linspace(-1, 2, 50, dtype=torch.float64).view(1, 2, 5, 5), {}
    for kind, function in functions().items():
        for use, run in USES.items():
            try:
                found[f"{use}: {kind}"] = run(function, x).detach().flatten().tolist()
            except Exception as error:
                found[f"{use}: {kind}"] = repr(error)
    return found


if __name__ == "__main__":
    # What torch loads on first use is loaded once, and not in every fork.
    for use in ("func.jvp of func.grad", "func.vmap", "second derivative"):
        USES[use](lambda x: x.square().sum(), torch.ones(2))
    names = ["", *sys.argv[1:]]
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        print(json.dumps(dict(zip(names, pool.map(outcomes, names, chunksize=1), strict=True))))
