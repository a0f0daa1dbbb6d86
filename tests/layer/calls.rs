//! The functions that the layer stands in front of. All their arguments are integers or pointers, so one signature
//! serves for all on the 64-bit systems that the tests run on.

use std::time::{Duration, Instant};

use ash::vk;

use crate::state::{self, number, setting};
use crate::{kernels, loss, memory, properties};

pub type Arguments = [usize; 6];

/// `vkCmdPipelineBarrier` has too many arguments to be passed on, so it has a hook only where it is left out.
unsafe extern "system" fn no_barrier() {}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// It can run out of memory.
    Fallible,
    /// It can also lose the device.
    Losing,
    /// It can run out of memory, and makes an object that must be destroyed.
    Creating,
    Destroying,
    Infallible,
}

use Kind::{Creating, Destroying, Fallible, Infallible, Losing};

macro_rules! hooks {
    ($($kind:ident: $($name:ident)+;)+) => {
        fn kind(name: &str) -> Kind {
            match name { $($(stringify!($name))|+ => $kind,)+ _ => unreachable!("{name}") }
        }

        pub fn hook(name: &str) -> Option<usize> {
            match name {
                $($(stringify!($name) => {
                    unsafe extern "system" fn hook(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> vk::Result {
                        // SAFETY: these are the function's own arguments, and then junk that nobody reads.
                        unsafe { intercept(stringify!($name), [a, b, c, d, e, f]) }
                    }
                    Some(hook as *const () as usize)
                })+)+
                "vkCmdPipelineBarrier" if setting("barriers").is_some() => Some(no_barrier as *const () as usize),
                _ => None,
            }
        }
    };
}

hooks! {
    Fallible: vkCreateInstance vkCreateDevice vkEnumeratePhysicalDevices vkCreatePipelineLayout vkCreateSemaphore
        vkCreateComputePipelines vkGetPipelineCacheData vkMapMemory vkBindBufferMemory vkBindBufferMemory2
        vkAllocateCommandBuffers vkBeginCommandBuffer vkEndCommandBuffer vkResetCommandPool
        vkGetMemoryHostPointerPropertiesEXT;
    Losing: vkQueueSubmit vkQueueBindSparse vkWaitSemaphores vkGetSemaphoreCounterValue vkWaitForFences;
    Creating: vkAllocateMemory vkCreateBuffer vkCreateCommandPool vkCreateShaderModule vkCreatePipelineCache
        vkCreateQueryPool vkCreateFence;
    Destroying: vkFreeMemory vkDestroyBuffer vkDestroyCommandPool vkDestroyShaderModule vkDestroyPipelineCache
        vkDestroyQueryPool vkDestroyFence;
    Infallible: vkCmdBindPipeline vkCmdDispatch vkGetBufferMemoryRequirements vkGetBufferMemoryRequirements2
        vkGetPhysicalDeviceProperties vkGetPhysicalDeviceProperties2 vkGetPhysicalDeviceFeatures2
        vkGetPhysicalDeviceMemoryProperties vkGetPhysicalDeviceMemoryProperties2
        vkEnumerateDeviceExtensionProperties;
}

/// Calls the next layer.
pub unsafe fn pass<const N: usize>(name: &str, given: [usize; N]) -> vk::Result {
    type Function = unsafe extern "system" fn(usize, usize, usize, usize, usize, usize) -> vk::Result;
    let [a, b, c, d, e, f] = std::array::from_fn(|index| given.get(index).copied().unwrap_or(0));
    // SAFETY: callers give the arguments that the function takes.
    unsafe { std::mem::transmute::<usize, Function>(state::next(name))(a, b, c, d, e, f) }
}

/// Counts a call that can fail, and gives its error if it is to.
unsafe fn fault(name: &str, arguments: &[usize]) -> Option<vk::Result> {
    let mut state = state::lock();
    *state.figure(name) += 1;
    let (call, can_lose) = (format!("{name}:{}", state.figure(name)), kind(name) == Losing);
    if setting("census").is_some() {
        eprintln!("layer: call {call}{}", if can_lose { " can lose" } else { "" });
    }
    if name == "vkWaitSemaphores" && state.caller == Some(std::thread::current().id()) {
        *state.figure("the caller's waits") += 1;
    }
    let fails = setting("fail") == Some(&call);
    // SAFETY: callers give the arguments that the function takes, and the first of these is a device or a queue.
    unsafe {
        if let Some(device) = can_lose.then(|| state.devices.get_mut(&loss::key(arguments[0]))).flatten() {
            device.is_lost |= setting("lose") == Some(&call);
            if device.is_lost {
                let device = *device;
                drop(state);
                device.finish();
                return Some(vk::Result::ERROR_DEVICE_LOST);
            }
            if name == "vkQueueSubmit" && !fails {
                device.note(arguments[2] as *const _);
            }
        }
    }
    fails.then_some(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)
}

/// Calls the next layer, unless the call is to fail.
pub unsafe fn forward<const N: usize>(name: &str, arguments: [usize; N]) -> vk::Result {
    // SAFETY: callers give the arguments that the function takes.
    let result = unsafe { fault(name, &arguments).unwrap_or_else(|| pass(name, arguments)) };
    if kind(name) == Creating && result == vk::Result::SUCCESS {
        *state::lock().figure("objects") += 1;
    }
    result
}

unsafe fn timed_submission(arguments: Arguments) -> vk::Result {
    let start = Instant::now();
    // SAFETY: the caller holds the queue.
    let result = unsafe { [forward("vkQueueSubmit", arguments), pass("vkQueueWaitIdle", [arguments[0]])][0] };
    let (took, mut state) = (usize::try_from(start.elapsed().as_micros()).unwrap(), state::lock());
    *state.figure("all submissions") += took;
    *state.figure("longest submission") = took.max(*state.figure("longest submission"));
    result
}

/// Loses work as a reset does: the semaphore advances, and no call fails.
unsafe fn submit([queue, count, info, fence, ..]: Arguments) -> vk::Result {
    // SAFETY: these are the arguments of vkQueueSubmit, which the library calls for one submission.
    let mut info = unsafe { *(info as *const vk::SubmitInfo) };
    let call = *state::lock().figure("vkQueueSubmit") + 1;
    let is_dropped = |which: &str| match which.strip_suffix('+') {
        Some(first) => call >= first.parse().unwrap(),
        None => which == call.to_string(),
    };
    if setting("drop").is_some_and(is_dropped) {
        info.command_buffer_count = 0;
    } else if number("cancel") == Some(call) {
        info.command_buffer_count -= 1;
    }
    // SAFETY: as above.
    unsafe { forward("vkQueueSubmit", [queue, count, &raw const info as usize, fence]) }
}

unsafe fn intercept(name: &str, arguments: Arguments) -> vk::Result {
    if kind(name) == Destroying && arguments[1] != 0 {
        *state::lock().figure("objects") -= 1;
        memory::forget(name, arguments[1]);
    }
    let delay = number("delay").filter(|_| *state::lock().figure("vkWaitSemaphores") == 0);
    if let (Some(delay), "vkWaitSemaphores") = (delay, name) {
        std::thread::sleep(Duration::from_millis(delay));
    }
    // SAFETY: each gets the arguments of the function that it is named for.
    unsafe {
        match name {
            "vkQueueSubmit" if setting("time").is_some() => timed_submission(arguments),
            "vkQueueSubmit" => submit(arguments),
            "vkGetSemaphoreCounterValue" if delay.is_some() => {
                *(arguments[2] as *mut u64) = 0;
                vk::Result::SUCCESS
            }
            "vkEnumerateDeviceExtensionProperties" => memory::list_extensions(arguments),
            "vkAllocateMemory" => memory::allocate(arguments),
            "vkCreateBuffer" => memory::create_buffer(arguments),
            "vkCreateShaderModule" => kernels::create_module(arguments),
            "vkCreateComputePipelines" => kernels::create_pipeline(arguments),
            "vkCmdBindPipeline" => kernels::bind(arguments),
            "vkCmdDispatch" => kernels::dispatch(arguments),
            _ if matches!(kind(name), Destroying | Infallible) => {
                _ = pass(name, arguments);
                properties::alter(name, arguments);
                vk::Result::SUCCESS
            }
            _ => forward(name, arguments),
        }
    }
}
