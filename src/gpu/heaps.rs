//! Which heap a buffer goes to, and how much room the heaps have.

use ash::prelude::VkResult;
use ash::vk::{self, MemoryPropertyFlags as Flags};

use super::{Adapter, Context, Placement};
use crate::caps::DeviceKind;
use crate::feature::Feature;
use crate::os::resources;

/// Where more of a discrete GPU's own memory would really be. Some drivers never refuse it: RADV and those of Windows
/// move what does not fit to system memory, which is many times slower.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Free,
    /// It is more than the driver says is free, although other programs may yet give way.
    OverBudget,
    /// With what this process already holds, it is more than the heap.
    OverHeap,
}

fn is_local(heap: &vk::MemoryHeap) -> bool {
    heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)
}

/// The heaps that buffers belong in, from the best. A discrete GPU has only one: not its small mappable heap.
fn main_heaps(heaps: &[vk::MemoryHeap], kind: DeviceKind) -> Vec<usize> {
    let mut all = Vec::from_iter(0..heaps.len());
    all.sort_by_key(|&heap| std::cmp::Reverse((is_local(&heaps[heap]), heaps[heap].size)));
    all.truncate(if kind == DeviceKind::Integrated { heaps.len() } else { 1 });
    all
}

impl Adapter {
    /// Free and total bytes of the memory that buffers go to. `held` is what this process has of each heap.
    pub fn memory(&self, held: &[u64]) -> (u64, u64) {
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut all = vk::PhysicalDeviceMemoryProperties2::default();
        let has_budget = self.caps.has(Feature::MemoryBudget);
        if has_budget {
            all = all.push_next(&mut budget);
        }
        // SAFETY: the chain holds only structures that this device knows.
        unsafe { self.instance.raw.get_physical_device_memory_properties2(self.raw, &mut all) };
        let properties = all.memory_properties;
        let heaps = properties.memory_heaps_as_slice();
        let free = |heap: usize| {
            let size = heaps[heap].size;
            let left = match has_budget {
                // Some drivers report a budget above the heap's size.
                true => budget.heap_budget[heap].min(size).saturating_sub(budget.heap_usage[heap]),
                false => size.saturating_sub(held.get(heap).copied().unwrap_or(0)),
            };
            // A driver's budget for system memory leaves out what programs use of it without the GPU.
            if is_local(&heaps[heap]) { left } else { left.min(resources::available_memory().unwrap_or(left)) }
        };
        let main = main_heaps(heaps, self.identity.kind);
        (main.iter().map(|&heap| free(heap)).sum(), main.iter().map(|&heap| heaps[heap].size).sum())
    }
}

impl Context {
    /// What this process has allocated of each heap.
    pub fn held(&self) -> Vec<u64> {
        self.allocator.get_heap_budgets().unwrap_or_default().iter().map(|heap| heap.statistics.blockBytes).collect()
    }

    fn main_heaps(&self) -> Vec<usize> {
        main_heaps(self.memory.memory_heaps_as_slice(), self.adapter.identity.kind)
    }

    /// Asks the driver, which can be slow.
    pub fn fit(&self, size: u64) -> Fit {
        let held = self.held();
        let (free, total) = self.adapter.memory(&held);
        if self.main_heaps().iter().filter_map(|&heap| held.get(heap)).sum::<u64>().saturating_add(size) > total {
            Fit::OverHeap
        } else if size > free {
            Fit::OverBudget
        } else {
            Fit::Free
        }
    }

    /// A bit for each memory type that is kept.
    pub(super) fn memory_types(&self, keep: impl Fn(&vk::MemoryType) -> bool) -> u32 {
        (0..).zip(self.memory.memory_types_as_slice()).fold(0, |bits, (index, ty)| bits | u32::from(keep(ty)) << index)
    }

    /// Tries `allocate` in each way that suits the placement, until one works.
    pub(super) fn in_best_heap<T>(
        &self,
        placement: Placement,
        size: u64,
        allocate: impl Fn(vk_mem::AllocationCreateInfo) -> VkResult<T>,
    ) -> VkResult<T> {
        let none = Err(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY);
        self.creations(placement, size)
            .into_iter()
            .fold(none, |outcome, creation| outcome.or_else(|_| allocate(creation)))
    }

    fn creations(&self, placement: Placement, size: u64) -> Vec<vk_mem::AllocationCreateInfo> {
        let (mapped, mappable) = (vk_mem::AllocationCreateFlags::MAPPED, Flags::HOST_VISIBLE | Flags::HOST_COHERENT);
        if placement == Placement::Host {
            let is_discrete = self.adapter.identity.kind == DeviceKind::Discrete;
            return vec![vk_mem::AllocationCreateInfo {
                flags: mapped,
                required_flags: mappable,
                preferred_flags: Flags::HOST_CACHED,
                // Where all memory is the device's, no bit is set, which allows every type.
                memory_type_bits: self
                    .memory_types(|ty| is_discrete && !ty.property_flags.contains(Flags::DEVICE_LOCAL)),
                ..Default::default()
            }];
        }
        let mut heaps = self.main_heaps();
        if heaps.len() > 1 {
            // A driver may take more than a heap holds, and then move the buffers of other programs out of it.
            let held = self.held();
            heaps.sort_by_key(|&heap| held.get(heap).unwrap_or(&0) + size > self.memory.memory_heaps[heap].size);
        }
        let is_unified = self.adapter.caps.has(Feature::UnifiedMemory);
        let in_heap = |heap: usize| vk_mem::AllocationCreateInfo {
            flags: if is_unified { mapped } else { vk_mem::AllocationCreateFlags::empty() },
            preferred_flags: Flags::DEVICE_LOCAL | if is_unified { mappable } else { Flags::empty() },
            memory_type_bits: self.memory_types(|ty| ty.heap_index as usize == heap),
            // Only where the user has asked for priorities, and for buffers with memory of their own.
            priority: 1.0,
            ..Default::default()
        };
        heaps.into_iter().map(in_heap).filter(|creation| creation.memory_type_bits != 0).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_mappable_heap_is_never_the_first() {
        let local = |size| vk::MemoryHeap { size, flags: vk::MemoryHeapFlags::DEVICE_LOCAL };
        let heaps = [local(257_949_696), vk::MemoryHeap { size: 64 << 30, ..Default::default() }, local(24 << 30)];
        assert_eq!(main_heaps(&heaps, DeviceKind::Discrete), [2]);
        assert_eq!(main_heaps(&heaps, DeviceKind::Integrated), [2, 0, 1]);
    }
}
