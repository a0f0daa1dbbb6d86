//! Finds groups of nodes that one kernel can do. Patterns follow the data, not the order of the nodes.
//!
//! A group runs where its last node stood, and the results of its other nodes are never stored. The router differs:
//! see its file.

mod attention;
mod blend;
mod chain;
mod destination;
mod flow;
mod norm;
mod product;
mod prologue;
mod rotation;
mod route;

use self::chain::Chain;
use self::flow::Flow;
use crate::caps::Caps;
use crate::error::Result;
use crate::graph::Node;
use crate::ops::attention::NewToken;
use crate::ops::experts::Route;
use crate::ops::product::Product;
use crate::ops::rope::Rotation;
use crate::ops::{self, Lowering};

/// What becomes of a node.
enum Step {
    /// It runs by itself.
    Alone,
    /// It is done by the group that runs at this node, or by every group that reads it.
    Folded(usize),
    Product(Box<Product>),
    Rotation(Box<Rotation>),
    NewToken(Box<NewToken>),
    Route(Box<Route>),
    Chain(Box<Chain>),
}

pub fn lower(nodes: &[Node], out: &mut Lowering) -> Result<()> {
    for (node, step) in nodes.iter().zip(steps(nodes, &out.caps)) {
        match step {
            Step::Alone => ops::lower(node, out)?,
            Step::Folded(_) => {}
            Step::Product(product) => product.lower(out).map_err(|error| error.within(node))?,
            Step::Rotation(rotation) => rotation.lower(out).map_err(|error| error.within(node))?,
            Step::NewToken(token) => token.lower(out).map_err(|error| error.within(node))?,
            Step::Route(route) => route.lower(out).map_err(|error| error.within(node))?,
            Step::Chain(chain) => chain.lower(nodes, out).map_err(|error| error.within(node))?,
        }
    }
    Ok(())
}

/// Earlier patterns have the first pick of the nodes.
fn steps(nodes: &[Node], caps: &Caps) -> Vec<Step> {
    let mut flow = Flow::new(nodes);
    // First, because the others must see the stores that it moves.
    route::find(&mut flow, caps);
    blend::find(&mut flow, caps);
    attention::find(&mut flow, caps);
    rotation::find(&mut flow, caps);
    product::find(&mut flow);
    prologue::fold_rms_norms(&mut flow);
    prologue::fold_for_one_token(&mut flow, caps);
    product::find_siblings(&mut flow);
    chain::find(&mut flow);
    flow.steps
}
