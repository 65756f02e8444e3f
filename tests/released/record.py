"""Records this version's interface and stored files, in a new folder: `python -m tests.released.record`."""

import inspect
from pathlib import Path

import torch

import boxwood
import boxwood.numpy
from boxwood import __main__ as command_line
from boxwood import ops
from tests.contract.case import map_tensors, tensors
from tests.contract.cases import CASES, ms_deform_attn
from tests.contract.recording import registered_calls
from tests.contract.variants import choices
from tests.released.attention import EveryForm
from tests.support.modules import EXAMPLES
from tests.support.programs import saved
from tests.support.settings import reseed

FOLDER = Path(__file__).parent
MODULES = boxwood, boxwood.numpy, ops


def interface():
    """A line for each schema, each command and flag, and each public name or method with any parameters it has."""
    lines = [str(getattr(torch.ops.boxwood, name).default._schema) for name in torch.ops.boxwood]
    for module in MODULES:
        for name in module.__all__:
            value = getattr(module, name)
            can_be_called = inspect.isfunction(value) or hasattr(value, "forward")
            lines.append(" ".join([f"{module.__name__}.{name}", *(parameters(value) if can_be_called else [])]))
            lines += [" ".join([f"{module.__name__}.{name}.{key}", *parameters(each)]) for key, each in methods(value)]
    return sorted([*lines, *commands()])


def methods(value):
    """The public ones that boxwood defines, if `value` is a class."""
    for name, method in inspect.getmembers(value, inspect.isfunction) if inspect.isclass(value) else []:
        if method.__module__.startswith("boxwood") and (name[0] != "_" or name in ("__enter__", "__exit__")):
            yield name, method


def commands():
    """As one would type them."""
    (subcommands,) = command_line._parser()._subparsers._group_actions
    for name, parser in subcommands.choices.items():
        yield f"$ boxwood {name}"
        for action in parser._actions:
            for flag in set(action.option_strings) - {"-h", "--help"}:
                yield f"$ boxwood {name} {flag}{' VALUE' * (action.nargs != 0)}"


def parameters(function):
    """As in a definition without annotations, `*` included."""
    listed = list(inspect.signature(function).parameters.values())
    listed = [each for each in listed if each.kind is not each.VAR_POSITIONAL]
    words = [str(parameter.replace(annotation=parameter.empty)) for parameter in listed]
    by_position = sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in listed)
    return words if by_position == len(words) else [*words[:by_position], "*", *words[by_position:]]


def program(module, inputs):
    exported = torch.export.export(module, inputs)
    exported.example_inputs = None  # They are stored beside it.
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of this checkout.
    return saved(exported)


def stored_module(build, draw):
    module, inputs = build(), draw(0)
    traced = torch.fx.symbolic_trace(module)  # Before any call, so that it also holds what a first call does.
    output = module(*inputs).detach()
    return {
        "module": module,
        "state": module.state_dict(),
        "program": program(module, inputs),
        "traced": traced,
        "inputs": inputs,
        "output": output,
    }


def calls_of(case):
    """A typical call, and one for each word and each value of a flag. They share their tensors."""
    typical = case.typical(0)
    yield typical
    for name, values in choices(case).items():
        for value in values:
            variant = typical | {name: value}
            if variant.get("aligned") and "boxes2" in variant:
                variant["boxes2"] = variant["boxes2"][: len(variant["boxes1"])]
            if variant.get("rotated"):
                variant["boxes"] = torch.nn.functional.pad(variant["boxes"], (0, 1), value=30)
            if value == "probiou" and "truth" in variant:
                variant |= {key: torch.nn.functional.pad(variant[key], (0, 1), value=30) for key in ("boxes", "truth")}
            yield variant


class Operators(torch.nn.Module):
    """Calls registered operators, each by its name and with its settings, on the tensors that it is given."""

    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def forward(self, inputs):
        remaining = iter(inputs)
        return [
            getattr(torch.ops.boxwood, name)(*map_tensors(lambda _: next(remaining), args))
            for name, args in self.calls.items()
        ]


def stored_functions():
    """Calls of every function, and one exported program that holds every registered operator."""
    calls, registered = [], {}
    for case in CASES:
        variants = list(calls_of(case))
        calls += [(case.name, arguments, case.function(**arguments)) for arguments in variants]
        registered |= registered_calls(case, variants[-1])
    module, inputs = Operators(registered), (tensors(registered),)
    return {"calls": calls, "program": program(module, inputs), "inputs": inputs, "output": module(*inputs)}


def stored_patch():
    """A pickle of a patched model holds the marks on its layers."""
    model, inputs = EveryForm(), tensors(ms_deform_attn.layer())
    boxwood.patch_transformers(model)
    return {"patched": model, "inputs": inputs, "output": model(*inputs)}


def stored_runs():
    dense = torch.rand(3, 20, 30) > 0.7
    return {"runs": boxwood.RleMasks.from_dense(dense), "dense": dense}


def record(folder):
    """Refuses a folder that exists."""
    reseed(0)
    folder.mkdir()
    (folder / "interface.txt").write_text("\n".join(interface()) + "\n")
    for kind, example in EXAMPLES.items():
        torch.save(stored_module(*example), folder / f"{kind.__name__}.pt")
    torch.save(stored_functions(), folder / "functions.pt")
    torch.save(stored_patch(), folder / "patch_transformers.pt")
    torch.save(stored_runs(), folder / "RleMasks.pt")


if __name__ == "__main__":
    record(FOLDER / boxwood.__version__)
