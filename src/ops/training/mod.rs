//! Backward passes and optimisers.

mod gather;
mod gradient;
mod optimiser;

use super::Entry;
use crate::op::Op;

pub const OPS: &[Entry] = &[
    Entry::new(Op::SiluBack, 2, 0, gradient::of_activation).in_place_on(2),
    Entry::new(Op::SigmoidBack, 2, 0, gradient::of_activation).in_place_on(2),
    Entry::new(Op::RmsNormBack, 2, 1, gradient::of_rows).in_place_on(2),
    // The second word is ALiBi's bias, which only scales the mask and so has no part in the gradient.
    Entry::new(Op::SoftMaxBack, 2, 2, gradient::of_rows).in_place_on(2),
    Entry::new(Op::CrossEntropyLoss, 2, 0, gradient::cross_entropy).in_place_on(0),
    Entry::new(Op::CrossEntropyLossBack, 3, 0, gradient::of_cross_entropy).in_place_on(0),
    Entry::new(Op::RepeatBack, 1, 0, gather::repeat_back).in_place_on(0),
    Entry::new(Op::GetRowsBack, 2, 0, gather::get_rows_back).in_place_on(0),
    Entry::new(Op::OptStepAdamw, 5, 0, optimiser::lower).updating(),
    Entry::new(Op::OptStepSgd, 3, 0, optimiser::lower).updating(),
];
