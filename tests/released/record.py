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
    """A line for each schema and each public callable. A later release may only add to the end of a signature."""
    lines = [str(getattr(torch.ops.boxwood, name).default._schema) for name in torch.ops.boxwood]
    for module in (boxwood, boxwood.numpy, ops):
        for name in module.__all__:
            value = getattr(module, name)
            forms = {name: value} | ({f"{name}.forward": value.forward} if hasattr(value, "forward") else {})
            for label, function in forms.items():
                is_python = inspect.isfunction(function) or hasattr(function, "forward")
                parameters = inspect.signature(function).parameters.values() if is_python else []
                listed = "".join(f" {parameter.replace(annotation=parameter.empty)}" for parameter in parameters)
                lines.append(f"{module.__name__}.{label}{listed}")
    return sorted(lines)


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
