//! geist-vk
