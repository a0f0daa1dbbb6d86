//! Counts memory, and stands in the heaps of a discrete GPU whose mappable video memory is small.

use ash::vk::{self, MemoryPropertyFlags as Flags};

use crate::calls::{Arguments, forward, pass};
use crate::properties::find;
use crate::state::{self, number, setting};

/// The figure that counts each heap's use. Memory type N is in heap N.
const HEAPS: [&str; 3] = ["window bytes", "video bytes", "system bytes"];
const SYSTEM: usize = 2;
pub const ALL_TYPES: u32 = 0b111;

/// The library keeps buffers of about this size for staging.
const STAGING_BYTES: std::ops::Range<u64> = 4 << 20..(4 << 20) + 4096;
/// And one of this size for the marks of finished work.
const MARK_BYTES: u64 = 4096 + 64;

fn heap_sizes() -> Option<[usize; 3]> {
    Some([257_949_696, number("video")?, number("system").unwrap_or(16 << 30)])
}

pub fn replace_heaps(properties: &mut vk::PhysicalDeviceMemoryProperties) {
    let Some(sizes) = heap_sizes() else { return };
    let mappable = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
    let types = [Flags::DEVICE_LOCAL | mappable, Flags::DEVICE_LOCAL, mappable | Flags::HOST_CACHED];
    let real = |flags| (0..).zip(properties.memory_types).find(|(_, ty)| ty.property_flags.contains(flags)).unwrap().0;
    state::lock().real_types = [real(types[1]), real(types[SYSTEM])];
    (properties.memory_type_count, properties.memory_heap_count) = (3, 3);
    for (index, heap_index) in (0..3).enumerate() {
        let flags = if index == SYSTEM { Default::default() } else { vk::MemoryHeapFlags::DEVICE_LOCAL };
        properties.memory_heaps[index] = vk::MemoryHeap { size: sizes[index] as u64, flags };
        properties.memory_types[index] = vk::MemoryType { property_flags: types[index], heap_index };
    }
}

pub fn replace_budget(budget: &mut vk::PhysicalDeviceMemoryBudgetPropertiesEXT) {
    for (index, size) in heap_sizes().into_iter().flatten().enumerate() {
        budget.heap_budget[index] = number("budget").unwrap_or(size) as u64;
        budget.heap_usage[index] = *state::lock().figure(HEAPS[index]) as u64;
    }
}

/// Puts the budget's extension first, since an old lavapipe lacks it. A second mention does no harm.
pub unsafe fn list_extensions(arguments @ [physical, layer, count, list, ..]: Arguments) -> vk::Result {
    const NAME: &str = "vkEnumerateDeviceExtensionProperties";
    // SAFETY: these are that function's arguments, and the library asks for the count before the list.
    unsafe {
        if setting("budget").is_none() || layer != 0 {
            return pass(NAME, arguments);
        }
        let (count, list) = (count as *mut u32, list as *mut vk::ExtensionProperties);
        let mut rest = list;
        if !list.is_null() {
            *list = vk::ExtensionProperties::default().extension_name(ash::ext::memory_budget::NAME).unwrap();
            (rest, *count) = (list.add(1), *count - 1);
        }
        let result = pass(NAME, [physical, layer, count as usize, rest as usize]);
        *count += 1;
        result
    }
}

pub unsafe fn allocate([device, info, host, memory, ..]: Arguments) -> vk::Result {
    // SAFETY: these are the arguments of vkAllocateMemory.
    let mut info = unsafe { *(info as *const vk::MemoryAllocateInfo) };
    let (size, mut heap) = (usize::try_from(info.allocation_size).unwrap(), SYSTEM);
    if let Some(sizes) = heap_sizes() {
        heap = info.memory_type_index as usize;
        info.memory_type_index = state::lock().real_types[usize::from(heap == SYSTEM)];
        if *state::lock().figure(HEAPS[heap]) + size > sizes[heap] && setting("spill").is_none() {
            return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
        }
    }
    if number("allocation").is_some_and(|limit| size > limit) {
        return vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    }
    // SAFETY: as above.
    unsafe {
        let priority = find::<vk::MemoryPriorityAllocateInfoEXT>(info.p_next as usize);
        *state::lock().figure("allocations with priority") +=
            usize::from(priority.is_some_and(|it| it.priority == 1.0));
        let result = forward("vkAllocateMemory", [device, &raw const info as usize, host, memory]);
        if result == vk::Result::SUCCESS {
            let mut state = state::lock();
            state.allocations.insert(*(memory as *const usize), (heap, size));
            for figure in [HEAPS[heap], "bytes"] {
                *state.figure(figure) += size;
            }
        }
        result
    }
}

pub unsafe fn create_buffer(arguments @ [_, info, _, buffer, ..]: Arguments) -> vk::Result {
    // SAFETY: these are the arguments of vkCreateBuffer.
    unsafe {
        let result = forward("vkCreateBuffer", arguments);
        let size = (*(info as *const vk::BufferCreateInfo)).size;
        if result == vk::Result::SUCCESS && !STAGING_BYTES.contains(&size) && size != MARK_BYTES {
            let mut state = state::lock();
            state.own_buffers.insert(*(buffer as *const usize));
            *state.figure("own buffers") += 1;
        }
        result
    }
}

/// Takes an object that `function` destroys out of the counts.
pub fn forget(function: &str, handle: usize) {
    let mut state = state::lock();
    if function == "vkDestroyBuffer" && state.own_buffers.remove(&handle) {
        *state.figure("own buffers") -= 1;
    }
    if function == "vkFreeMemory" {
        let (heap, size) = state.allocations.remove(&handle).expect("the memory is allocated");
        for figure in [HEAPS[heap], "bytes"] {
            *state.figure(figure) -= size;
        }
    }
}
