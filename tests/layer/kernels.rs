//! Refuses or spoils kernels. Tuned ones are known by an extension that only their source asks for.

use ash::vk::{self, Handle as _};

use crate::calls::{Arguments, forward, pass};
use crate::state::{self, setting};

const TUNED: &[u8] = b"GL_KHR_memory_scope_semantics";

/// What is in the SPIR-V of the kernels that a setting chooses, which are then marked in place of the tuned ones.
fn named_kernel() -> Option<String> {
    match setting("skip").or(setting("refuse"))? {
        "subgroups" => Some("GL_KHR_shader_subgroup_arithmetic".into()),
        shader => shader.contains('/').then(|| format!("{}_kernel\0", shader.replace('/', "_"))),
    }
}

fn mark(handle: usize, tuned: bool) {
    let known = &mut state::lock().tuned;
    _ = if tuned { known.insert(handle) } else { known.remove(&handle) };
}

fn is_tuned(handle: usize) -> bool {
    state::lock().tuned.contains(&handle)
}

pub unsafe fn create_module(arguments @ [_, info, _, module, ..]: Arguments) -> vk::Result {
    // SAFETY: these are the arguments of vkCreateShaderModule.
    unsafe {
        let info = &*(info as *const vk::ShaderModuleCreateInfo);
        let code = std::slice::from_raw_parts(info.p_code.cast::<u8>(), info.code_size);
        let holds = |wanted: &[u8]| code.windows(wanted.len()).any(|text| text == wanted);
        let tuned = holds(TUNED);
        *state::lock().figure("tuned modules") += usize::from(tuned);
        let result = forward("vkCreateShaderModule", arguments);
        if result == vk::Result::SUCCESS {
            mark(*(module as *const usize), named_kernel().map_or(tuned, |name| holds(name.as_bytes())));
        }
        result
    }
}

pub unsafe fn create_pipeline(arguments @ [_, _, _, info, _, pipeline]: Arguments) -> vk::Result {
    // SAFETY: these are the arguments of vkCreateComputePipelines, which the library calls for one pipeline.
    unsafe {
        let module = (*(info as *const vk::ComputePipelineCreateInfo)).stage.module.as_raw();
        let (tuned, pipeline) = (is_tuned(usize::try_from(module).unwrap()), pipeline as *mut usize);
        *pipeline = 0;
        if setting("refuse").is_some_and(|which| which == "all" || tuned) {
            return vk::Result::ERROR_UNKNOWN;
        }
        let result = forward("vkCreateComputePipelines", arguments);
        mark(*pipeline, tuned);
        result
    }
}

pub unsafe fn bind(arguments @ [commands, _, pipeline, ..]: Arguments) -> vk::Result {
    mark(commands, is_tuned(pipeline));
    // SAFETY: these are the arguments of vkCmdBindPipeline.
    unsafe { pass("vkCmdBindPipeline", arguments) }
}

pub unsafe fn dispatch(arguments: Arguments) -> vk::Result {
    *state::lock().figure("vkCmdDispatch") += 1;
    if setting("skip").is_some_and(|which| which == "all" || is_tuned(arguments[0])) {
        return vk::Result::SUCCESS;
    }
    // SAFETY: these are the arguments of vkCmdDispatch.
    unsafe { pass("vkCmdDispatch", arguments) }
}
