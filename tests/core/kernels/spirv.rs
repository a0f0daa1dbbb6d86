//! What the planning test reads in a kernel's SPIR-V. The numbers are the specification's.

use std::collections::HashMap;

const HEADER_WORDS: usize = 5;
/// `OpSourceContinued`, `OpSource`, `OpSourceExtension`, `OpName`, `OpMemberName`, `OpString` and `OpLine`.
const DEBUG_OPCODES: std::ops::RangeInclusive<u32> = 2..=8;
const MEMORY_MODEL: u32 = 14;
const TYPE_BOOL: u32 = 20;
const TYPE_INT: u32 = 21;
const TYPE_FLOAT: u32 = 22;
const TYPE_VECTOR: u32 = 23;
const TYPE_MATRIX: u32 = 24;
const TYPE_ARRAY: u32 = 28;
const TYPE_STRUCT: u32 = 30;
const TYPE_POINTER: u32 = 32;
const CONSTANT: u32 = 43;
const VARIABLE: u32 = 59;
const LOAD: u32 = 61;
const STORE: u32 = 62;
const ATOMIC_EXCHANGE: u32 = 229;
const ATOMIC_ADD: u32 = 234;
const WORKGROUP_STORAGE: u32 = 4;
const VULKAN_MODEL: u32 = 3;
/// Bits of a memory access. Only those through a device address say their alignment.
const ALIGNED: u32 = 0x2;
const MAKE_AVAILABLE: u32 = 0x8;
const MAKE_VISIBLE: u32 = 0x10;

/// Each instruction's opcode and operands.
fn instructions(code: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    let mut rest = &code[HEADER_WORDS..];
    std::iter::from_fn(move || {
        let words = rest.split_off(..(rest.first()? >> 16) as usize)?;
        Some((words[0] & 0xffff, &words[1..]))
    })
}

/// The code's bytes without its names, which no driver's output depends on.
pub fn stripped(code: &[u32]) -> Vec<u8> {
    let kept = instructions(code).filter(|(opcode, _)| !DEBUG_OPCODES.contains(opcode));
    kept.flat_map(|(opcode, words)| [opcode].into_iter().chain(words.to_vec())).flat_map(u32::to_le_bytes).collect()
}

/// Whether workgroups count their arrivals under the Vulkan memory model, but pass on their sums by plain accesses.
pub fn may_read_stale_sums(code: &[u32]) -> bool {
    let has = |wanted: u32, operand: usize, bits: u32| {
        instructions(code)
            .any(|(opcode, words)| opcode == wanted && words.get(operand).is_some_and(|word| word & bits == bits))
    };
    let is_coherent = has(STORE, 2, ALIGNED | MAKE_AVAILABLE) && has(LOAD, 3, ALIGNED | MAKE_VISIBLE);
    has(MEMORY_MODEL, 1, VULKAN_MODEL) && has(ATOMIC_ADD, 0, 0) && !is_coherent && !has(ATOMIC_EXCHANGE, 0, 0)
}

#[derive(Clone, Copy)]
struct Layout {
    size: u64,
    alignment: u64,
}

impl Layout {
    const EMPTY: Self = Self { size: 0, alignment: 1 };

    fn then(self, next: Self) -> Self {
        let size = self.size.next_multiple_of(next.alignment) + next.size;
        Self { size, alignment: self.alignment.max(next.alignment) }
    }

    fn times(self, count: u64) -> Self {
        Self { size: self.size.next_multiple_of(self.alignment) * count, ..self }
    }
}

/// The most that Vulkan lets a driver use: the variables one after the other, by the rules of a storage buffer.
pub fn shared_bytes(code: &[u32]) -> u64 {
    let (mut types, mut constants, mut total) = (HashMap::new(), HashMap::new(), Layout::EMPTY);
    let scalar = |bits: u32| Layout { size: (bits / 8).into(), alignment: (bits / 8).into() };
    for (opcode, words) in instructions(code) {
        let known = |id: &u32| types.get(id).copied().unwrap_or(Layout::EMPTY);
        let layout = match (opcode, words) {
            (TYPE_BOOL, _) => scalar(32),
            (TYPE_INT | TYPE_FLOAT, [_, bits, ..]) => scalar(*bits),
            (TYPE_VECTOR, [_, element, count]) => {
                let size = known(element).size;
                Layout { size: size * u64::from(*count), alignment: size * u64::from(count.next_power_of_two()) }
            }
            (TYPE_MATRIX, [_, column, count]) => known(column).times((*count).into()),
            (TYPE_ARRAY, [_, element, count]) => known(element).times(constants[count]),
            (TYPE_STRUCT, [_, members @ ..]) => members.iter().map(known).fold(Layout::EMPTY, Layout::then).times(1),
            (TYPE_POINTER, [_, WORKGROUP_STORAGE, target]) => known(target),
            (CONSTANT, [_, id, value, ..]) => {
                constants.insert(*id, u64::from(*value));
                continue;
            }
            (VARIABLE, [pointer, _, WORKGROUP_STORAGE, ..]) => {
                total = total.then(known(pointer));
                continue;
            }
            _ => continue,
        };
        types.insert(words[0], layout);
    }
    total.size
}
