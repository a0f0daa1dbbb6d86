//! Where a recurrence finds its states, and where it leaves them. In a host's cache, it updates them in place.

use crate::error::{Error, Result};
use crate::kernel::Launch;
use crate::ops::Lowering;
use crate::ops::basic::layout::in_quads;
use crate::tensor::{DIMS, Tensor};

/// The elements that a thread of `save_states.comp` copies. Most of its workgroups have nothing to do, so they are few.
const SAVED_PER_THREAD: u64 = 64;
const SAVING_WORKGROUP: u64 = 128;

/// A GET_ROWS of f32 that makes the initial states. Both tensors are packed.
#[derive(Clone, Copy, Debug)]
pub struct Gather {
    pub table: Tensor,
    pub ids: Tensor,
}

/// Both tensors have a state for each index along their last dimension.
pub struct States {
    pub initial: Tensor,
    /// Which of the initial states each sequence starts from.
    pub ids: Option<Tensor>,
    /// The part of the node's result that is meant for the states.
    pub own: Tensor,
}

/// Strides as the shaders take them: a dimension of one element repeats.
pub fn strides(tensor: &Tensor) -> [u64; DIMS] {
    std::array::from_fn(|dim| if tensor.ne[dim] > 1 { tensor.nb[dim] } else { 0 })
}

impl States {
    /// Reads the table, in place of the initial states that `gather` makes of it.
    pub fn gathered(self, Gather { table, ids }: Gather) -> Result<Self> {
        let [len, rows, heads, sequences] = self.initial.ne;
        let is_whole = self.initial.is_packed() && (table.ne[0], ids.ne[0]) == (len * rows * heads, sequences);
        require!(self.ids.is_none() && is_whole, "a row of {table} is not one sequence's state");
        Ok(Self { initial: table.reshaped([len, rows, heads, table.ne[1]]), ids: Some(ids), ..self })
    }

    /// The number of the first initial state that `next` lies on, if it is whole ones that the kernel can update in place.
    fn first_replaced(&self, next: &Tensor) -> Option<u64> {
        let state_bytes = next.bytes() / next.ne[3];
        let first = next.offset.checked_sub(self.initial.offset)? / state_bytes;
        let replaced = Some(first..first + next.ne[3]).filter(|states| states.end <= self.initial.ne[3])?;
        next.is_reshape_of(&self.initial.sliced(3, replaced)).then_some(first)
    }

    /// Copies to `own` each sequence's initial state that another sequence is about to replace. In a steady batch there
    /// is none.
    fn save(&self, ids: &Tensor, first_replaced: u64, out: &mut Lowering) -> Result<()> {
        let (sequences, len) = (ids.ne[0], self.own.elements() / ids.ne[0]);
        let launch =
            out.launch("recurrent/save_states").workgroup(SAVING_WORKGROUP).define("PER_THREAD", SAVED_PER_THREAD);
        let launch = launch.read_address("initial", &self.initial).read("ids", ids).write_address("saved", &self.own);
        let launch = launch.uint("len", len).uint("state_bytes", self.own.bytes() / sequences);
        out.push(
            launch
                .uint("first_replaced", first_replaced)
                .groups(len.div_ceil(SAVED_PER_THREAD * SAVING_WORKGROUP) * sequences)
                .traffic(ids.bytes()),
        )
    }

    /// The kernel's arguments. The last states go to `next`, if there is that, and `order` turns a stored state into rows.
    pub fn bind(
        &self,
        mut launch: Launch,
        next: Option<Tensor>,
        order: [usize; DIMS],
        out: &mut Lowering,
    ) -> Result<Launch> {
        let mut is_saved = false;
        if let Some(next) = next.filter(|next| next.overlaps(&self.initial)) {
            let first = self.first_replaced(&next);
            let first = first.ok_or_else(|| Error::Unsupported(format!("{next} lies across the initial states")))?;
            if let Some(ids) = self.ids.filter(|ids| ids.ne[0] > 1) {
                self.save(&ids, first, out)?;
                (launch, is_saved) = (launch.read_address("saved", &self.own).uint("first_replaced", first), true);
            }
        }
        let [initial, next, own] =
            [self.initial, next.unwrap_or(self.own), self.own].map(|states| states.permuted(order));
        let bind_initial =
            |launch: Launch| launch.read_address("initial", &initial).uvec4("initial_strides", strides(&initial));
        let launch = match &self.ids {
            Some(ids) => launch.fixed(|launch| {
                let launch = launch.read_address("ids", ids).uint("id_stride", ids.nb[0]);
                bind_initial(launch).uint("initial_count", initial.ne[3])
            }),
            None => bind_initial(launch),
        };
        Ok(launch
            .define("LISTED", self.ids.is_some())
            .define("SAVED", is_saved)
            .define("STATE_QUADS", in_quads([&initial, &next, &own]))
            .write_address("states", &next)
            .uvec4("states_strides", strides(&next)))
    }
}
