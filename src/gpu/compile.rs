//! GLSL to SPIR-V.

use glslang::include::{IncludeHandler, IncludeResult, IncludeType};
use glslang::{Compiler, CompilerOptions, ShaderInput, ShaderSource, ShaderStage, SpirvVersion, Target, VulkanVersion};

use crate::error::{Error, Result};
use crate::kernel::{Kernel, sources};

struct Includes;

impl IncludeHandler for Includes {
    fn include(&mut self, _: IncludeType, name: &str, _: &str, _: usize) -> Option<IncludeResult> {
        Some(IncludeResult { name: name.to_owned(), data: sources::read(name)?.into_owned() })
    }
}

pub fn compile(kernel: &Kernel) -> Result<Vec<u32>> {
    let failed = |cause: &dyn std::fmt::Display| Error::Kernel(format!("{} did not compile: {cause}", kernel.label()));
    let compiler = Compiler::acquire().ok_or_else(|| failed(&"the shader compiler did not start"))?;
    // Only tuned kernels may need more than the floor.
    let target = match kernel.family {
        Some(_) => Target::Vulkan { version: VulkanVersion::Vulkan1_3, spirv_version: SpirvVersion::SPIRV1_5 },
        None => Target::Vulkan { version: VulkanVersion::Vulkan1_2, spirv_version: SpirvVersion::SPIRV1_5 },
    };
    let (source, mut includes) = (ShaderSource::from(kernel.source()), Includes);
    let options = CompilerOptions { target, ..Default::default() };
    ShaderInput::new(&source, ShaderStage::Compute, &options, None::<&[(&str, Option<&str>)]>, Some(&mut includes))
        .and_then(|input| compiler.create_shader(input))
        .and_then(|shader| shader.compile())
        .map_err(|cause| failed(&cause))
}
