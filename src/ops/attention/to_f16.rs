//! Launches `attention/to_f16.comp`. Every tile of a prompt's rows reads all of the cache, so it pays to decode that once.

use super::{Attention, OCTET, padded_len};
use crate::config::tune;
use crate::error::Result;
use crate::kernel::Launch;
use crate::ops::Lowering;
use crate::quant::Type;
use crate::tensor::Tensor;

/// With fewer tiles of rows than this, the extra pass costs more than it saves.
const MIN_ROW_TILES: u64 = 4;
/// A cache is quantised to save memory, so a larger one is decoded by each tile of rows.
const MAX_BYTES: u64 = 128 << 20;

fn decoded_elements(cache: &Tensor) -> u64 {
    padded_len(cache) * cache.rows()
}

fn decode(cache: &Tensor, halves: &Tensor, out: &mut Lowering) -> Result<()> {
    let launch = out
        .launch("attention/to_f16")
        .define("CACHE_TYPE", cache.ty.shader_name())
        .define("CACHE_ALIGN", cache.row_alignment())
        .define("CACHE_LEN", cache.ne[0]);
    let launch = launch.decoder("cache", cache).read("cache", cache).write_address("halves", halves);
    out.push(launch.threads(halves.elements() / OCTET))
}

/// Has `launch` take its keys, and its values if it `loads_values`, from a copy in f16 where that pays. Its workgroups
/// have `tile_rows` rows.
pub fn bind(
    attention: &Attention,
    launch: Launch,
    tile_rows: u64,
    loads_values: bool,
    out: &mut Lowering,
) -> Result<Launch> {
    let pays = attention.is_long()
        && attention.row_list.is_none()
        && attention.group_rows() >= tune("prefill.decoded_tiles", MIN_ROW_TILES) * tile_rows;
    let wanted = |cache: &Tensor| if pays && cache.ty.is_quantised() { decoded_elements(cache) } else { 0 };
    let (keys, values) = (wanted(attention.k), if loads_values { wanted(attention.v) } else { 0 });
    if keys + values == 0 || Type::F16.row_bytes(keys + values) > MAX_BYTES {
        return Ok(launch.define("HALF_KEYS", false).define("HALF_VALUES", false));
    }
    let halves = out.scratch(Type::F16, [keys + values, 1, 1, 1]);
    decode(attention.k, &halves.sliced(0, 0..keys), out)?;
    decode(attention.v, &halves.sliced(0, keys..keys + values), out)?;
    Ok(launch.define("HALF_KEYS", keys > 0).define("HALF_VALUES", values > 0).read_address("halves", &halves))
}
