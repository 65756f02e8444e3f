from boxwood._check.case import Case, Draw, plain_case
from boxwood._decompositions.box_iou_rotated import box_iou_rotated


def cases(draw: Draw) -> list[Case]:
    boxes = [draw.rotated_boxes(45), draw.rotated_boxes(70)]
    return [plain_case("box_iou_rotated", box_iou_rotated, boxes, [], aligned=False)]
