//! Floats of every width, as the low bits of a `u64`.

/// Which codes are not finite numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Specials {
    /// The highest exponent holds the infinities and NaN.
    Ieee,
    /// All ones, with either sign, is NaN.
    NanOnly,
    /// What would be negative zero is NaN.
    Fnuz,
}

#[derive(Clone, Copy)]
pub struct Float {
    pub bits: u32,
    /// With the implicit bit.
    pub precision: u32,
    pub specials: Specials,
}

impl Float {
    pub fn sign(self) -> u64 {
        1 << (self.bits - 1)
    }

    pub fn least_normal(self) -> u64 {
        1 << (self.precision - 1)
    }

    pub fn largest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.sign() - self.least_normal() - 1,
            Specials::NanOnly => self.sign() - 2,
            Specials::Fnuz => self.sign() - 1,
        }
    }

    /// The one that reductions produce.
    pub fn nan(self) -> u64 {
        if self.specials == Specials::Fnuz { self.sign() } else { self.sign() - 1 }
    }

    pub fn has_infinity(self) -> bool {
        self.specials == Specials::Ieee
    }

    pub fn decode(self, code: u64) -> f64 {
        if self.bits == 64 {
            return f64::from_bits(code);
        }
        let magnitude = code & (self.sign() - 1);
        let value = match magnitude {
            _ if self.has_infinity() && magnitude == self.largest() + 1 => f64::INFINITY,
            _ if magnitude > self.largest() || code == self.nan() => f64::NAN,
            _ => {
                let binade = (magnitude >> (self.precision - 1)).saturating_sub(1);
                (magnitude - binade * self.least_normal()) as f64 * self.spacing(binade)
            }
        };
        if code == magnitude { value } else { -value }
    }

    /// To nearest even.
    pub fn encode(self, value: f64) -> u64 {
        if value.is_nan() {
            return self.nan();
        }
        if self.bits == 64 {
            return value.to_bits();
        }
        let binade = ((value.abs().to_bits() >> 52) as i64 - 1023 - self.least_exponent()).max(0) as u64;
        let overflows_to_infinity = self.has_infinity() && (self.bits > 8 || value.is_infinite());
        let steps = (value.abs() / self.spacing(binade)).round_ties_even() as u64;
        let magnitude = steps.saturating_add(binade * self.least_normal());
        let magnitude = magnitude.min(self.largest() + u64::from(overflows_to_infinity));
        let has_sign = value.is_sign_negative() && (magnitude != 0 || self.specials != Specials::Fnuz);
        magnitude | if has_sign { self.sign() } else { 0 }
    }

    /// Rounds to what a fold accumulates in. An f64 has more than twice the precision of an f32, so rounding to one
    /// and then the other does no harm.
    pub fn accumulated(self, value: f64) -> f64 {
        if self.bits <= 32 { f64::from(value as f32) } else { value }
    }

    /// Of a normal number.
    fn least_exponent(self) -> i64 {
        let bias = (1 << (self.bits - self.precision - 1)) - i64::from(self.specials != Specials::Fnuz);
        1 - bias
    }

    /// Between neighbours in a range of one exponent. Binade 0 has the subnormals too.
    fn spacing(self, binade: u64) -> f64 {
        let exponent = self.least_exponent() + binade as i64 - i64::from(self.precision - 1);
        f64::from_bits(((exponent + 1023) as u64) << 52)
    }
}

#[cfg(test)]
mod tests {
    use anyccl::{DataType, bf16, f16};

    use super::super::format::Format;
    use super::super::scramble;
    use super::*;

    fn float(data_type: DataType) -> Float {
        let Format::Float(float) = Format::of(data_type) else { panic!("{data_type} is no float") };
        float
    }

    #[test]
    fn rounds_as_other_implementations_do() {
        let ties = (0..1 << 20).map(|high| high << 12);
        let samples = ties.chain((0..100_000).map(|index| scramble([index]) as u32)).map(f32::from_bits);
        for value in samples.filter(|value| !value.is_nan()) {
            let (half, brain) = (f16::from_f32(value), bf16::from_f32(value));
            for (data_type, code, rounded) in [
                (DataType::F32, value.to_bits(), value),
                (DataType::F16, half.to_bits().into(), half.into()),
                (DataType::Bf16, brain.to_bits().into(), brain.into()),
            ] {
                assert_eq!(float(data_type).encode(value.into()), u64::from(code), "{value} as {data_type}");
                assert_eq!(float(data_type).decode(code.into()), f64::from(rounded), "{value} as {data_type}");
            }
        }
    }

    #[test]
    fn bytes_have_their_published_ranges() {
        for (data_type, least_exponent, largest, infinite, nans) in [
            (DataType::E4M3, -9, 448.0, 448.0, 2),
            (DataType::E5M2, -16, 57344.0, f64::INFINITY, 6),
            (DataType::E4M3Fnuz, -10, 240.0, 240.0, 1),
            (DataType::E5M2Fnuz, -17, 57344.0, 57344.0, 1),
        ] {
            let float = float(data_type);
            let rounded = |value| float.decode(float.encode(value));
            assert_eq!(float.decode(1), 2f64.powi(least_exponent));
            assert_eq!([-1e30, f64::INFINITY].map(rounded), [-largest, infinite]);
            assert_eq!((0..256).filter(|&code| float.encode(float.decode(code)) == float.nan()).count(), nans);
            assert_eq!((0..256).filter(|&code| float.encode(float.decode(code)) == code).count(), 257 - nans);
        }
    }
}
