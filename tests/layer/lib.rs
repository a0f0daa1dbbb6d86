//! A Vulkan layer for the tests. It fails calls, imposes limits and keeps count, under the library as it is released.
//!
//! `GEIST_VK_TEST_LAYER` holds its settings, as `name=value` with commas between:
//!
//! | Setting | Effect |
//! |---|---|
//! | `census=1` | prints each call that can fail, as `NAME:N`, and whether it can lose the device |
//! | `fail=NAME:N` | the Nth call of a function runs out of memory |
//! | `lose=NAME:N` | the Nth call of a function loses the device |
//! | `drop=N`, `drop=N+` | the Nth submission, or each from it on, signals its semaphore and runs nothing |
//! | `cancel=N` | the Nth submission runs all but its last command buffer |
//! | `barriers=none` | no barrier is recorded |
//! | `refuse=tuned`, `refuse=subgroups`, `refuse=all` | those pipelines cannot be created |
//! | `skip=tuned`, `skip=subgroups`, `skip=all`, `skip=FOLDER/SHADER` | those kernels write nothing |
//! | `floor=1` | the least limits of Vulkan 1.2, and no optional feature |
//! | `groups=N`, `allocation=BYTES`, `driver=ID` | replaces that property |
//! | `video=BYTES` | a discrete GPU with this heap, a small mappable one, and `system=BYTES` |
//! | `budget=BYTES` | the budget of each of those heaps |
//! | `integrated=1` | that GPU is an integrated one |
//! | `spill=1` | a full heap refuses nothing |
//! | `delay=MS` | no work is seen to finish until the first wait has taken this long |
//! | `time=1` | waits for each submission, and times it |
#![allow(unsafe_code)]

mod calls;
mod kernels;
mod loss;
mod memory;
mod properties;
mod state;

use std::ffi::{CStr, c_char, c_void};

use ash::vk;

type Lookup = unsafe extern "system" fn(usize, *const c_char) -> usize;

/// The loader's `VkLayerInstanceCreateInfo` or `VkLayerDeviceCreateInfo`.
#[repr(C)]
struct LoaderInfo {
    kind: vk::StructureType,
    next: *mut LoaderInfo,
    function: i32,
    link: *mut Link,
}

#[repr(C)]
struct Link {
    next: *mut Link,
    instance_lookup: Lookup,
    /// In a device's chain only.
    device_lookup: Lookup,
}

/// Takes this layer's link off the chain in `info`.
unsafe fn take_link<'a>(info: *mut LoaderInfo, kind: vk::StructureType) -> &'a Link {
    // SAFETY: the loader puts such a structure in the chain, for layers to advance.
    unsafe {
        let mut info = info;
        while (*info).kind != kind || (*info).function != 0 {
            info = (*info).next;
        }
        let link = &*(*info).link;
        (*info).link = link.next;
        link
    }
}

unsafe extern "system" fn create_instance(info: *mut LoaderInfo, allocator: usize, instance: *mut usize) -> vk::Result {
    // SAFETY: the loader's protocol for layers.
    unsafe {
        let lookup = take_link(info, vk::StructureType::LOADER_INSTANCE_CREATE_INFO).instance_lookup;
        state::lock().caller = Some(std::thread::current().id());
        state::set_next("vkGetInstanceProcAddr", lookup as usize);
        state::set_next("vkCreateInstance", lookup(0, c"vkCreateInstance".as_ptr()));
        let result = calls::forward("vkCreateInstance", [info as usize, allocator, instance as usize]);
        if result == vk::Result::SUCCESS {
            for name in properties::QUERIES.into_iter().chain([c"vkCreateDevice"]) {
                state::set_next(name.to_str().unwrap(), lookup(*instance, name.as_ptr()));
            }
        }
        result
    }
}

unsafe extern "system" fn create_device(
    physical: usize,
    info: *mut LoaderInfo,
    host: usize,
    device: *mut usize,
) -> vk::Result {
    // SAFETY: the loader's protocol for layers.
    unsafe {
        let lookup = take_link(info, vk::StructureType::LOADER_DEVICE_CREATE_INFO).device_lookup;
        state::set_next("vkGetDeviceProcAddr", lookup as usize);
        let result = calls::forward("vkCreateDevice", [physical, info as usize, host, device as usize]);
        if result == vk::Result::SUCCESS {
            state::set_next("vkQueueWaitIdle", lookup(*device, c"vkQueueWaitIdle".as_ptr()));
            state::lock().devices.entry(loss::key(*device)).or_default().handle = *device;
        }
        result
    }
}

unsafe fn look_up(through: &str, handle: usize, name: *const c_char) -> usize {
    // SAFETY: the name is a C string, and the next layer's lookup has this signature.
    unsafe {
        let text = CStr::from_ptr(name).to_str().unwrap();
        let own: *const c_void = match text {
            "vkGetInstanceProcAddr" => vkGetInstanceProcAddr as _,
            "vkGetDeviceProcAddr" => vkGetDeviceProcAddr as _,
            "vkCreateInstance" => create_instance as _,
            "vkCreateDevice" => create_device as _,
            _ => {
                let next = std::mem::transmute::<usize, Lookup>(state::next(through))(handle, name);
                let Some(hook) = calls::hook(text).filter(|_| next != 0) else { return next };
                state::set_next(text, next);
                return hook;
            }
        };
        own as usize
    }
}

/// # Safety
/// As Vulkan specifies.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn vkGetInstanceProcAddr(instance: usize, name: *const c_char) -> usize {
    // SAFETY: the caller's promise.
    unsafe { look_up("vkGetInstanceProcAddr", instance, name) }
}

/// # Safety
/// As Vulkan specifies.
#[unsafe(no_mangle)]
pub unsafe extern "system" fn vkGetDeviceProcAddr(device: usize, name: *const c_char) -> usize {
    // SAFETY: the caller's promise.
    unsafe { look_up("vkGetDeviceProcAddr", device, name) }
}

/// How often a function was called, or another figure that the layer keeps.
///
/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn test_layer_figure(name: *const c_char) -> usize {
    // SAFETY: the caller's promise.
    *state::lock().figure(unsafe { CStr::from_ptr(name) }.to_str().unwrap())
}
