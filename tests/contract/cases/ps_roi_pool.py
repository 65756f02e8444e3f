import torchvision

from boxwood import ops
from tests.contract.case import ModuleExample
from tests.contract.cases.roi_align import roi_inputs
from tests.contract.roi_family import position_sensitive_case
from tests.references.ps_roi_pool import ps_roi_pool


def peer(input, **arguments):
    """torchvision's backward clips bins a pixel later than its forward, so it is right on a map a pixel smaller."""
    output = torchvision.ops.ps_roi_pool(input, **arguments)
    if 1 in input.shape[2:]:
        return output.detach() + 0 * output
    smaller = torchvision.ops.ps_roi_pool(input[..., :-1, :-1], **arguments)
    return output.detach() + (smaller - smaller.detach())


CASE = position_sensitive_case(ps_roi_pool, peer, module=ModuleExample(lambda: ops.PSRoIPool(2, 0.5), roi_inputs))
