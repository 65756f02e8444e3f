import torchvision

from boxwood import ops
from tests.contract.case import ModuleExample
from tests.contract.cases.roi_align import roi_inputs
from tests.contract.roi_family import like_roi_align
from tests.references.roi_pool import roi_pool

CASE = like_roi_align(
    roi_pool, torchvision.ops.roi_pool, module=ModuleExample(lambda: ops.RoIPool((3, 2), 0.5), roi_inputs)
)
