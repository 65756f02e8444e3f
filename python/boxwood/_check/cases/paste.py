from functools import partial

from boxwood import ops
from boxwood._check.case import Case, Draw
from boxwood._decompositions.paste_masks import paste_masks


def cases(draw: Draw) -> list[Case]:
    tensors = [draw.uniform(13, 9, 11), draw.boxes(13)]
    return [
        Case(
            name,
            partial(ops.paste_masks, image_size=(44, 56), threshold=threshold, padding=padding),
            partial(paste_masks, clip=None, image_size=(44, 56), threshold=threshold, padding=padding),
            [],
            tensors,
        )
        for name, threshold, padding in (
            ("paste_masks", None, "border"),
            ("paste_masks with a threshold", 0.5, "zeros"),
        )
    ]
