//! Rewrites a module so that only constants index its arrays of cooperative matrices.
//!
//! A load or store at a variable index becomes a call to a function with a case for each element. Once the driver has
//! unrolled the loop around it, one case is left.

use rustc_hash::FxHashMap;

use super::{HEADER_WORDS, instructions};

/// The header's word that no id reaches.
const BOUND: usize = 3;

mod op {
    pub const TYPE_VOID: u32 = 19;
    pub const TYPE_INT: u32 = 21;
    pub const TYPE_ARRAY: u32 = 28;
    pub const TYPE_POINTER: u32 = 32;
    pub const TYPE_FUNCTION: u32 = 33;
    pub const CONSTANT: u32 = 43;
    pub const FUNCTION: u32 = 54;
    pub const FUNCTION_PARAMETER: u32 = 55;
    pub const FUNCTION_END: u32 = 56;
    pub const FUNCTION_CALL: u32 = 57;
    pub const VARIABLE: u32 = 59;
    pub const LOAD: u32 = 61;
    pub const STORE: u32 = 62;
    pub const ACCESS_CHAIN: u32 = 65;
    pub const ADD: u32 = 128;
    pub const MULTIPLY: u32 = 132;
    pub const SELECTION_MERGE: u32 = 247;
    pub const LABEL: u32 = 248;
    pub const SWITCH: u32 = 251;
    pub const RETURN: u32 = 253;
    pub const RETURN_VALUE: u32 = 254;
    pub const UNREACHABLE: u32 = 255;
    pub const TYPE_COOPERATIVE_MATRIX: u32 = 4456;
}

fn emit(code: &mut Vec<u32>, opcode: u32, operands: &[u32]) {
    code.push(operands.iter().fold(1, |words, _| words + 1) << 16 | opcode);
    code.extend(operands);
}

/// What a module says of its ids.
#[derive(Default)]
struct Facts {
    constants: FxHashMap<u32, u32>,
    /// For a matrix's type and each array of those, the lengths from the outermost.
    lengths: FxHashMap<u32, Vec<u32>>,
    pointees: FxHashMap<u32, u32>,
    /// Of variables and parameters.
    types: FxHashMap<u32, u32>,
    /// Types by their opcode and operands. None may be declared twice.
    declared: FxHashMap<(u32, Vec<u32>), u32>,
}

impl Facts {
    fn of(code: &[u32]) -> Self {
        let mut facts = Self::default();
        for (_, opcode, words) in instructions(code) {
            match (opcode, &words[1..]) {
                (op::CONSTANT, &[_, id, value]) => _ = facts.constants.insert(id, value),
                (op::TYPE_COOPERATIVE_MATRIX, &[id, ..]) => _ = facts.lengths.insert(id, Vec::new()),
                (op::TYPE_ARRAY, &[id, element, length]) => {
                    let both = facts.lengths.get(&element).zip(facts.constants.get(&length));
                    facts.lengths.extend(both.map(|(inner, &outer)| (id, [&[outer], &inner[..]].concat())));
                }
                (op::TYPE_POINTER, &[id, _, pointee]) => _ = facts.pointees.insert(id, pointee),
                (op::VARIABLE | op::FUNCTION_PARAMETER, &[ty, id, ..]) => _ = facts.types.insert(id, ty),
                (op::TYPE_VOID | op::TYPE_INT | op::TYPE_FUNCTION, [id, operands @ ..]) => {
                    facts.declared.insert((opcode, operands.to_vec()), *id);
                }
                _ => {}
            }
        }
        facts
    }

