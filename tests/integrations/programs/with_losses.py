from tests.support import losses


def program_yolo():
    return losses.outcome(losses.yolo_step("11n-seg")[0])


def program_points():
    return [losses.outcome(losses.point_step(name)) for name in losses.POINT_LOSSES]


def program_matched_pairs():
    return [losses.outcome(losses.matched_step(row)) for row in losses.transformers_rows() if ".loss." in row.module]
