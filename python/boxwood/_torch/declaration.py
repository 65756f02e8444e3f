"""What the crate declares of an operator."""

from ast import literal_eval
from typing import NamedTuple

from boxwood import _native


class Declaration(NamedTuple):
    schema: str
    parameters: list[str]
    tensors: list[str]
    """The first parameters."""
    defaults: list[object]
    """Those of the last parameters."""
    has_cuda_kernel: bool

    @staticmethod
    def of(name: str) -> "Declaration":
        schema, parameters, has_cuda_kernel = _native.declaration(name)
        return Declaration(
            schema,
            parameters=[parameter for parameter, _, _ in parameters],
            tensors=[parameter for parameter, is_tensor, _ in parameters if is_tensor],
            defaults=[literal_eval(default) for _, _, default in parameters if default is not None],
            has_cuda_kernel=has_cuda_kernel,
        )
