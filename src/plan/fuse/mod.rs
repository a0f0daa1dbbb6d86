//! Finds groups of nodes that one kernel can do. Patterns follow the data, not the order of the nodes.
//!
//! `grow` finds every expression. The other files know the kernels that take one, and the groups that are no
//! expression: the router, the experts' sum, the cache write and a recurrence's inputs and states. A group runs
//! where its last node stood, unless its file says otherwise.

mod attention;
mod combine;
mod destination;
mod epilogue;
mod flow;
mod grow;
mod matmul;
mod prologue;
mod recurrence;
mod rotation;
mod router;
mod scan;
mod transform;

use rustc_hash::FxHashSet;

use self::epilogue::Fused;
use self::flow::Flow;
use super::balance::Filler;
use crate::caps::Caps;
use crate::error::Result;
use crate::graph::Node;
use crate::kernel::Kernel;
use crate::ops::attention::RopeAppend;
use crate::ops::head_transform::HeadTransform;
use crate::ops::matmul::{Matmul, takes_any_share};
use crate::ops::moe::Router;
use crate::ops::recurrent::{self, Extras};
use crate::ops::rope::Rotation;
use crate::ops::{self, Lowering};

/// What becomes of a node.
enum Step {
    /// It runs by itself.
    Alone,
    /// It is done by the group that runs at this node, or by every group that reads it.
    Folded(usize),
    /// Another node does its work, from the sources of one that was folded.
    Replaced(Box<Node>),
    Matmul(Box<Matmul>),
    Rotation(Box<Rotation>),
    Transform(Box<HeadTransform>),
    RopeAppend(Box<RopeAppend>),
    Router(Box<Router>),
    Scan(Box<Node>, Box<Extras>),
    Fused(Box<Fused>),
}

impl Step {
    fn lower(&self, nodes: &[Node], index: usize, out: &mut Lowering) -> Result<()> {
        match self {
            Self::Alone => ops::lower(&nodes[index], out),
            Self::Folded(_) => Ok(()),
            Self::Replaced(node) => ops::lower(node, out),
            Self::Matmul(matmul) => matmul.clone().lower(out),
            Self::Rotation(rotation) => rotation.lower(out),
            Self::Transform(transform) => transform.lower(out),
            Self::RopeAppend(token) => token.lower(out),
            Self::Router(router) => router.lower(out),
            Self::Scan(node, extras) => recurrent::lower_with(node, extras, out),
            Self::Fused(fused) => fused.lower(out),
        }
    }
}

/// A fused kernel may have limits that its nodes do not. The nodes of such a group then run one by one, which the other
/// groups must know, so all are found again.
pub fn lower(nodes: &[Node], caps: &Caps, spilling: &FxHashSet<Kernel>) -> Result<(Lowering, Vec<Filler>)> {
    let mut barred = vec![false; nodes.len()];
    loop {
        let (flow, mut out) = (groups(nodes, &barred, caps), Lowering::new(caps));
        let positions: Vec<_> = (0..nodes.len()).map(|index| flow.position(index)).collect();
        let (mut failed, mut fillers) = (vec![false; nodes.len()], Vec::new());
        for (index, step) in flow.steps.into_iter().enumerate() {
            let (is_alone, dispatch) = (matches!(step, Step::Alone), out.dispatches.len());
            match out.avoiding(spilling, |out| step.lower(nodes, index, out)) {
                Err(error) if is_alone => return Err(error),
                outcome => failed[index] = outcome.is_err(),
            }
            if let (Step::Matmul(matmul), [only]) = (step, &out.dispatches[dispatch..])
                && takes_any_share(&only.kernel)
            {
                fillers.push(Filler { dispatch, matmul });
            }
        }
        if !failed.contains(&true) {
            return Ok((out, fillers));
        }
        barred.iter_mut().zip(positions).for_each(|(barred, position)| *barred |= failed[position]);
    }
}

/// Earlier patterns have the first pick of the nodes.
fn groups<'a>(nodes: &'a [Node], barred: &'a [bool], caps: &Caps) -> Flow<'a> {
    let mut flow = Flow::new(nodes, barred);
    // First, because the others must see the stores that it moves.
    router::find(&mut flow, caps);
    combine::find(&mut flow, caps);
    attention::find(&mut flow, caps);
    transform::find(&mut flow, caps);
    rotation::find(&mut flow, caps);
    matmul::find(&mut flow);
    recurrence::find(&mut flow, caps);
    scan::find(&mut flow);
    epilogue::find_anchors(&mut flow, false);
    prologue::find(&mut flow, caps);
    matmul::find_siblings(&mut flow);
    epilogue::find_row_wise(&mut flow, caps);
    epilogue::find_anchors(&mut flow, true);
    epilogue::find_elementwise(&mut flow);
    router::join_matmuls(&mut flow, caps);
    flow
}
