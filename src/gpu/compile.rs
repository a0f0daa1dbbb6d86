//! GLSL to SPIR-V.

use glslang::include::{IncludeHandler, IncludeResult, IncludeType};
use glslang::{Compiler, CompilerOptions, ShaderInput, ShaderSource, ShaderStage, SpirvVersion, Target, VulkanVersion};

use super::spirv;
use crate::error::{Error, Result};
use crate::kernel::{Kernel, sources};

struct Includes;

impl IncludeHandler for Includes {
    fn include(&mut self, _: IncludeType, name: &str, _: &str, _: usize) -> Option<IncludeResult> {
        Some(IncludeResult { name: name.to_owned(), data: sources::read(name)?.into_owned() })
    }
}

pub fn compile(kernel: &Kernel) -> Result<Vec<u32>> {
    // Only tuned kernels may need more than the floor.
    let version = if kernel.family.is_some() { VulkanVersion::Vulkan1_3 } else { VulkanVersion::Vulkan1_2 };
    let code = spirv::with_float_modes(translate(&kernel.label(), kernel.source(), version)?, kernel.float_modes);
    Ok(if kernel.has_constant_matrix_indexes { spirv::with_constant_matrix_indexes(&code) } else { code })
}

fn translate(label: &str, source: String, version: VulkanVersion) -> Result<Vec<u32>> {
    let failed = |cause: &dyn std::fmt::Display| Error::Kernel(format!("{label} did not compile: {cause}"));
    let compiler = Compiler::acquire().ok_or_else(|| failed(&"the shader compiler did not start"))?;
    let target = Target::Vulkan { version, spirv_version: SpirvVersion::SPIRV1_5 };
    let (source, mut includes) = (ShaderSource::from(source), Includes);
    let options = CompilerOptions { target, ..Default::default() };
    let code =
        ShaderInput::new(&source, ShaderStage::Compute, &options, None::<&[(&str, Option<&str>)]>, Some(&mut includes))
            .and_then(|input| compiler.create_shader(input))
            .and_then(|shader| shader.compile())
            .map_err(|cause| failed(&cause))?;
    if spirv::reduces_integers(&code) {
        return Err(failed(&"it reduces integers over a subgroup; use base/shuffle_reduce.glsl"));
    }
    Ok(code)
}

#[cfg(test)]
mod tests {
    use rustc_hash::FxHashSet;

    use crate::caps::Caps;
    use crate::feature::{Feature, Features};
    use crate::graph::Node;
    use crate::op::Op;
    use crate::ops::{self, Lowering};
    use crate::quant::Type;
    use crate::tensor::{Region, Tensor};

    fn node(op: Op, sources: &[(Type, [u64; 4])], ne: [u64; 4]) -> Node {
        let tensor = |(region, &(ty, ne))| Tensor::packed(ty, ne, Region::Temporary(region));
        let sources: Vec<_> = (1..).zip(sources).map(tensor).collect();
        Node::new(op, &sources, tensor((0, &(Type::F32, ne))))
    }

    /// No software driver has NVIDIA's matrix layout or sizes, so a user would otherwise be first to compile these.
    fn compile_all(nodes: &[Node]) {
        let mut kernels = FxHashSet::default();
        for caps in [Caps::large(), Caps::large().without(Features::default().with(Feature::KnownLayout))] {
            let mut out = Lowering::new(&caps);
            nodes.iter().for_each(|node| ops::lower(node, &mut out).unwrap());
            kernels.extend(out.dispatches.into_iter().map(|dispatch| dispatch.kernel));
        }
        for kernel in kernels {
            let code = super::compile(&kernel).unwrap_or_else(|error| panic!("{error}"));
            assert_eq!(code[0], 0x0723_0203, "{} is not SPIR-V", kernel.label());
        }
    }

    #[test]
    fn only_reductions_of_integers_are_refused() {
        let compile = |expression: &str| {
            let source = format!(
                "#version 460\n#extension GL_KHR_shader_subgroup_arithmetic : require\nshared uint n;\n\
                 void main() {{ n = uint({expression}); }}"
            );
            super::translate("a kernel", source, glslang::VulkanVersion::Vulkan1_2).map_err(|error| error.to_string())
        };
        for name in ["Add", "Min", "Max", "And", "Or", "Xor"] {
            for ty in ["uint", "int"] {
                let error = compile(&format!("subgroup{name}({ty}(n))")).unwrap_err();
                assert!(error.contains("reduces integers"), "{error}");
            }
        }
        for allowed in ["subgroupMax(float(n))", "subgroupExclusiveAdd(n)", "n + 349"] {
            assert_eq!(compile(allowed).err(), None);
        }
    }

    #[test]
    fn matmuls_compile_for_a_large_gpu() {
        let mut nodes = Vec::new();
        for &ty in Type::ALL.iter().filter(|&&ty| ty.has_decoder()) {
            for n in [1, 8, 512] {
                nodes.push(node(
                    Op::MulMat,
                    &[(ty, [8192, 4096, 1, 1]), (Type::F32, [8192, n, 1, 1])],
                    [4096, n, 1, 1],
                ));
            }
        }
        for n in [1, 32, 128, 512] {
            let sources = [(Type::Q4_K, [2048, 768, 128, 1]), (Type::F32, [2048, 1, n, 1]), (Type::I32, [8, n, 1, 1])];
            nodes.push(node(Op::MulMatId, &sources, [768, 8, n, 1]));
        }
        compile_all(&nodes);
    }

    #[test]
    fn attention_compiles_for_a_large_gpu() {
        let mut nodes = Vec::new();
        for ty in [Type::F16, Type::Q8_0, Type::Q4_0] {
            for (n, keys) in [(1, 256), (1, 16384), (8, 16384), (512, 512)] {
                let cache = (ty, [128, keys, 8, 1]);
                let sources = [(Type::F32, [128, n, 32, 1]), cache, cache, (Type::F16, [keys, n, 1, 1])];
                nodes.push(node(Op::FlashAttnExt, &sources, [128, 32, n, 1]));
            }
        }
        for ty in [Type::F16, Type::BF16, Type::Q8_0] {
            for (key, value, n) in [(576, 512, 1), (576, 512, 64), (256, 256, 1), (128, 128, 64)] {
                let [k, v] = [key, value].map(|size| (ty, [size, 4096, 1, 1]));
                let sources = [(Type::F32, [key, n, 16, 1]), k, v, (Type::F16, [4096, n, 1, 1])];
                nodes.push(node(Op::FlashAttnExt, &sources, [value, 16, n, 1]));
            }
        }
        compile_all(&nodes);
    }
}
