"""The patch of transformers' deformable attention, masks and losses. This file imports neither transformers nor torch.

transformers has a copy of the attention's sampling code for each architecture, which is found by its parameters' names.
"""

import inspect
import threading
from collections.abc import Collection, Iterator
from types import FunctionType, ModuleType
from typing import Any

from boxwood._integrations.replacing.library import Library
from boxwood._integrations.replacing.row import Function, Row, parameters

MARK = "_boxwood_devices"
"""The attribute of a layer that was patched as part of one model. It holds types of device."""
TRACKER = "transformers.models.sam3_video.modeling_sam3_video"
_GENERATION = "transformers.pipelines.mask_generation"
_PROCESSORS = "transformers.models.*.image_processing_*", "transformers.models.*.video_processing_*"
_DIAGONALS = {
    "transformers.loss.loss_for_object_detection": ("ImageLoss.loss_boxes",),
    "transformers.loss.loss_rt_detr": ("RTDetrLoss.loss_boxes", "RTDetrLoss.loss_labels_vfl"),
    "transformers.loss.loss_d_fine": ("DFineLoss.loss_local",),
    "transformers.loss.loss_deimv2": ("Deimv2Loss.loss_labels_mal",),
    "transformers.loss.loss_lw_detr": ("LwDetrImageLoss.loss_boxes", "LwDetrImageLoss.loss_labels"),
}
"""The methods that take the diagonal of a matrix of overlaps."""


class _Thread(threading.local):
    devices: tuple[str, ...] = ()
    """The mark of the layer whose forward is running."""


thread = _Thread()


def unwrapped(value: object) -> FunctionType | None:
    found = inspect.unwrap(value) if type(value) is FunctionType else None
    return found if isinstance(found, FunctionType) else None


def row_for(function: FunctionType) -> Row | None:
    """If `function` has the parameters of a copy."""
    if "sampling_locations" not in parameters(function):
        return None
    from boxwood._integrations import attention

    rows = attention.rows_of_any_form(f"{function.__globals__.get('__name__')}:{function.__qualname__}")
    return next((row for row in rows if parameters(row.ours) == parameters(function)), None)


def _attention_rows(module: ModuleType) -> Iterator[Row]:
    for value in list(vars(module).values()):
        function = unwrapped(vars(value).get("forward") if issubclass(type(value), type) else value)
        if function is not None and (row := row_for(function)) is not None:
            yield row


def _point_loss_rows(module: ModuleType) -> Iterator[Row]:
    for value in list(vars(module).values()):
        is_own_class = issubclass(type(value), type) and value.__module__ == module.__name__
        if is_own_class and "sample_points_using_uncertainty" in vars(value):
            from boxwood._integrations.transformers import points

            yield from points.rows(module, value)


def _has_segmentation(module: ModuleType) -> bool:
    """Most processors have none, and some do without torch."""
    names = (name for value in list(vars(module).values()) if issubclass(type(value), type) for name in vars(value))
    return any(name.startswith("post_process_") and name.endswith(("_masks", "_segmentation")) for name in names)


def _rows_in(module: ModuleType) -> Iterator[Row]:
    name = module.__name__
    if name == TRACKER:
        from boxwood._integrations.transformers import tracking

        yield from tracking.ROWS
    if ".modeling_" in name:
        yield from _attention_rows(module)
        yield from _point_loss_rows(module)
    elif name in _DIAGONALS:
        from boxwood._integrations.transformers import matched

        yield from matched.rows_in(module, _DIAGONALS[name])
    elif name == _GENERATION or _has_segmentation(module):
        from boxwood._integrations.transformers import segmentation

        yield from [segmentation.GENERATION] if name == _GENERATION else segmentation.rows_in(module)


class _Transformers(Library):
    def devices_for(self, args: tuple[Any, ...]) -> Collection[str]:
        """A copy is either a layer's forward, or a function that one calls."""
        return (*self.devices, *thread.devices, *getattr(args[0], MARK, ()))


_LIBRARY = _Transformers(
    "transformers", ["transformers.models.*.modeling_*", *_PROCESSORS, _GENERATION, "transformers.loss.*"], _rows_in
)


def library() -> Library:
    return _LIBRARY


# The pickles of models that version 0.2 patched name what follows.


def _blank(original: type) -> Any:
    from boxwood._integrations.transformers import models

    return models.blank(original)


def _equal_points(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    from boxwood._integrations.transformers import models

    return models.call_patched(original, *args, **kwargs)


_listed_points = _equal_points
