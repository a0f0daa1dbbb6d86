//! For systems with no hook: hosts get the library only by ggml's own search, or in the place of their Vulkan backend.

use std::path::Path;

use crate::binary::Binary;

pub const HOOK_NAME: &str = "geist_vk_hook";
pub const HOOK: &[u8] = &[];
pub const RUN_LIMIT: &str = ". A host that never searches for backends needs `geist-vk install`";

pub fn can_hook(_: &[Binary]) -> bool {
    false
}

pub fn is_hooked(_: &Path) -> bool {
    false
}

pub fn hooked(_: Vec<u8>) -> crate::Result<Vec<u8>> {
    Err("this system has no hook".into())
}
