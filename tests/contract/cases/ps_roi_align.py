import torchvision

from boxwood import ops
from tests.contract.case import ModuleExample
from tests.contract.cases.roi_align import roi_inputs, samplable
from tests.contract.roi_family import position_sensitive_case
from tests.references.ps_roi_align import ps_roi_align


def peer(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1):
    """torchvision gives NaN for a bin without samples."""
    boxes = samplable(boxes, sampling_ratio)
    return torchvision.ops.ps_roi_align(input, boxes, output_size, spatial_scale, sampling_ratio).nan_to_num()


CASE = position_sensitive_case(
    ps_roi_align,
    peer,
    module=ModuleExample(lambda: ops.PSRoIAlign([2, 3], 0.5, -1), roi_inputs),
    samples_each_axis=True,
)
