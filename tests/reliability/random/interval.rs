//! Interval arithmetic: the values that a right f32 computation may give, whatever its order and rounding.

use std::ops::{Add, Div, Mul, Neg, Sub};

use half::{bf16, f16};

use crate::harness::Type;

pub const ULP: f64 = f32::EPSILON as f64;
/// Devices may flush subnormal numbers, also in the middle of an op.
const FLUSHED: f64 = 1e-35;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// Nothing is known, as after an overflow.
    pub const ANY: Self = Self { low: f64::NEG_INFINITY, high: f64::INFINITY };
    /// It must not pass for a number.
    pub const NOT_FINITE: Self = Self::exact(f64::NAN);

    pub const fn exact(value: f64) -> Self {
        Self { low: value, high: value }
    }

    /// The least that holds all the values.
    pub fn around(values: impl IntoIterator<Item = f64>) -> Self {
        let empty = Self { low: f64::INFINITY, high: f64::NEG_INFINITY };
        values.into_iter().fold(empty, |all, value| Self { low: all.low.min(value), high: all.high.max(value) })
    }

    pub fn admits(self, value: f64) -> bool {
        self == Self::ANY || if self.is_nan() { !value.is_finite() } else { (self.low..=self.high).contains(&value) }
    }

    pub fn is_nan(self) -> bool {
        self.low.is_nan()
    }

    pub fn is_finite(self) -> bool {
        self.low.is_finite() && self.high.is_finite()
    }

    pub fn middle(self) -> f64 {
        (self.low + self.high) / 2.0
    }

    pub fn radius(self) -> f64 {
        (self.high - self.low) / 2.0
    }

    pub fn size(self) -> f64 {
        self.low.abs().max(self.high.abs())
    }

    /// With room for an `error`, as a number that f32 can hold.
    pub fn widened(self, error: f64) -> Self {
        let wide = Self { low: self.low - error - FLUSHED, high: self.high + error + FLUSHED };
        if wide.is_finite() && wide.size() <= f32::MAX.into() { wide } else { Self::ANY }
    }

    pub fn within_ulps(self, ulps: f64) -> Self {
        self.widened(ulps * ULP * self.size())
    }

    /// After rounding to the nearest even, which keeps the order of numbers.
    #[allow(clippy::cast_possible_truncation)]
    pub fn stored_as(self, ty: Type) -> Self {
        let [low, high] = [self.low as f32, self.high as f32].map(|value| match ty {
            Type::F16 => f16::from_f32(value).into(),
            Type::BF16 => bf16::from_f32(value).into(),
            _ => value.into(),
        });
        Self { low, high }
    }

    /// Through a function that is monotonic on each side of `turn`, with an error of `ulps` before it and after it.
    pub fn through(self, ulps: f64, turn: f64, function: impl Fn(f64) -> f64) -> Self {
        let x = self.within_ulps(ulps);
        if !x.is_finite() {
            return Self::ANY;
        }
        let values = [x.low, turn.clamp(x.low, x.high), x.high].map(function);
        if values.iter().any(|value| value.is_nan()) { Self::ANY } else { Self::around(values).within_ulps(ulps) }
    }

    pub fn squared(self) -> Self {
        self.through(1.0, 0.0, |x| x * x)
    }

    /// Of a number that is not negative, though its interval may reach below zero.
    pub fn root(self) -> Self {
        self.through(2.0, 0.0, |x| x.max(0.0).sqrt())
    }

    /// The true product of finite intervals.
    pub fn times(self, other: Self) -> Self {
        Self::around([self.low * other.low, self.low * other.high, self.high * other.low, self.high * other.high])
    }

    /// The true sum of the terms, and by how much adding them in f32, in any order, may miss it.
    pub fn total(terms: impl IntoIterator<Item = Self>) -> (Self, f64) {
        const SPARE_ROUNDINGS: f64 = 16.0;
        let (mut total, mut size, mut roundings) = (Self::exact(0.0), 0.0, SPARE_ROUNDINGS);
        for term in terms {
            total = Self { low: total.low + term.low, high: total.high + term.high };
            size += term.size();
            roundings += 1.0;
        }
        (total, roundings * (size * ULP / 2.0 + FLUSHED))
    }

    pub fn sum(terms: &[Self]) -> Self {
        let (total, error) = Self::total(terms.iter().copied());
        let may_overflow = terms.iter().map(|term| term.size()).sum::<f64>() > f32::MAX.into();
        if may_overflow { Self::ANY } else { total.widened(error) }
    }

    /// The CPU backend sums in f64 for this, so it cannot overflow.
    pub fn mean(terms: &[Self]) -> Self {
        let share = Self::exact((terms.len() as f64).recip());
        let (mean, error) = Self::total(terms.iter().map(|term| term.times(share)));
        if terms.iter().all(|term| term.is_finite()) { mean.widened(error) } else { Self::ANY }
    }

    fn combined(self, other: Self, of_finite: impl FnOnce() -> Self) -> Self {
        match (self.is_nan() || other.is_nan(), self.is_finite() && other.is_finite()) {
            (true, _) => Self::NOT_FINITE,
            (_, true) => of_finite(),
            _ => Self::ANY,
        }
    }
}

impl From<f32> for Interval {
    fn from(value: f32) -> Self {
        Self::exact(value.into())
    }
}

impl Neg for Interval {
    type Output = Self;
    fn neg(self) -> Self {
        Self { low: -self.high, high: -self.low }
    }
}

impl Add for Interval {
    type Output = Self;
    /// The error follows the operands: a fused kernel may take one of them before it is rounded.
    fn add(self, other: Self) -> Self {
        let sum = Self { low: self.low + other.low, high: self.high + other.high };
        self.combined(other, || sum.widened(2.0 * ULP * (self.size() + other.size())))
    }
}

impl Sub for Interval {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

impl Mul for Interval {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        self.combined(other, || self.widened(0.0).times(other.widened(0.0)).within_ulps(2.0))
    }
}

impl Div for Interval {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        if other.widened(0.0).admits(0.0) { Self::ANY } else { self.mul(other.through(1.0, 0.0, f64::recip)) }
    }
}
