//! Every element-wise function, from the smallest f32 to the largest.

use crate::harness::Placement::Separate;
use crate::harness::{Backend, Child, Graph, Session, Tensor, Type};

/// ggml's numbers of its unary ops and its gated units, but for those that take parameters.
const UNARY_OPS: [std::ops::Range<i32>; 2] = [0..17, 18..22];
const GLUS: [i32; 5] = [0, 1, 2, 4, 5];

fn every_size() -> Vec<f32> {
    let sizes = (-36..38).flat_map(|power| [1.0, 2.7, 8.8].map(|digits| digits * 10f32.powi(power)));
    sizes.chain([0.0, 3e38]).flat_map(|size| [size, -size]).collect()
}

fn every_function(g: &Graph) {
    let values = every_size();
    let (x, up) = (g.values(Type::F32, &[values.len()], &values), g.constant(Type::F32, &[values.len()], 0.5));
    let others: [fn(&Graph, Tensor) -> Tensor; 5] = [Graph::sqr, Graph::sqrt, Graph::log, Graph::sin, Graph::cos];
    UNARY_OPS.into_iter().flatten().for_each(|op| _ = g.check(g.unary(x, op)));
    GLUS.into_iter().for_each(|op| _ = g.check(g.glu_split(x, up, op)));
    others.into_iter().for_each(|function| _ = g.check(function(g, x)));
}

#[test]
fn functions_of_one_value_match_the_cpu_at_every_size() {
    /// The CPU backend takes some from tables of f16, and others cancel near zero.
    const TOLERANCE: f32 = 2e-3;
    let child = Child::of(|| {
        let (cpu, vulkan) = (Backend::cpu(), Backend::vulkan());
        let session = Session::new(&vulkan, Separate, 0, every_function);
        let (found, wanted) = (session.run(), Session::new(&cpu, Separate, 0, every_function).run());
        let mut faults = Vec::new();
        for ((node, found), wanted) in session.graph.nodes().iter().zip(found).zip(wanted) {
            let is_wrong = |&(_, (found, wanted)): &(f32, (f32, f32))| {
                wanted.is_finite() && (found.is_nan() || (found - wanted).abs() > TOLERANCE * wanted.abs().max(0.1))
            };
            if let Some((x, (found, wanted))) =
                every_size().into_iter().zip(found.into_iter().zip(wanted)).find(is_wrong)
            {
                faults.push(format!("{}({x:e}) is {found:e}, not {wanted:e}", node.op()));
            }
        }
        assert!(faults.is_empty(), "{faults:#?}");
    });
    child.strict().run();
}
