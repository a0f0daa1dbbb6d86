//! Attention over a cache that two sequences share, with the rotations and the cache writes before it.

use super::draws::{Draws, sizes_of};
use super::generator::{EPSILON, Generator, Value};
use crate::harness::{Tensor, Type, ggml, int};

/// Which sequence each row of the cache belongs to, and the row that each token goes to.
struct Slots {
    owners: Vec<Option<usize>>,
    new: Vec<usize>,
}

impl Slots {
    fn sequence_of(&self, token: usize) -> usize {
        2 * token / self.new.len()
    }

    /// Owners change every row, or only between whole tiles.
    fn draw(draws: &Draws, keys: usize, tokens: usize) -> Self {
        let run = [1, 7, 64][draws.below(3)];
        let owners = (0..keys.div_ceil(run)).flat_map(|_| vec![[None, Some(0), Some(1)][draws.below(3)]; run]);
        let mut slots = Self { owners: owners.take(keys).collect(), new: draws.shuffled(keys)[..tokens].into() };
        for token in 0..tokens {
            slots.owners[slots.new[token]] = Some(slots.sequence_of(token));
        }
        slots
    }

    fn mask(&self) -> Vec<f32> {
        let row = |token| self.owners.iter().map(move |&owner| owner == Some(self.sequence_of(token)));
        (0..self.new.len()).flat_map(row).map(|is_seen| if is_seen { 0.0 } else { f32::NEG_INFINITY }).collect()
    }
}

impl Generator<'_> {
    /// Of queries, keys or values, with room for a rotation.
    fn size_in_cache(&self, ty: Type) -> f32 {
        let (least, most) = sizes_of(ty).into_inner();
        self.draws.size_in(least.max(1e-10)..=most.min(1e14) / 2.0, 1.0)
    }

    /// With junk in the rows that nobody owns, and at times in one that a sequence does.
    fn cache(&self, ty: Type, len: usize, size: f32, slots: &Slots, may_hold_junk: bool) -> Tensor {
        let (draws, keys) = (self.draws, slots.owners.len());
        let mut bytes = draws.bytes(ty, &[len, keys], size);
        let (is_littered, spoilt) = (draws.hard_one_in(2), draws.hard_one_in(4).then(|| draws.below(keys)));
        for (key, row) in bytes.chunks_mut(ggml::row_size(ty, len)).enumerate() {
            if may_hold_junk && (is_littered && slots.owners[key].is_none() || spoilt == Some(key)) {
                row.copy_from_slice(&draws.junk(ty, len));
            }
        }
        self.g.leaf(ty, &[len, keys], bytes)
    }

    /// The new tokens' queries or keys.
    fn rotated(&mut self, ne: [usize; 4], size: f32, positions: Tensor, (has_norm, mode): (bool, i32)) -> Value {
        let mut x = self.leaf(ne, if has_norm { self.draws.size() } else { size });
        if has_norm {
            x = self.with_gain(self.g.rms_norm(x.tensor, EPSILON), x, size);
        }
        self.step(self.g.rope(x.tensor, positions, int(ne[0]), mode), size)
    }

    pub fn attention(&mut self) -> Value {
        let (g, tokens) = (self.g, self.tokens);
        let (head, keys, (heads, kv_heads)) = (g.pick(&[32, 64, 64]), g.pick(&[100, 256]), g.pick(&[(2, 2), (4, 1)]));
        let is_flash = !g.one_in(5);
        let types = [Type::F16, Type::F16, Type::F16, Type::F32, Type::BF16, Type::Q8_0, Type::Q8_0, Type::Q4_0];
        let ty = g.pick(if is_flash { &types } else { &types[..3] });
        let [q_size, k_size, v_size] = [Type::F32, ty, ty].map(|ty| self.size_in_cache(ty));
        let slots = Slots::draw(self.draws, keys, tokens);
        let positions = g.indexes(Type::I32, &[tokens], &slots.new);
        let rotation = (g.one_in(2), g.pick(&[0, 2]));

        let q = self.rotated([head, heads, tokens, 1], q_size, positions, rotation).tensor;
        let q = g.permute(if g.one_in(4) { g.scale(q, 0.5) } else { q }, 0, 2, 1, 3);
        let caches = [k_size, v_size].map(|size| self.cache(ty, head * kv_heads, size, &slots, is_flash));
        if !ty.is_quantised() && !g.one_in(4) {
            let (ne, rows) = ([head, kv_heads, tokens, 1], g.indexes(Type::I64, &[tokens], &slots.new));
            let new = [self.rotated(ne, k_size, positions, rotation), self.leaf(ne, v_size)];
            for (cache, new) in caches.into_iter().zip(new) {
                g.set_rows(cache, g.packed_view(new.tensor, &[head * kv_heads, tokens], 0), rows);
            }
        }
        let [k, v] = caches.map(|cache| g.permute(g.packed_view(cache, &[head, kv_heads, keys], 0), 0, 2, 1, 3));

        let mask = g.values(Type::F16, &[keys, tokens], &slots.mask());
        let scale = self.draws.size_in(1.0..=20.0, 4.0) / (q_size * k_size * (head as f32).sqrt());
        let mixed = if is_flash {
            g.flash_attn_ext(q, k, v, mask, scale, 0.0, 0.0)
        } else {
            let scores = self.with_precision(g.mul_mat(k, q), q_size * k_size).tensor;
            let (shares, v) = (g.soft_max_ext(scores, mask, scale, 0.0), g.cont(g.transpose(v)));
            g.cont(g.permute(g.mul_mat(v, shares), 0, 2, 1, 3))
        };
        Value::new(mixed, v_size)
    }
}
