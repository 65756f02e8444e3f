"""The rows of Ultralytics' patch."""

from boxwood._integrations import attention
from boxwood._integrations.replacing.library import Library
from boxwood._integrations.ultralytics import assignment, mask_loss, masks, overlap, results, suppression

ROWS = [
    suppression.ROW,
    *masks.ROWS,
    *overlap.ROWS,
    *results.ROWS,
    assignment.ROW,
    mask_loss.ROW,
    # RT-DETR's, in which the points of all levels lie on one axis.
    attention.row(
        "ultralytics.nn.modules.utils:multi_scale_deformable_attn_pytorch",
        calls=lambda generator: [attention.trial_call(generator, points=(6,))],
    ),
]

LIBRARY = Library("Ultralytics", dict.fromkeys(row.module for row in ROWS), lambda _: ROWS)
