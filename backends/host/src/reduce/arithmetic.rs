//! The reductions, on one number at a time and without branches, so that the compiler can vectorise them.

/// What a fold accumulates.
pub trait Number: Copy + PartialOrd {
    /// What [`Mean`] makes of its scalar.
    type Averager: Copy;

    fn add(self, other: Self) -> Self;
    fn multiply(self, other: Self) -> Self;
    fn is_nan(self) -> bool;
    fn averager(scalar: u64) -> Self::Averager;
    fn before_mean(self, averager: Self::Averager) -> Self;
    fn after_mean(self, averager: Self::Averager) -> Self;
}

pub trait Combine<T: Number>: Copy {
    /// Whether one source is the shape to be fast for, rather than two.
    const HAS_ONE_SOURCE: bool = false;

    /// `as_element` reads the scalar as an element.
    fn new(scalar: u64, as_element: impl FnOnce() -> T) -> Self;

    #[inline(always)]
    fn enter(self, source: T) -> T {
        source
    }

    #[inline(always)]
    fn combine(total: T, next: T) -> T {
        total.add(next)
    }

    #[inline(always)]
    fn leave(self, total: T) -> T {
        total
    }
}

macro_rules! plain {
    ($($name:ident($total:ident, $next:ident) => $value:expr;)*) => {$(
        #[derive(Clone, Copy)]
        pub struct $name;

        impl<T: Number> Combine<T> for $name {
            #[inline(always)]
            fn new(_: u64, _: impl FnOnce() -> T) -> Self {
                Self
            }

            #[inline(always)]
            fn combine($total: T, $next: T) -> T {
                $value
            }
        }
    )*};
}

plain! {
    Sum(total, next) => total.add(next);
    Prod(total, next) => total.multiply(next);
    Max(total, next) => if (next > total) | total.is_nan() { next } else { total };
    Min(total, next) => if (next < total) | total.is_nan() { next } else { total };
}

#[derive(Clone, Copy)]
pub struct Scale<T>(T);

impl<T: Number> Combine<T> for Scale<T> {
    const HAS_ONE_SOURCE: bool = true;

    #[inline(always)]
    fn new(_: u64, as_element: impl FnOnce() -> T) -> Self {
        Self(as_element())
    }

    #[inline(always)]
    fn enter(self, source: T) -> T {
        source.multiply(self.0)
    }
}

#[derive(Clone, Copy)]
pub struct Mean<T: Number>(T::Averager);

impl<T: Number> Combine<T> for Mean<T> {
    #[inline(always)]
    fn new(scalar: u64, _: impl FnOnce() -> T) -> Self {
        Self(T::averager(scalar))
    }

    #[inline(always)]
    fn enter(self, source: T) -> T {
        source.before_mean(self.0)
    }

    #[inline(always)]
    fn leave(self, total: T) -> T {
        total.after_mean(self.0)
    }
}

/// Divides by a number of ranks through its reciprocal, since no processor divides vectors of integers.
#[derive(Clone, Copy)]
pub struct Divisor {
    ranks: u32,
    /// The halves of 2^64 / `ranks`, rounded down.
    high: u32,
    low: u32,
    /// 2^(8 + `byte_shift`) / `ranks`, rounded up, is 256 + `byte_factor`.
    byte_factor: u8,
    byte_shift: u8,
}

impl Divisor {
    #[inline(always)]
    fn new(ranks: u64) -> Self {
        let reciprocal = u64::MAX / ranks;
        // Any more ranks also divide every byte to zero.
        let byte_ranks = ranks.min(256) as u32;
        let byte_shift = byte_ranks.next_power_of_two().trailing_zeros();
        Self {
            ranks: ranks as u32,
            high: (reciprocal >> 32) as u32,
            low: reciprocal as u32,
            byte_factor: (256u32 << byte_shift).div_ceil(byte_ranks) as u8,
            byte_shift: byte_shift as u8,
        }
    }

