"""Arguments and results of operators: tensors and settings, alone or in lists and tuples."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from torch import Tensor

Arguments: TypeAlias = tuple[Any, ...]
"""All of an operator's arguments, or a run of them, in the order of its schema."""


def flatten(values: Iterable[Any]) -> list[Any]:
    """`values`, with the items of each list or tuple in its place."""
    items: list[Any] = []
    for value in values:
        if isinstance(value, (list, tuple)):
            items += value
        else:
            items.append(value)
    return items


def map_nested(function: Callable[..., object], first: Any, *others: Any) -> Any:
    """Like `map`, over values that are all nested alike, and keeping their nesting."""
    if not isinstance(first, (list, tuple)):
        return function(first, *others)
    items = [map_nested(function, *together) for together in zip(first, *others, strict=True)]
    return items if isinstance(first, list) else tuple(items)


def map_tensors(function: Callable[[Tensor], object], values: Any) -> Any:
    return map_nested(lambda value: function(value) if isinstance(value, Tensor) else value, values)
