"""Masks as runs. This package never imports torch unless it is given a tensor."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from boxwood import _arguments, _arrays, _native, _shapes
from boxwood._errors import refusal
from boxwood._rle import coco, inputs

Size = int | Sequence[int]

_FOR_LOGITS = float("0")
"""An object of its own, so that a 0 which the caller passed can be told from it."""


class RleMasks:
    """The masks of one image, as COCO's runs down its columns.

    Make them with one of the methods `from_*`, which take arrays and tensors alike. They are immutable and live on the
    host, and their memory and the time of their methods follow the number of runs, not of pixels. Results are NumPy
    arrays. `masks_to_boxes`, `mask_iou` and `mask_nms` take them in place of dense masks.

    Indexing is NumPy's, by a number, a slice, indices or bools, and always gives an `RleMasks`.
    """

    __module__ = "boxwood"
    __slots__ = ("_runs",)
    # An array that is compared with these masks leaves the answer to them.
    __array_ufunc__ = None

    _runs: _native.Runs

    def __init__(self, *_args: object, **_kwargs: object) -> None:
        raise TypeError("make an RleMasks with RleMasks.from_dense, from_resized, from_pasted or from_coco")

    @staticmethod
    def _of(runs: _native.Runs) -> "RleMasks":
        masks = object.__new__(RleMasks)
        masks._runs = runs
        return masks

    @staticmethod
    def from_dense(masks: Any, threshold: float | None = None) -> "RleMasks":
        """Of `[N, H, W]`, `[N, 1, H, W]` or `[H, W]`, which are read as `masks_to_boxes` reads them."""
        masks = inputs.image("masks", masks)
        if masks.ndim == 2 or masks.shape == (0,):
            masks = masks.reshape(_shapes.stack_of_images(masks.shape))
        return RleMasks._of(_native.Runs.from_dense(masks, _arguments.mask_threshold(threshold)))

    @staticmethod
    def from_resized(
        masks: Any,
        size: Size,
        threshold: float = _FOR_LOGITS,
        *,
        via: Size | None = None,
        window: Sequence[int] | None = None,
        clip: Any = None,
    ) -> "RleMasks":
        """The pixels of `resize_masks`, with no dense image. All the leading axes of `[..., h, w]` become one.

        The threshold is 0 for logits. Bools and unsigned integers need one, since 0 would grow them.
        """
        masks, leading = inputs.small_masks(masks)
        clip = None if clip is None else inputs.boxes("clip", clip, leading)
        size, via, window = _arguments.resizing(size, via, window)
        given = None if threshold is _FOR_LOGITS else _arguments.real("threshold", threshold)
        return RleMasks._of(_native.Runs.from_resized(masks, clip, size, given, via, window))

    @staticmethod
    def from_pasted(
        masks: Any, boxes: Any, image_size: Size, threshold: float, padding: str = "zeros", clip: Any = None
    ) -> "RleMasks":
        """The pixels of `paste_masks`, with no dense image."""
        masks, leading = inputs.small_masks(masks)
        boxes, size = inputs.boxes("boxes", boxes, leading), inputs.size("image_size", image_size)
        clip = None if clip is None else inputs.boxes("clip", clip, leading)
        threshold, padding = _arguments.real("threshold", threshold), _arguments.paste_masks(None, padding)[1]
        return RleMasks._of(_native.Runs.from_pasted(masks, boxes, clip, size, threshold, padding))

    @staticmethod
    def from_coco(records: Any, image_size: Size | None = None) -> "RleMasks":
        """Of dicts with `size` and `counts`, which is a string, bytes or a list. An error names the first bad record.

        If there is an `image_size`, every record must have it. It also gives a size to no records.
        """
        return RleMasks._of(coco.read(records, None if image_size is None else inputs.size("image_size", image_size)))

    @staticmethod
    def concatenate(parts: Iterable["RleMasks"]) -> "RleMasks":
        """The masks of all `parts`, in order. Those that have any must be of one size."""
        parts = list(parts) if isinstance(parts, Iterable) else [parts]
        for part in parts:
            if not isinstance(part, RleMasks):
                raise refusal("parts", "a list of RleMasks", type(part).__name__)
        return RleMasks._of(_native.Runs.concatenate([part._runs for part in parts]))

    @property
    def image_size(self) -> tuple[int, int]:
        """The height and the width."""
        return self._runs.image_size()

    @property
    def areas(self) -> NDArray[np.int64]:
        """The number of pixels in each mask."""
        return np.frombuffer(self._runs.areas(), np.int64)

    def to_coco(self, compressed: bool = True) -> list[dict[str, Any]]:
        """Dicts that `json.dumps` takes. Their `counts` are pycocotools' strings, or else lists of lengths."""
        counts = self._runs.to_coco() if _arguments.flag("compressed", compressed) else self._runs.to_lengths()
        return [{"size": list(self.image_size), "counts": each} for each in counts]

    def to_dense(self) -> NDArray[np.bool_]:
        """`[N, H, W]`."""
        dense = _arrays.zeros((len(self), *self.image_size), bool)
        self._runs.write_dense(dense)
        return dense

    def to_polygons(self, tolerance: float = 0.0) -> list[list[list[NDArray[np.int32]]]]:
        """For each mask a list of polygons, and for each of those a list of rings, of which the first is the outer.

        A ring is `[K, 2]` corners as (x, y), and ends with its first, as in GeoJSON. Rings follow the edges of pixels,
        so their area is the mask's. With a `tolerance`, they are simplified to within so many pixels.
        """
        masks = self._runs.to_polygons(_arguments.real("tolerance", tolerance))
        return [[[np.frombuffer(ring, np.int32).reshape(-1, 2) for ring in rings] for rings in mask] for mask in masks]

    def placed(self, x: int, y: int, image_size: Size) -> "RleMasks":
        """A tile's masks in the whole image, where the tile starts at (x, y). What lies beyond the image is cut off."""
        corner = _arguments.whole("x", x), _arguments.whole("y", y)
        return RleMasks._of(self._runs.placed(*corner, inputs.size("image_size", image_size)))

    def united(self, groups: Any) -> "RleMasks":
        """For each number up to the largest of `[N]` groups, such as those of `merge_boxes`, the union of its masks."""
        groups = inputs.whole_numbers("groups", groups, 2**24 - 1)
        _shapes.expect_axes("groups", groups.shape, "[N]")
        return RleMasks._of(self._runs.united(groups.tolist()))

    def without_small_regions(self, islands: int = 0, holes: int = 0) -> "RleMasks":
        """Fills the regions of background below `holes` pixels, and then drops those of the mask below `islands`.

        Pixels that share a corner are in one region.
        """
        islands, holes = _arguments.count("islands", islands), _arguments.count("holes", holes)
        return RleMasks._of(self._runs.without_small_regions(islands, holes))

    def draw(self, image: Any, colors: Any, alpha: float = 0.5) -> NDArray[np.uint8]:
        """A copy of a uint8 `[H, W, 3]` image, with each mask blended over it in order.

        `colors` is `[N, 3]` or one colour, from 0 to 255, and `alpha` is a colour's share of a pixel.
        """
        return self._painted(image, colors, alpha, in_order=True)

    def _painted(self, image: Any, colors: Any, alpha: float, in_order: bool) -> NDArray[np.uint8]:
        """If not `in_order`, each mask dims a pixel, which then gains its share of the brightest colour over it."""
        image, colors = inputs.image("image", _arrays.in_colour(image)), inputs.whole_numbers("colors", colors, 255)
        if colors.shape != (0,) and (colors.shape[-1:] != (3,) or colors.ndim > 2):
            raise refusal("colors", "shape [N, 3] or [3]", list(colors.shape))
        alpha, table = _arguments.real("alpha", alpha), colors.astype(np.uint8).tobytes()
        return self._runs.draw(image, table, alpha, in_order, lambda: np.empty(image.shape, np.uint8))

    def __len__(self) -> int:
        return len(self._runs)

    def __getitem__(self, index: Any) -> "RleMasks":
        if type(index) is int and -len(self) <= index < len(self):  # So that a loop over the masks takes linear time.
            return RleMasks._of(self._runs.select([index % len(self)]))
        chosen = np.arange(len(self))[inputs.index(index)]
        if chosen.ndim > 1:
            raise IndexError(f"an index of masks must have at most one axis, but has {chosen.ndim}")
        return RleMasks._of(self._runs.select(chosen.reshape(-1).tolist()))

    def __iter__(self) -> Iterator["RleMasks"]:
        return map(self.__getitem__, range(len(self)))

    def __eq__(self, other: object) -> bool:
        return self._runs == other._runs if isinstance(other, RleMasks) else NotImplemented

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return "<RleMasks: {} of {} x {}>".format(len(self), *self.image_size)

    def __array__(self, *_args: object, **_kwargs: object) -> NoReturn:
        raise TypeError("an RleMasks becomes an array only through to_dense()")

    def __getstate__(self) -> dict[str, Any]:
        """Stored data: every later release reads this."""
        return {"size": list(self.image_size), "counts": self._runs.to_coco()}

    def __setstate__(self, state: Any) -> None:
        if not (isinstance(state, dict) and "size" in state and isinstance(state.get("counts"), list)):
            raise refusal("state", "a dict with a `size` and a list of `counts`", type(state).__name__)
        records = ({"size": state["size"], "counts": counts} for counts in state["counts"])
        self._runs = coco.read(records, inputs.size("size", state["size"]))