    /// Stays within lanes of 16 bits.
    #[inline(always)]
    fn u8(self, value: u8) -> u8 {
        let value = u16::from(value);
        (value + ((value * u16::from(self.byte_factor)) >> 8)).wrapping_shr(self.byte_shift.into()) as u8
    }

    #[inline(always)]
    fn u32(self, value: u32) -> u32 {
        let estimate = ((u64::from(value) * u64::from(self.high)) >> 32) as u32;
        estimate.wrapping_add(u32::from(value.wrapping_sub(estimate.wrapping_mul(self.ranks)) >= self.ranks))
    }

    /// Three 32-bit products come within a few of the quotient.
    #[inline(always)]
    fn u64(self, value: u64) -> u64 {
        let product = |a: u32, b: u32| u64::from(a) * u64::from(b);
        let (high, low) = ((value >> 32) as u32, value as u32);
        let crossed = (product(high, self.low) >> 32) + (product(low, self.high) >> 32);
        let estimate = product(high, self.high).wrapping_add(crossed);
        let rest = value.wrapping_sub(product(estimate as u32, self.ranks)) as u32;
        estimate.wrapping_add(product(rest, self.high.wrapping_add(1)) >> 32)
    }
}

macro_rules! integers {
    ($($type:ty: |$total:ident, $divisor:ident| $quotient:expr;)*) => {$(
        impl Number for $type {
            type Averager = Divisor;

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self.wrapping_add(other)
            }

            #[inline(always)]
            fn multiply(self, other: Self) -> Self {
                self.wrapping_mul(other)
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                false
            }

            #[inline(always)]
            fn averager(scalar: u64) -> Divisor {
                Divisor::new(scalar)
            }

            #[inline(always)]
            fn before_mean(self, _: Divisor) -> Self {
                self
            }

            #[inline(always)]
            fn after_mean(self, $divisor: Divisor) -> Self {
                let $total = self;
                $quotient
            }
        }
    )*};
}

macro_rules! with_sign_of {
    ($total:ident, $magnitude:expr) => {{
        let magnitude = $magnitude.cast_signed();
        if $total < 0 { magnitude.wrapping_neg() } else { magnitude }
    }};
}

integers! {
    u8: |total, divisor| divisor.u8(total);
    u32: |total, divisor| divisor.u32(total);
    u64: |total, divisor| divisor.u64(total);
    i8: |total, divisor| with_sign_of!(total, divisor.u8(total.unsigned_abs()));
    i32: |total, divisor| with_sign_of!(total, divisor.u32(total.unsigned_abs()));
    i64: |total, divisor| with_sign_of!(total, divisor.u64(total.unsigned_abs()));
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Number for $type {
            type Averager = Self;

            #[inline(always)]
            fn add(self, other: Self) -> Self {
                self + other
            }

            #[inline(always)]
            fn multiply(self, other: Self) -> Self {
                self * other
            }

            #[inline(always)]
            fn is_nan(self) -> bool {
                <$type>::is_nan(self)
            }

            #[inline(always)]
            fn averager(scalar: u64) -> Self {
                Self::from_bits(scalar as _)
            }

            #[inline(always)]
            fn before_mean(self, reciprocal: Self) -> Self {
                self * reciprocal
            }

            #[inline(always)]
            fn after_mean(self, _: Self) -> Self {
                self
            }
        }
    )*};
}

floats!(f32, f64);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divides_exactly() {
        for ranks in (2..=300).chain([1000, 1024, 4095]) {
            let divisor = Divisor::new(ranks);
            (0..=u8::MAX).for_each(|value| assert_eq!(u64::from(divisor.u8(value)), u64::from(value) / ranks));
            for shift in 0..64 {
                let multiple = (u64::MAX >> shift) / ranks * ranks;
                for value in [multiple.wrapping_sub(1), multiple, u64::MAX >> shift, 0x9e37_79b9_7f4a_7c15 >> shift] {
                    assert_eq!(divisor.u64(value), value / ranks, "{value} / {ranks}");
                    assert_eq!(divisor.u32(value as u32), value as u32 / ranks as u32, "{value} / {ranks}");
                }
            }
        }
    }
}
