import torchvision

from tests.contract.roi_family import like_roi_align
from tests.references.roi_pool import roi_pool

CASE = like_roi_align(roi_pool, torchvision.ops.roi_pool)