    /// For the operands of an access chain that takes a variable index into an array of matrices.
    fn variable_access(&self, operands: &[u32]) -> Option<Access> {
        let [result_type, _, base, indexes @ ..] = operands else { return None };
        let array_type = *self.types.get(base)?;
        let lengths: Vec<_> =
            self.lengths.get(self.pointees.get(&array_type)?)?.iter().take(indexes.len()).copied().collect();
        let is_variable = indexes[..lengths.len()].iter().any(|index| !self.constants.contains_key(index));
        let (value_type, is_element) = (*self.pointees.get(result_type)?, indexes.len() > lengths.len());
        is_variable.then_some(Access { array_type, lengths, result_type: *result_type, value_type, is_element })
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Access {
    /// Both are pointers.
    array_type: u32,
    result_type: u32,
    value_type: u32,
    lengths: Vec<u32>,
    /// Whether a last index goes into the matrix.
    is_element: bool,
}

/// What is added to a module.
struct Additions {
    facts: Facts,
    next_id: u32,
    declarations: Vec<u32>,
    functions: Vec<u32>,
    /// By their access, and whether they store.
    accessors: FxHashMap<(Access, bool), u32>,
}

impl Additions {
    fn id(&mut self) -> u32 {
        self.next_id += 1;
        self.next_id - 1
    }

    fn declare(&mut self, opcode: u32, operands: &[u32]) -> u32 {
        let new = self.id();
        *self.facts.declared.entry((opcode, operands.to_vec())).or_insert_with(|| {
            emit(&mut self.declarations, opcode, &[&[new], operands].concat());
            new
        })
    }

    fn uint(&mut self) -> u32 {
        self.declare(op::TYPE_INT, &[32, 0])
    }

    fn constant(&mut self, value: u32) -> u32 {
        let (uint, id) = (self.uint(), self.id());
        emit(&mut self.declarations, op::CONSTANT, &[uint, id, value]);
        id
    }

    /// Adds an instruction that has a result to `code`.
    fn compute(&mut self, code: &mut Vec<u32>, opcode: u32, ty: u32, operands: &[u32]) -> u32 {
        let id = self.id();
        emit(code, opcode, &[&[ty, id], operands].concat());
        id
    }

    /// Computes an accessor's arguments: the array, the matrix's number in it, and perhaps the element's in that.
    fn arguments(&mut self, code: &mut Vec<u32>, access: &Access, array: u32, indexes: &[u32]) -> Vec<u32> {
        let (uint, zero) = (self.uint(), self.constant(0));
        let mut number = zero;
        for (&length, &index) in access.lengths.iter().zip(indexes) {
            let length = self.constant(length);
            let first = self.compute(code, op::MULTIPLY, uint, &[number, length]);
            number = self.compute(code, op::ADD, uint, &[first, index]);
        }
        // The sum is unsigned, whatever the index is.
        let element = indexes.get(access.lengths.len()).map(|&index| self.compute(code, op::ADD, uint, &[zero, index]));
        [array, number].into_iter().chain(element).collect()
    }

    fn accessor(&mut self, access: &Access, stores: bool) -> u32 {
        if let Some(&known) = self.accessors.get(&(access.clone(), stores)) {
            return known;
        }
        let (uint, code) = (self.uint(), &mut Vec::new());
        let returned = if stores { self.declare(op::TYPE_VOID, &[]) } else { access.value_type };
        let optional = [access.is_element.then_some(uint), stores.then_some(access.value_type)];
        let types: Vec<_> = [access.array_type, uint].into_iter().chain(optional.into_iter().flatten()).collect();
        let signature = self.declare(op::TYPE_FUNCTION, &[&[returned], &types[..]].concat());
        let function = self.compute(code, op::FUNCTION, returned, &[0, signature]);
        let parameters: Vec<_> = types.iter().map(|&ty| self.compute(code, op::FUNCTION_PARAMETER, ty, &[])).collect();

        let (entry, merge) = (self.id(), self.id());
        let cases: Vec<_> = (0..access.lengths.iter().product()).map(|number| [number, self.id()]).collect();
        emit(code, op::LABEL, &[entry]);
        emit(code, op::SELECTION_MERGE, &[merge, 0]);
        // The first case is the default.
        emit(code, op::SWITCH, &[&[parameters[1]], &cases.as_flattened()[1..]].concat());
        for [mut number, label] in cases {
            let mut chain = Vec::from_iter(access.is_element.then(|| parameters[2]));
            for length in access.lengths.iter().rev() {
                chain.insert(0, self.constant(number % length));
                number /= length;
            }
            chain.insert(0, parameters[0]);
            emit(code, op::LABEL, &[label]);
            let pointer = self.compute(code, op::ACCESS_CHAIN, access.result_type, &chain);
            if stores {
                emit(code, op::STORE, &[pointer, parameters[parameters.len() - 1]]);
                emit(code, op::RETURN, &[]);
            } else {
                let value = self.compute(code, op::LOAD, returned, &[pointer]);
                emit(code, op::RETURN_VALUE, &[value]);
            }
        }
        emit(code, op::LABEL, &[merge]);
        emit(code, op::UNREACHABLE, &[]);
        emit(code, op::FUNCTION_END, &[]);
        self.functions.append(code);
        self.accessors.insert((access.clone(), stores), function);
        function
    }
}

/// glslang only loads and stores through a chain: it copies what it passes to a function.
pub fn with_constant_matrix_indexes(code: &[u32]) -> Vec<u32> {
    let functions: Vec<_> = instructions(code).skip_while(|&(_, opcode, _)| opcode != op::FUNCTION).collect();
    let (declarations, accessors) = Default::default();
    let mut new =
        Additions { facts: Facts::of(code), next_id: code[BOUND], declarations, functions: Vec::new(), accessors };
    let (mut body, mut chains) = (Vec::new(), FxHashMap::default());
    for &(_, opcode, words) in &functions {
        match (opcode, &words[1..]) {
            (op::ACCESS_CHAIN, operands @ [_, id, array, indexes @ ..]) => match new.facts.variable_access(operands) {
                Some(access) => _ = chains.insert(*id, (new.arguments(&mut body, &access, *array, indexes), access)),
                None => body.extend(words),
            },
            (op::LOAD, &[ty, id, pointer, ..]) if chains.contains_key(&pointer) => {
                let (arguments, access) = &chains[&pointer];
                emit(&mut body, op::FUNCTION_CALL, &[&[ty, id, new.accessor(access, false)], &arguments[..]].concat());
            }
            (op::STORE, &[pointer, value, ..]) if chains.contains_key(&pointer) => {
                let (arguments, access) = &chains[&pointer];
                let (void, accessor) = (new.declare(op::TYPE_VOID, &[]), new.accessor(access, true));
                new.compute(&mut body, op::FUNCTION_CALL, void, &[&[accessor], &arguments[..], &[value]].concat());
            }
            _ => body.extend(words),
        }
    }
    let start = functions.first().map_or(HEADER_WORDS, |&(at, ..)| at);
    let mut code = [&code[..start], &new.declarations, &body, &new.functions].concat();
    code[BOUND] = new.next_id;
    code
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::caps::Caps;
    use crate::feature::Feature;
    use crate::graph::Node;
    use crate::op::Op;
    use crate::plan::Plan;
    use crate::quant::Type;
    use crate::tensor::{Region, Tensor};

    fn variable_indexes(node: &Node, lacking: &[Feature]) -> usize {
        let plan = Plan::new(std::slice::from_ref(node), &Caps::large().without(lacking.iter().copied().collect()));
        let count = |code: Vec<u32>| {
            let (facts, chains) = (Facts::of(&code), instructions(&code).filter(|found| found.1 == op::ACCESS_CHAIN));
            chains.filter_map(|(.., words)| facts.variable_access(&words[1..])).count()
        };
        plan.unwrap().dispatches().map(|dispatch| count(crate::gpu::compile(&dispatch.kernel).unwrap())).sum()
    }

    #[test]
    fn no_variable_index_is_left() {
        let tensor = |ty, ne, region| Tensor::packed(ty, ne, Region::Temporary(region));
        let ([x, y], cache) = ([0, 1].map(|nth| tensor(Type::F32, [128, 128, 128, 1], nth)), [128, 128, 1, 1]);
        let (weights, cache) = (tensor(Type::Q8_0, cache, 2), tensor(Type::F16, cache, 3));
        for node in [Node::new(Op::MulMat, &[weights, x], y), Node::new(Op::FlashAttnExt, &[x, cache, cache], y)] {
            assert!(variable_indexes(&node, &[Feature::KnownLayout]) > 0);
            assert_eq!(variable_indexes(&node, &[Feature::KnownLayout, Feature::MatrixArrays]), 0);
        }
    }
}
