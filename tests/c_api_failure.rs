//! The C API on a device that has failed. The flag is for ever, so this has a process to itself.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr::{null, null_mut};

type Handle = *mut c_void;

const OK: u32 = 0;
const DEVICE_FAILED: u32 = 7;
const F32: u32 = 1;
const READ: u32 = 1;

unsafe extern "C" {
    fn geist_vk_last_error() -> *const c_char;
    fn geist_vk_context_init(device: u32, options: *const c_void, context: &mut Handle) -> u32;
    fn geist_vk_synchronize(context: Handle) -> u32;
    fn geist_vk_buffer_init(context: Handle, size: u64, memory: u32, buffer: &mut Handle) -> u32;
    fn geist_vk_buffer_map(buffer: Handle, offset: u64, size: u64, access: u32, data: &mut *mut c_void) -> u32;
    fn geist_vk_tensor_init(context: Handle, ty: u32, dims: u32, shape: &u64, tensor: &mut Handle) -> u32;
    fn geist_vk_tensor_set(tensor: Handle, offset: u64, size: u64, data: &f32) -> u32;
    fn geist_vk_tensor_get(tensor: Handle, offset: u64, size: u64, data: &mut f32) -> u32;
    fn geist_vk_graph_init(context: Handle, graph: &mut Handle) -> u32;
    fn geist_vk_scale(graph: Handle, a: Handle, scale: f32, bias: f32, result: &mut Handle) -> u32;
    fn geist_vk_graph_keep(graph: Handle, tensor: Handle) -> u32;
    fn geist_vk_graph_compute(graph: Handle) -> u32;
    fn geist_vk_context_free(context: Handle);
    fn geist_vk_buffer_free(buffer: Handle);
    fn geist_vk_tensor_free(tensor: Handle);
    fn geist_vk_graph_free(graph: Handle);
}

#[test]
fn a_failed_device_gives_its_error_and_no_data() {
    let [mut context, mut graph, mut x, mut y, mut on_device, mut pinned] = [null_mut(); 6];
    let mut value = 0.0;
    // SAFETY: every call follows include/geist_vk.h.
    unsafe {
        let message = || CStr::from_ptr(geist_vk_last_error()).to_string_lossy().into_owned();
        assert_eq!(geist_vk_context_init(0, null(), &mut context), OK, "{}", message());
        assert_eq!(geist_vk_buffer_init(context, 16, 0, &mut on_device), OK);
        assert_eq!(geist_vk_buffer_init(context, 16, 1, &mut pinned), OK);
        assert_eq!(geist_vk_tensor_init(context, F32, 1, &1, &mut x), OK);
        assert_eq!(geist_vk_graph_init(context, &mut graph), OK);
        assert_eq!(geist_vk_scale(graph, x, 1.0, 5.0, &mut y), OK);
        assert_eq!(geist_vk_graph_keep(graph, y), OK);
        assert_eq!(geist_vk_graph_compute(graph), OK);
        assert_eq!((geist_vk_tensor_get(y, 0, 4, &mut value), value), (OK, 5.0));

        geist_vk::backend::devices().unwrap()[0].fail("a submit was lost");

        let failed = |status| assert!(status == DEVICE_FAILED && message().ends_with("was lost"), "{}", message());
        for buffer in [on_device, pinned] {
            let mut data = buffer;
            failed(geist_vk_buffer_map(buffer, 0, 16, READ, &mut data));
            assert!(data.is_null());
        }
        failed(geist_vk_graph_compute(graph));
        failed(geist_vk_synchronize(context));
        failed(geist_vk_tensor_set(x, 0, 4, &1.0));
        failed(geist_vk_tensor_get(x, 0, 4, &mut value));
        failed(geist_vk_tensor_get(y, 0, 4, &mut value));

        geist_vk_context_free(context);
        geist_vk_graph_free(graph);
        geist_vk_tensor_free(x);
        geist_vk_buffer_free(on_device);
        geist_vk_buffer_free(pinned);
    }
}
