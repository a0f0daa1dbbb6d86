//! Collects the dispatches of a graph, and hands out working memory.

use crate::caps::Caps;
use crate::error::Result;
use crate::kernel::{Dispatch, Launch};
use crate::quant::Type;
use crate::tensor::{DIMS, Region, Tensor};

pub struct Lowering {
    pub caps: Caps,
    /// They mean what running them one after the other would; the planner finds what may overlap.
    pub dispatches: Vec<Dispatch>,
    regions: usize,
}

impl Lowering {
    pub fn new(caps: &Caps) -> Self {
        Self { caps: *caps, dispatches: Vec::new(), regions: 0 }
    }

    /// Starts a dispatch of `shaders/{shader}.comp`.
    pub fn launch(&self, shader: &'static str) -> Launch {
        Launch::new(shader, &self.caps)
    }

    pub fn push(&mut self, launch: Launch) -> Result<()> {
        let dispatch = launch.finish()?;
        if dispatch.groups > 0 {
            self.dispatches.push(dispatch);
        }
        Ok(())
    }

    /// A packed tensor of working memory, which holds junk until a dispatch writes it.
    pub fn scratch(&mut self, ty: Type, ne: [u64; DIMS]) -> Tensor {
        self.regions += 1;
        Tensor::packed(ty, ne, Region::Scratch(self.regions))
    }

    /// Words that are zero at first. The kernel that counts in them must leave them zero.
    pub fn counters(&mut self, count: u64) -> Tensor {
        self.regions += 1;
        Tensor::packed(Type::I32, [count, 1, 1, 1], Region::Counters(self.regions))
    }
}
