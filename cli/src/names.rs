//! How values are spelled on the command line and between processes.

use std::fmt::{Debug, Display};

use anyccl::{Allowed, DataType, MAX_RANKS};
use clap::builder::{PossibleValue, PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use strum::VariantArray;

/// What nccl-tests calls a type.
pub fn nccl_name(data_type: DataType) -> &'static str {
    match data_type {
        DataType::I8 => "int8",
        DataType::U8 => "uint8",
        DataType::I32 => "int32",
        DataType::U32 => "uint32",
        DataType::I64 => "int64",
        DataType::U64 => "uint64",
        DataType::F16 => "half",
        DataType::F32 => "float",
        DataType::F64 => "double",
        DataType::Bf16 => "bfloat16",
        DataType::E4M3 => "f8e4m3",
        DataType::E5M2 => "f8e5m2",
        DataType::E4M3Fnuz => "f8e4m3fnuz",
        DataType::E5M2Fnuz => "f8e5m2fnuz",
    }
}

/// The one value that is allowed, if there is just one for all collectives.
pub fn forced<T: VariantArray + PartialEq + Copy>(allowed: Allowed<T>) -> Option<T> {
    T::VARIANTS.iter().copied().find(|&value| allowed == value.into())
}

/// `None` if all are allowed.
pub fn restriction<T: VariantArray + PartialEq + Copy + Display>(allowed: Allowed<T>, kind: &str) -> Option<String> {
    let describe = || forced(allowed).map_or_else(|| format!("some {kind}"), |value| value.to_string());
    (allowed != Allowed::default()).then(describe)
}

/// Takes one of `values`, as it is displayed.
pub fn one_of<T: Copy + Display + Send + Sync>(values: &'static [T]) -> impl TypedValueParser<Value = T> {
    choice(values.iter().map(|&value| (PossibleValue::new(value.to_string()), value)).collect())
}

/// What a flag that also takes `all` stands for.
#[derive(Clone, Debug)]
pub struct Selection<T>(pub Vec<T>);

pub fn one_or_all<T: Copy + Debug + Send + Sync>(
    values: &'static [T],
    spelling: fn(T) -> PossibleValue,
) -> impl TypedValueParser<Value = Selection<T>> {
    let each = values.iter().map(|&value| (spelling(value), Selection(vec![value])));
    choice(each.chain([(PossibleValue::new("all"), Selection(values.to_vec()))]).collect())
}

fn choice<T: Clone + Send + Sync + 'static>(choices: Vec<(PossibleValue, T)>) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(spelling, _)| spelling.clone())).map(move |text| {
        let chosen = choices.iter().find(|(spelling, _)| spelling.matches(&text, false));
        chosen.expect("clap has matched one of them").1.clone()
    })
}

pub fn rank_count() -> RangedU64ValueParser<usize> {
    (1..=MAX_RANKS as u64).into()
}

pub fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    (least..=u32::MAX.into()).into()
}

/// Bytes, with K, M and G for powers of 1024.
pub fn size(text: &str) -> Result<usize, &'static str> {
    const MOST: f64 = (1u64 << 48) as f64;
    let (number, suffix) = text.split_at(text.trim_end_matches(char::is_alphabetic).len());
    let shift = match suffix.to_ascii_uppercase().as_str() {
        "" | "B" => Some(0),
        "K" | "KB" | "KIB" => Some(10),
        "M" | "MB" | "MIB" => Some(20),
        "G" | "GB" | "GIB" => Some(30),
        _ => None,
    };
    match number.parse::<f64>().ok().zip(shift).map(|(number, shift)| number * f64::from(1 << shift)) {
        Some(bytes @ 0.0..=MOST) => Ok(bytes as usize),
        Some(MOST..) => Err("no machine has that much memory"),
        _ => Err("a size is a number of bytes, which K, M or G may follow"),
    }
}

/// As [`size`] reads it, with the largest unit that leaves at most two decimals.
pub fn in_units(bytes: usize) -> String {
    let fits = |&(_, shift): &(&str, u32)| bytes >= 1 << shift && bytes.is_multiple_of(1 << (shift - 2));
    let (unit, shift) = [("G", 30), ("M", 20), ("K", 10)].into_iter().find(fits).unwrap_or(("", 0));
    format!("{}{unit}", bytes as f64 / (1u64 << shift) as f64)
}

/// Like `1 rank` or `2 ranks`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// For `#[serde(with)]`: a value as it is displayed.
pub mod by_name {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(value: &impl Display, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, T: FromStr<Err: Display>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::size;

    #[test]
    fn sizes_take_binary_suffixes() {
        assert_eq!(["0", "8", "4k", "1.5M", "2GiB"].map(size), [0, 8, 4096, 3 << 19, 2 << 30].map(Ok));
        for wrong in ["", "K", "-1", "8X", "nan", "99999999G"] {
            assert!(size(wrong).is_err(), "{wrong}");
        }
    }
}
