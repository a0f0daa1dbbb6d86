//! Divides the device among the dispatches of a phase.
//!
//! A mat-vec's workgroups are made to fill the cores that it is given. Two that were each given all would run one after
//! the other, and each would pay for its start and its end.

use rustc_hash::FxHashSet;

use crate::error::Result;
use crate::kernel::{Dispatch, Kernel};
use crate::ops::Lowering;
use crate::ops::matmul::{Matmul, Share};

/// The other dispatches get a core for this many of their threads, and one in this many cores at most.
const CORE_THREADS: u64 = 2048;
const OTHERS_PART: u64 = 32;

/// A matmul that is one dispatch, of a kernel that can fill any share of the device.
pub struct Filler {
    /// The number of its dispatch.
    pub dispatch: usize,
    pub matmul: Box<Matmul>,
}

/// Puts the dispatch of a changed matmul in the place of its old one. Both touch the same tensors.
fn lower_again(filler: &Filler, out: &mut Lowering, spilling: &FxHashSet<Kernel>) -> Result<()> {
    let count = out.dispatches.len();
    out.avoiding(spilling, |out| filler.matmul.clone().lower(out))?;
    if out.dispatches.len() == count + 1 {
        out.dispatches.swap_remove(filler.dispatch);
    }
    out.dispatches.truncate(count);
    Ok(())
}

fn threads(dispatch: &Dispatch) -> u64 {
    u64::from(dispatch.groups) * dispatch.kernel.workgroup
}

/// `phases` has the phase of each dispatch.
pub fn share_phases(
    mut fillers: Vec<Filler>,
    phases: &[usize],
    out: &mut Lowering,
    spilling: &FxHashSet<Kernel>,
) -> Result<()> {
    let mut phase_threads = vec![0; phases.iter().max().map_or(0, |last| last + 1)];
    phases.iter().zip(&out.dispatches).for_each(|(&phase, dispatch)| phase_threads[phase] += threads(dispatch));
    fillers.sort_by_key(|filler| phases[filler.dispatch]);
    for group in fillers.chunk_by_mut(|a, b| phases[a.dispatch] == phases[b.dispatch]) {
        let own_threads: u64 = group.iter().map(|filler| threads(&out.dispatches[filler.dispatch])).sum();
        let (others, cores) = (phase_threads[phases[group[0].dispatch]] - own_threads, out.caps.cores);
        if others == 0 && group.len() == 1 && !group[0].matmul.has_siblings() {
            continue;
        }
        let spared = others.div_ceil(CORE_THREADS).min(cores / OTHERS_PART);
        let whole = group.iter().map(|filler| filler.matmul.effort()).sum::<u64>() * cores / (cores - spared);
        for filler in group {
            if filler.matmul.device_share.whole != whole {
                filler.matmul.device_share = Share { before: 0, own: filler.matmul.effort(), whole };
                lower_again(filler, out, spilling)?;
            }
        }
    }
    Ok(())
}
