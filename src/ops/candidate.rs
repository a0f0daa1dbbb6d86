//! How a kernel family chooses among its tiles: it offers candidates, and the cheapest that fits the device wins.

use crate::caps::Caps;

pub struct Candidate<T> {
    pub tile: T,
    pub threads: u64,
    /// At least what the shader declares. The planning test holds the two together.
    pub shared_bytes: u64,
    /// An estimate for one thread, or zero where the family has none.
    pub registers: u64,
    /// Comparable only within a family.
    pub cost: f32,
}

/// The size of the fewest equal parts of at most `most` that cover `whole`, so that the last is not mostly empty.
pub fn even_part(whole: u64, most: u64) -> u64 {
    whole.div_ceil(whole.div_ceil(most))
}

/// A tile that spills registers is the last resort. Of equals, the first wins.
pub fn cheapest<T>(caps: &Caps, candidates: impl IntoIterator<Item = Candidate<T>>) -> Option<T> {
    let fits = |candidate: &Candidate<T>| {
        (1..=caps.max_workgroup).contains(&candidate.threads) && candidate.shared_bytes <= caps.max_shared_bytes
    };
    let spilled =
        |candidate: &Candidate<T>| candidate.registers.saturating_sub(caps.thread_registers(candidate.threads));
    let order = |a: &Candidate<T>, b: &Candidate<T>| spilled(a).cmp(&spilled(b)).then(a.cost.total_cmp(&b.cost));
    candidates.into_iter().filter(fits).min_by(order).map(|candidate| candidate.tile)
}

/// The `values` of one dimension of a search, or the one of them that `name` is tuned to.
pub fn choices(caps: &Caps, name: &str, values: &'static [u64]) -> impl Iterator<Item = u64> + Clone + use<> {
    let wanted = Some(caps.tune(name, 0)).filter(|wanted| values.contains(wanted));
    values.iter().copied().filter(move |&value| wanted.is_none_or(|wanted| wanted == value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_come_first_then_spills_then_cost() {
        let choose = |offers: &[(u64, u64, u64, f32)]| {
            let candidates = offers.iter().enumerate().map(|(tile, &(threads, shared_bytes, registers, cost))| {
                Candidate { tile, threads, shared_bytes, registers, cost }
            });
            cheapest(&Caps::large(), candidates)
        };
        assert_eq!(choose(&[(256, 0, 100, 2.0), (256, 0, 255, 1.0), (256, 0, 10, 1.0)]), Some(1));
        assert_eq!(choose(&[(1024, 0, 65, 1.0), (512, 0, 65, 2.0)]), Some(1));
        assert_eq!(choose(&[(256, 0, 300, 1.0), (256, 0, 260, 2.0), (256, 49 << 10, 1, 0.0)]), Some(1));
        assert_eq!(choose(&[(2048, 0, 1, 1.0)]), None);
    }
}
