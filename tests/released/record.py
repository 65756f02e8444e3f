"""Records this version's interface and stored files, in a new folder: `python -m tests.released.record`."""

import inspect
import io
from pathlib import Path

import torch

import boxwood
import boxwood.numpy
from boxwood import ops
from tests.support.modules import EXAMPLES

FOLDER = Path(__file__).parent


def interface():
    """A line for each schema, and one for each public name with its parameters, if it has any."""
    lines = [str(getattr(torch.ops.boxwood, name).default._schema) for name in torch.ops.boxwood]
    for module in (boxwood, boxwood.numpy, ops):
        for name in module.__all__:
            value = getattr(module, name)
            forms = {name: value} | ({f"{name}.forward": value.forward} if hasattr(value, "forward") else {})
            for label, function in forms.items():
                is_python = inspect.isfunction(function) or hasattr(function, "forward")
                lines.append(" ".join([f"{module.__name__}.{label}", *(parameters(function) if is_python else [])]))
    return sorted(lines)


def parameters(function):
    """As in a definition without annotations, `*` included."""
    listed = list(inspect.signature(function).parameters.values())
    words = [str(parameter.replace(annotation=parameter.empty)) for parameter in listed]
    by_position = sum(parameter.kind is not parameter.KEYWORD_ONLY for parameter in listed)
    return words if by_position == len(words) else [*words[:by_position], "*", *words[by_position:]]


def stored(build, draw):
    module, inputs, program = build(), draw(0), io.BytesIO()
    output = module(*inputs).detach()
    exported = torch.export.export(module, inputs)
    for node in exported.graph.nodes:
        node.meta.pop("stack_trace", None)  # It holds the paths of this checkout.
    torch.export.save(exported, program)
    return {
        "module": module,
        "state": module.state_dict(),
        "program": program.getvalue(),
        "inputs": inputs,
        "output": output,
    }


if __name__ == "__main__":
    torch.manual_seed(0)
    (folder := FOLDER / boxwood.__version__).mkdir()
    (folder / "interface.txt").write_text("\n".join(interface()) + "\n")
    for kind, example in EXAMPLES.items():
        torch.save(stored(*example), folder / f"{kind.__name__}.pt")
