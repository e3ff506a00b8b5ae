//! The types that settings have.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use strum::VariantArray;

use super::{BackendName, Verbosity};
use crate::allowed::find;
use crate::network::{Endpoint, Family, GdrLevel, Secret, Selection, Transport};
use crate::{Algorithm, Allowed, Error, Protocol};

pub trait Kind: Sized {
    /// The values that it takes.
    const WORDS: &str;

    /// `text` is trimmed, and not empty.
    fn parse(text: &str) -> Result<Self, String>;
}

impl<T: Kind> Kind for Option<T> {
    const WORDS: &str = T::WORDS;

    fn parse(text: &str) -> Result<Self, String> {
        T::parse(text).map(Some)
    }
}

macro_rules! kinds {
    ($($type:ty: $words:literal, $parse:expr;)*) => {$(
        impl Kind for $type {
            const WORDS: &str = $words;

            fn parse(text: &str) -> Result<Self, String> {
                $parse(text)
            }
        }
    )*};
}

kinds! {
    bool: "0 or 1", flag;
    usize: "number", number;
    Duration: "time", time;
    String: "text", anything;
    Secret: "secret text", |text: &str| Ok(Secret(text.into()));
    PathBuf: "path", anything;
    BackendName: "host, cuda or hip", variant;
    Verbosity: "NONE, WARN, VERSION, INFO, ABORT or TRACE", variant;
    Allowed<Algorithm>: "list of algorithms", list;
    Allowed<Protocol>: "list of protocols", list;
    Selection: "list of names", Selection::from_str;
    Family: "AF_INET or AF_INET6", variant;
    Endpoint: "HOST:PORT", Endpoint::from_str;
    GdrLevel: "LOC, PIX, PXB, PHB or SYS", gdr_level;
    Transport: "Socket, IB or a plugin's name", anything;
}

fn flag(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "0" | "false" | "no" | "off" => Ok(false),
        _ => Err(format!("{text:?} is neither 0 nor 1")),
    }
}

fn number(text: &str) -> Result<usize, String> {
    let parsed = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| usize::from_str_radix(digits, 16));
    parsed.map_err(|_| format!("{text:?} is not a whole number from 0 up, without a unit"))
}

fn time(text: &str) -> Result<Duration, String> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) if text.eq_ignore_ascii_case("never") => Some(Duration::ZERO),
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    let time = time.ok_or_else(|| format!("{text:?} is not a time such as 90, 90s, 10min or never"))?;
    Ok(if time.is_zero() { Duration::MAX } else { time })
}

fn gdr_level(text: &str) -> Result<GdrLevel, String> {
    text.parse().map_err(|_| format!("{text:?} is none of {}, nor 0 to 5", GdrLevel::WORDS))
}

fn anything<T: FromStr<Err: Display>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|cause| format!("{text:?}: {cause}"))
}

fn variant<T: VariantArray + Copy + Display>(text: &str) -> Result<T, String> {
    find(text, T::VARIANTS).map_err(cause)
}

fn list<T: FromStr<Err = Error>>(text: &str) -> Result<T, String> {
    text.parse().map_err(cause)
}

fn cause(error: Error) -> String {
    match error {
        Error::InvalidArgument(cause) => cause,
        other => other.to_string(),
    }
}
