//! The only user of Vulkan.
