from boxwood._check.case import Case, Draw, plain_case
from boxwood._decompositions.box_iou import box_iou
from boxwood._decompositions.box_iou_rotated import box_iou_rotated


def cases(draw: Draw) -> list[Case]:
    rotated, upright = [draw.rotated_boxes(45), draw.rotated_boxes(70)], [draw.boxes(45), draw.boxes(70)]
    return [
        plain_case("box_iou", box_iou, upright, [], fmt="xyxy", aligned=False, metric="iou"),
        plain_case("box_iou ciou", box_iou, upright, [], fmt="xyxy", aligned=False, metric="ciou"),
        plain_case("box_iou_rotated", box_iou_rotated, rotated, [], aligned=False),
        plain_case("box_iou_rotated probiou", box_iou_rotated, rotated, [], aligned=False, metric="probiou"),
    ]
