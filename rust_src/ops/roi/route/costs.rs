use super::Costs;
use super::Route::*;
pub(in crate::ops::roi) const ALIGN_FORWARD: Costs = Costs {
    name: "ALIGN_FORWARD",
    routes: &[(Direct, [0.0; 16]), (Crops, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])],
};
pub(in crate::ops::roi) const ALIGN_BACKWARD: Costs =
    Costs { name: "ALIGN_BACKWARD", routes: &[(Direct, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])] };
pub(in crate::ops::roi) const MAX_FORWARD: Costs =
    Costs { name: "MAX_FORWARD", routes: &[(Direct, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])] };
pub(in crate::ops::roi) const MAX_WITH_PLACES: Costs =
    Costs { name: "MAX_WITH_PLACES", routes: &[(Direct, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])] };
pub(in crate::ops::roi) const MAX_BACKWARD: Costs =
    Costs { name: "MAX_BACKWARD", routes: &[(Direct, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])] };
pub(in crate::ops::roi) const PS_ALIGN_FORWARD: Costs = Costs {
    name: "PS_ALIGN_FORWARD",
    routes: &[(Direct, [0.0; 16]), (ByRow, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])],
};
pub(in crate::ops::roi) const PS_ALIGN_BACKWARD: Costs = Costs {
    name: "PS_ALIGN_BACKWARD",
    routes: &[(Direct, [0.0; 16]), (ByRow, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])],
};
pub(in crate::ops::roi) const PS_POOL_FORWARD: Costs = Costs {
    name: "PS_POOL_FORWARD",
    routes: &[(Direct, [0.0; 16]), (ByRow, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])],
};
pub(in crate::ops::roi) const PS_POOL_BACKWARD: Costs = Costs {
    name: "PS_POOL_BACKWARD",
    routes: &[(Direct, [0.0; 16]), (ByRow, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])],
};
pub(in crate::ops::roi) const ROTATED_FORWARD: Costs =
    Costs { name: "ROTATED_FORWARD", routes: &[(Crops, [0.0; 16]), (Interleaved, [0.0; 16]), (Planar, [0.0; 16])] };
pub(in crate::ops::roi) const ROTATED_BACKWARD: Costs =
    Costs { name: "ROTATED_BACKWARD", routes: &[(Interleaved, [0.0; 16]), (Planar, [0.0; 16])] };
