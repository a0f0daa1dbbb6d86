//! Generates docs/ops.md from the op tables, and fails when the committed page differs.

mod meanings;

use std::fs;
use std::path::Path;

use geist_vk::builder::Request;
use geist_vk::caps::Caps;
use geist_vk::graph::Node;
use geist_vk::op::Op;
use geist_vk::ops::{self, Lowering};
use geist_vk::quant::Type;
use geist_vk::tensor::{Region, Tensor};

const OPS: &str = "\
# Ops and types

`scripts/generate.sh` writes this page from the library's tables. It holds for every device, through the C API and in
ggml hosts; only SLEEP needs more, a shader clock. For one node, `geist_vk_supports_op` has the last word.

## Ops

Each op computes what the op of that name does in ggml 1.0.0, and is `GEIST_VK_OP_<name>` in C. The columns give the
fields of a `geist_vk_node`. Sources in brackets may be NULL. Parameters are listed by word, and are integers unless
marked (f). Hints and precisions may be left zero; a product's precision of 10 [asks for f32](numerics.md).
Where the result is not inferred, pass a placeholder or a tensor as `result`.
SET_ROWS needs the table that it writes to as `result`, and an optimiser step needs its weights.

| Op | Number | Sources | Parameters | Result inferred |
|---|---|---|---|---|
";

const TYPES: &str = "
## Types

Each type is `GEIST_VK_TYPE_<name>` in C, and has the block layout of GGUF files. Arithmetic ops take f32, and most take
f16 and bf16. The other columns say where a type can stand: as the weights of MUL_MAT and MUL_MAT_ID, the table of
GET_ROWS and SET_ROWS, either side of a CPY with f32, and the keys and values of FLASH_ATTN_EXT.

| Type | Number | Elements in a block | Bytes in a block | Weights | Experts | Get rows | Set rows | To f32 | From f32 | Keys and values |
|---|---|---|---|---|---|---|---|---|---|---|
";

fn packed(ty: Type, [width, height, depth]: [u64; 3]) -> Tensor {
    Tensor::packed(ty, [width, height, depth, 1], Region::Nowhere)
}

/// The first `count` names of a list, which must have as many.
fn names(op: Op, list: &str, count: usize) -> Vec<&str> {
    let names: Vec<_> = list.split(", ").filter(|name| !name.is_empty()).take(count).collect();
    assert_eq!(names.len(), count, "meanings.rs names too few sources or parameters of {op}");
    names
}

fn op_row(op: Op) -> Option<String> {
    let (entry, (sources, params)) = (ops::entry(op)?, meanings::of(op));
    let source = |name: &str| name.strip_suffix('?').map_or(name.to_owned(), |name| format!("[{name}]"));
    let sources: Vec<_> = names(op, sources, entry.sources).into_iter().map(source).collect();
    let words = names(op, params, entry.params).into_iter().enumerate().filter(|&(_, name)| name != "-");
    let params: Vec<_> = words.map(|(word, name)| format!("{word}: {}", name.replace(":f", " (f)"))).collect();
    let inferred = if Request::new(op).infers_result() { "yes" } else { "" };
    Some(format!("| {op} | {} | {} | {} | {inferred} |\n", op as u32, sources.join(", "), params.join(", ")))
}

fn type_row(ty: Type) -> String {
    let (own, f32, i32) = (|ne| packed(ty, ne), |ne| packed(Type::F32, ne), |ne| packed(Type::I32, ne));
    let rows = if ty == Type::I32 { own([256, 2, 1]) } else { f32([256, 2, 1]) };
    let probes = [
        Node::new(Op::MulMat, &[own([256, 8, 1]), f32([256, 2, 1])], f32([8, 2, 1])),
        Node::new(Op::MulMatId, &[own([256, 8, 4]), f32([256, 1, 3]), i32([2, 3, 1])], f32([8, 2, 3])),
        Node::new(Op::GetRows, &[own([256, 8, 1]), i32([2, 1, 1])], rows),
        Node::new(Op::SetRows, &[f32([256, 2, 1]), i32([2, 1, 1])], own([256, 8, 1])),
        Node::new(Op::Cpy, &[own([256, 2, 1])], f32([256, 2, 1])),
        Node::new(Op::Cpy, &[f32([256, 2, 1])], own([256, 2, 1])),
        Node::new(Op::FlashAttnExt, &[f32([256, 1, 2]), own([256, 32, 2]), own([256, 32, 2])], f32([256, 2, 1])),
    ];
    let answers = probes.map(|node| ops::lower(&node, &mut Lowering::new(&Caps::floor())).map_or("", |()| "yes"));
    let name = ty.name().to_uppercase();
    format!("| {name} | {} | {} | {} | {} |\n", ty as u32, ty.block_len(), ty.block_bytes(), answers.join(" | "))
}

fn page() -> String {
    let mut page = OPS.to_owned();
    page.extend(Op::ALL.iter().filter_map(|&op| op_row(op)));
    let missing: Vec<_> = Op::ALL.iter().filter(|&&op| ops::entry(op).is_none()).map(|op| op.name()).collect();
    if !missing.is_empty() {
        page += &format!("\nThese have a number but no kernel: {}.\n", missing.join(", "));
    }
    page + TYPES + &Type::ALL.iter().copied().map(type_row).collect::<String>()
}

#[test]
fn the_page_of_ops_is_current() {
    let (fresh, page) = (Path::new(env!("CARGO_TARGET_TMPDIR")).join("ops.md"), page());
    fs::write(&fresh, &page).unwrap();
    let committed = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/ops.md")).unwrap_or_default();
    assert!(committed == page, "docs/ops.md differs from {}: run scripts/generate.sh", fresh.display());
}

/// Programs have these numbers compiled in, and regenerating the header would hide a change.
#[test]
fn released_numbers_never_change() {
    let ops = (1..=91).chain(201..=222).chain(301..=307).map(|number| Op::from_number(number).map(Op::name));
    let types = (1..=36).map(|number| Type::from_number(number).map(Type::name));
    let names: Vec<_> = ops.chain(types).map(Option::unwrap_or_default).collect();
    assert_eq!(xxhash_rust::xxh3::xxh3_64(names.join(" ").as_bytes()), 12_030_451_433_057_251_341);
}
