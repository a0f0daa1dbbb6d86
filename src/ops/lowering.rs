//! Collects the dispatches of a graph, and hands out working memory.

use rustc_hash::FxHashSet;

use crate::caps::Caps;
use crate::error::Result;
use crate::kernel::{Dispatch, Kernel, Launch};
use crate::quant::Type;
use crate::tensor::{DIMS, Region, Tensor};

/// How many of the latest shared results are looked through.
const MAX_SHARED: usize = 8;
/// The shares of the registers for which tiles are chosen in turn, while their kernels are known to spill.
const REGISTER_PERCENTS: [u64; 5] = [100, 85, 70, 55, 40];

/// A result that later ops may use again, while nothing writes what it was made from.
#[derive(Clone)]
struct Shared {
    key: (&'static str, Vec<Tensor>, Vec<u64>),
    results: Vec<Tensor>,
    /// The dispatches before this one are known to leave it valid.
    checked: usize,
}

pub struct Lowering {
    pub caps: Caps,
    /// They mean what running them one after the other would; the planner finds what may overlap.
    pub dispatches: Vec<Dispatch>,
    regions: usize,
    shared: Vec<Shared>,
}

impl Lowering {
    pub fn new(caps: &Caps) -> Self {
        Self { caps: *caps, dispatches: Vec::new(), regions: 0, shared: Vec::new() }
    }

    /// Calls `lower` for ever fewer registers, until none of its kernels is `spilling`. If that never happens, the
    /// first choice stands. So the outcome depends on the driver, and not on the order in which spills were found.
    pub fn avoiding(&mut self, spilling: &FxHashSet<Kernel>, lower: impl Fn(&mut Self) -> Result<()>) -> Result<()> {
        if spilling.is_empty() {
            return lower(self);
        }
        let (caps, first, shared) = (self.caps, self.dispatches.len(), self.shared.clone());
        for register_percent in REGISTER_PERCENTS {
            self.caps.register_percent = register_percent;
            let outcome = lower(self);
            self.caps = caps;
            match outcome {
                Ok(()) if self.dispatches[first..].iter().all(|new| !spilling.contains(&new.kernel)) => return Ok(()),
                Err(error) if register_percent == caps.register_percent => return Err(error),
                _ => {}
            }
            self.dispatches.truncate(first);
            self.shared.clone_from(&shared);
        }
        lower(self)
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

    /// Calls `make`, unless it ran for the same `what`, `inputs` and `settings` and those inputs are unchanged since.
    pub fn shared<const N: usize>(
        &mut self,
        what: &'static str,
        inputs: &[Tensor],
        settings: &[u64],
        make: impl FnOnce(&mut Self) -> Result<[Tensor; N]>,
    ) -> Result<[Tensor; N]> {
        let key = (what, inputs.to_vec(), settings.to_vec());
        let known = self.shared.iter().position(|shared| shared.key == key).map(|index| self.shared.remove(index));
        let valid = known.filter(|shared| {
            let mut writes = self.dispatches[shared.checked..].iter().flat_map(|dispatch| &dispatch.writes);
            !writes.any(|write| inputs.iter().any(|input| input.span().overlaps(write)))
        });
        let checked = self.dispatches.len();
        let results = valid.and_then(|shared| shared.results.try_into().ok()).map_or_else(|| make(self), Ok)?;
        self.shared.truncate(MAX_SHARED - 1);
        self.shared.insert(0, Shared { key, results: results.to_vec(), checked });
        Ok(results)
    }

    /// Has the next call of [`Self::shared`] for `what` make its result, whatever is known.
    pub fn forget(&mut self, what: &str) {
        self.shared.retain(|shared| shared.key.0 != what);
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
