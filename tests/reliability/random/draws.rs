//! The numbers in a random graph. They come from generators of their own, so one graph can run with many.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use fastrand::Rng;

use crate::harness::{Graph, Type};

pub type Sizes = RangeInclusive<f32>;

/// Blocks of random bytes, by their peaks. Their scales are spread evenly over every exponent, subnormal ones too.
static BLOCKS: LazyLock<HashMap<Type, Vec<Block>>> =
    LazyLock::new(|| Type::ENCODABLE.into_iter().chain(Type::CODEBOOKS).map(|ty| (ty, random_blocks(ty))).collect());

struct Block {
    peak: f32,
    bytes: Vec<u8>,
}

fn random_blocks(ty: Type) -> Vec<Block> {
    const COUNT: usize = 8192;
    let mut rng = Rng::with_seed(0);
    let block = |_| {
        let bytes: Vec<_> = (0..ty.block_bytes()).map(|_| rng.u8(..)).collect();
        let peak = ty.decode(&bytes).into_iter().map(f32::abs).max_by(f32::total_cmp)?;
        sizes_of(Type::F32).contains(&peak).then_some(Block { peak, bytes })
    };
    let mut blocks: Vec<_> = (0..COUNT).filter_map(block).collect();
    blocks.sort_by(|a, b| a.peak.total_cmp(&b.peak));
    blocks
}

/// How large the peak of a tensor of this type may be.
pub fn sizes_of(ty: Type) -> Sizes {
    match ty {
        Type::F32 | Type::BF16 => 1e-25..=1e25,
        Type::F16 => 1e-6..=65504.0,
        Type::F8_E4M3 => 1e-2..=448.0,
        _ => BLOCKS[&ty][0].peak..=BLOCKS[&ty].last().unwrap().peak,
    }
}

pub struct Draws {
    /// None for ordinary sizes, near 1. Parameters follow from sizes alone.
    sizes: Option<RefCell<Rng>>,
    data: RefCell<Rng>,
}

impl Draws {
    pub fn new(size_seed: Option<u64>, data_seed: u64) -> Self {
        Self { sizes: size_seed.map(|seed| Rng::with_seed(seed).into()), data: Rng::with_seed(data_seed).into() }
    }

    pub fn below(&self, limit: usize) -> usize {
        self.data.borrow_mut().usize(..limit)
    }

    pub fn shuffled(&self, count: usize) -> Vec<usize> {
        let mut all: Vec<_> = (0..count).collect();
        self.data.borrow_mut().shuffle(&mut all);
        all
    }

    /// Whether to make the data hard in some way, which ordinary data never is.
    pub fn hard_one_in(&self, count: usize) -> bool {
        self.sizes.is_some() && self.below(count) == 0
    }

    /// Often one of the ends, or the size that is `usual`.
    pub fn size_in(&self, sizes: Sizes, usual: f32) -> f32 {
        let (least, most) = sizes.into_inner();
        let Some(mut rng) = self.sizes.as_ref().map(RefCell::borrow_mut) else { return usual.max(least).min(most) };
        match rng.u8(..8) {
            0 => least,
            1 => most,
            2 => usual.max(least).min(most),
            _ => (least.ln() + (most.ln() - least.ln()) * rng.f32()).exp(),
        }
    }

    /// Of activations. The largest can just be squared.
    pub fn size(&self) -> f32 {
        self.size_in(1e-14..=1e19, 1.0)
    }

    /// Of a factor of this type, such that its product with a number of size `other` stays well inside f32.
    pub fn factor_size(&self, ty: Type, other: f32, usual: f32) -> f32 {
        let (least, most) = sizes_of(ty).into_inner();
        let fit = |product: f32| (product / other).max(least).min(most);
        self.size_in(fit(1e-20)..=fit(1e25), usual)
    }

    /// At times with a few values that tower over the rest, or with rows of very different sizes.
    pub fn floats(&self, ne: &[usize], size: f32) -> Vec<f32> {
        let (power, is_uneven) = (if self.hard_one_in(4) { 9 } else { 1 }, self.hard_one_in(4));
        let mut rng = self.data.borrow_mut();
        let row = |_| {
            let size = if is_uneven { size * 1e-8f32.powf(rng.f32()) } else { size };
            (0..ne[0]).map(|_| (2.0 * rng.f32() - 1.0).powi(power) * size).collect::<Vec<_>>()
        };
        (0..ne[1..].iter().product()).flat_map(row).collect()
    }

    /// The bytes of a tensor whose peak is near `size`. At times some rows or blocks are far smaller.
    pub fn bytes(&self, ty: Type, ne: &[usize], size: f32) -> Vec<u8> {
        /// So many neighbours in size fill a tensor.
        const ALIKE: usize = 48;
        if !ty.is_quantised() {
            return Graph::encode(ty, &self.floats(ne, size));
        }
        let (blocks, count) = (&BLOCKS[&ty], ne.iter().product::<usize>() / ty.block_len());
        let end = blocks.partition_point(|block| block.peak <= size).max(ALIKE);
        let run = if self.hard_one_in(3) { [1, ne[0] / ty.block_len()][self.below(2)] } else { count };
        let mut bytes = Vec::new();
        for _ in 0..count / run {
            let first = if run == count { end - ALIKE } else { self.below(end - ALIKE + 1) };
            (0..run).for_each(|_| bytes.extend(&blocks[first + self.below(ALIKE)].bytes));
        }
        bytes
    }

    /// A row that should not be looked at: NaN, infinities, or the largest numbers.
    pub fn junk(&self, ty: Type, len: usize) -> Vec<u8> {
        match self.below(3) {
            0 => vec![0xFF; len / ty.block_len() * ty.block_bytes()],
            1 => Graph::encode(ty, &vec![if ty.is_quantised() { 1e12 } else { f32::INFINITY }; len]),
            _ => self.bytes(ty, &[len], *sizes_of(ty).end()),
        }
    }
}
