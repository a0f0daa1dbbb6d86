//! What is checked in, and added to, the SPIR-V that the compiler makes. The numbers are the specification's.

mod matrix_arrays;

pub use matrix_arrays::with_constant_matrix_indexes;

use crate::caps::FloatModes;

const HEADER_WORDS: usize = 5;
const OP_EXECUTION_MODE: u32 = 16;
const OP_CAPABILITY: u32 = 17;

/// Each instruction's position and opcode, and its words.
fn instructions(code: &[u32]) -> impl Iterator<Item = (usize, u32, &[u32])> {
    let mut at = HEADER_WORDS;
    std::iter::from_fn(move || {
        let (start, &first) = (at, code.get(at)?);
        at += (first >> 16).max(1) as usize;
        Some((start, first & 0xffff, code.get(start..at)?))
    })
}

/// NVIDIA's 580 driver can put these reductions under the wrong predicate, so that most lanes drop out. Whether it does
/// depends on the code around them, and no software driver shows it.
pub fn reduces_integers(code: &[u32]) -> bool {
    /// `OpGroupNonUniform` IAdd, SMin, UMin, SMax, UMax, and bitwise And, Or and Xor.
    const OPCODES: [u32; 8] = [349, 353, 354, 356, 357, 359, 360, 361];
    /// `Reduce` and `ClusteredReduce`. Scans are made of shuffles.
    const REDUCTIONS: [u32; 2] = [0, 3];
    instructions(code).any(|(_, opcode, words)| {
        OPCODES.contains(&opcode) && words.get(4).is_some_and(|operation| REDUCTIONS.contains(operation))
    })
}

/// Declares the modes. glslang can declare each for only one width.
pub fn with_float_modes(mut code: Vec<u32>, modes: FloatModes) -> Vec<u32> {
    /// A capability, and its execution mode.
    const DENORM_PRESERVE: (u32, u32) = (4464, 4459);
    const SIGNED_ZERO_INF_NAN_PRESERVE: (u32, u32) = (4466, 4461);
    const ROUNDING_MODE_RTE: (u32, u32) = (4467, 4462);
    // Every kernel has one already: its workgroup's size.
    let existing = instructions(&code).find(|&(_, opcode, _)| opcode == OP_EXECUTION_MODE);
    let Some((mut at, _, &[_, entry_point, ..])) = existing else { return code };
    for (is_promised, (capability, mode), width) in [
        (modes.rounds_f16_to_even, ROUNDING_MODE_RTE, 16),
        (modes.keeps_f16_subnormals, DENORM_PRESERVE, 16),
        (modes.keeps_f16_specials, SIGNED_ZERO_INF_NAN_PRESERVE, 16),
        (modes.keeps_f32_specials, SIGNED_ZERO_INF_NAN_PRESERVE, 32),
    ] {
        if is_promised {
            code.splice(at..at, [4 << 16 | OP_EXECUTION_MODE, entry_point, mode, width]);
            code.splice(HEADER_WORDS..HEADER_WORDS, [2 << 16 | OP_CAPABILITY, capability]);
            at += 2;
        }
    }
    code
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caps::Caps;
    use crate::kernel::Launch;

    #[test]
    fn a_kernel_declares_the_modes_that_its_driver_promises() {
        let declared = |caps: Caps| {
            let kernel = Launch::new("movement/sleep", &caps).uint("nanoseconds", 0).finish().unwrap().kernel;
            let code = super::super::compile::compile(&kernel).unwrap();
            let modes =
                instructions(&code).filter(|&(_, opcode, words)| opcode == OP_EXECUTION_MODE && words[2] > 4000);
            modes.map(|(_, _, words)| (words[2], words[3])).collect::<Vec<_>>()
        };
        assert_eq!(declared(Caps::large()), [(4461, 32), (4461, 16), (4459, 16), (4462, 16)]);
        assert_eq!(declared(Caps::floor()), []);
    }
}
