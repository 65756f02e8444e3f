//! The entry points of the RoI operators that are linear in their features.

use super::plan::Plan;
use super::regions::{Region, RoiSet};
use super::variant::{Direction, Variant};
#[cfg(feature = "cuda")]
use crate::device::Gpu;
use crate::device::{self, return_on_gpu};
use crate::real::{Real, with_real};
use crate::{Result, View, ViewMut};

/// The kernels of a variant. Those for the CPU are not called if what they would write is empty.
pub(super) trait Kernels {
    type Region: Region;

    fn forward_on_cpu<F: Real>(set: &RoiSet<Self::Region>, maps: &[View], output: ViewMut) -> Result<()>;
    fn backward_on_cpu<F: Real>(set: &RoiSet<Self::Region>, grad_output: View, grad_maps: Vec<ViewMut>) -> Result<()>;
    #[cfg(feature = "cuda")]
    fn forward_on_gpu(gpu: &Gpu, plan: &Plan, maps: &[View], boxes: View, output: ViewMut) -> Result<()>;
    #[cfg(feature = "cuda")]
    fn backward_on_gpu(gpu: &Gpu, plan: &Plan, grad_output: View, boxes: View, grad_maps: Vec<ViewMut>) -> Result<()>;
}

pub(super) fn forward<K, V>(variant: &V, maps: &[View], boxes: View, output: ViewMut) -> Result<()>
where
    K: Kernels,
    V: Variant<Region = K::Region>,
{
    let layouts: Vec<_> = maps.iter().map(|map| *map.layout()).collect();
    let plan = Plan::new(variant, Direction::Forward, &layouts, boxes.layout(), output.layout())?;
    let named = maps.iter().map(|map| (V::MAP_NAMES[0], map.gpu()));
    let gpu = device::common(named.chain([("boxes", boxes.gpu()), ("output", output.gpu())]))?;
    return_on_gpu!(gpu => K::forward_on_gpu(gpu, &plan, maps, boxes, output));
    let set = plan.read(boxes)?;
    if output.layout().len() == 0 {
        return Ok(());
    }
    with_real!([plan.sum_dtype], F => K::forward_on_cpu::<F>(&set, maps, output))
}

pub(super) fn backward<K, V>(variant: &V, grad_output: View, boxes: View, grad_maps: Vec<ViewMut>) -> Result<()>
where
    K: Kernels,
    V: Variant<Region = K::Region>,
{
    let layouts: Vec<_> = grad_maps.iter().map(|map| *map.layout()).collect();
    let plan = Plan::new(variant, Direction::Backward, &layouts, boxes.layout(), grad_output.layout())?;
    let named = grad_maps.iter().map(|map| (V::MAP_NAMES[1], map.gpu()));
    let gpu = device::common([("grad_output", grad_output.gpu()), ("boxes", boxes.gpu())].into_iter().chain(named))?;
    return_on_gpu!(gpu => K::backward_on_gpu(gpu, &plan, grad_output, boxes, grad_maps));
    let set = plan.read(boxes)?;
    if layouts[0].len() == 0 {
        return Ok(());
    }
    with_real!([plan.sum_dtype], F => K::backward_on_cpu::<F>(&set, grad_output, grad_maps))
}
