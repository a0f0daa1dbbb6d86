//! Compares results. The reliability tests include this file too.

/// An element may be off by the sum of the first three.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tolerance {
    /// Times the largest expected magnitude, or times `least_amax` if that is more.
    pub of_amax: f64,
    /// Times the element's own expected magnitude.
    pub relative: f64,
    pub absolute: f64,
    pub least_amax: f64,
}

impl From<f32> for Tolerance {
    fn from(of_amax: f32) -> Self {
        Self { of_amax: of_amax.into(), ..Self::default() }
    }
}

/// An infinity or a NaN must be met exactly, and may not be expected where the tolerance follows the largest value.
#[track_caller]
pub fn assert_close<T>(found: &[f32], expected: &[T], tolerance: impl Into<Tolerance>, what: &str)
where
    T: Copy + Into<f64>,
{
    let Tolerance { of_amax, relative, absolute, least_amax } = tolerance.into();
    let expected: Vec<f64> = expected.iter().map(|&value| value.into()).collect();
    assert_eq!(found.len(), expected.len(), "{what}");
    assert!(relative > 0.0 || expected.iter().all(|value| value.is_finite()), "{what}: the expected values overflow");
    let amax = expected.iter().filter(|value| value.is_finite()).fold(least_amax, |amax, value| amax.max(value.abs()));
    for (at, (found, expected)) in found.iter().map(|&value| f64::from(value)).zip(expected).enumerate() {
        let limit = of_amax * amax + relative * expected.abs() + absolute;
        let is_close = expected.is_finite() && (found - expected).abs() <= limit;
        let is_same = found == expected || found.is_nan() && expected.is_nan();
        assert!(is_close || is_same, "element {at} is {found}, not {expected}: {what}");
    }
}
