//! An element's attributes, with errors that say which is wrong.

use std::borrow::Cow;
use std::error::Error;
use std::str::FromStr;

use quick_xml::XmlVersion;
use quick_xml::events::BytesStart;

const MOST_ATTRIBUTES: usize = 64;
const LONGEST_VALUE: usize = 4096;

/// The parser's own message names only the kind of error.
pub fn explain(error: quick_xml::Error) -> String {
    format!("{error}: {:.200}", error.source().map(ToString::to_string).unwrap_or_default())
}

pub struct Element<'a> {
    pub name: &'a str,
    attributes: Vec<(&'a str, Cow<'a, str>)>,
}

impl<'a> Element<'a> {
    pub fn new(start: &'a BytesStart<'_>) -> Result<Self, String> {
        let mut attributes = Vec::new();
        for attribute in start.attributes() {
            let attribute = attribute.map_err(|error| error.to_string())?;
            if attributes.len() == MOST_ATTRIBUTES || attribute.value.len() > LONGEST_VALUE {
                return Err(format!("an element has at most {MOST_ATTRIBUTES} attributes of {LONGEST_VALUE} bytes"));
            }
            let value = attribute.normalized_value(XmlVersion::Implicit1_0).map_err(explain)?;
            attributes.push((attribute.key.0, value));
        }
        Ok(Self { name: start.name().0, attributes })
    }

    /// An empty value is none, as NCCL writes what it could not find out.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.attributes.iter().find(|(name, _)| *name == key).map(|(_, value)| value.trim()).filter(|it| !it.is_empty())
    }

    /// Empty if there is none. Names are printed, so they hold no control characters.
    pub fn name_in(&self, key: &str) -> Result<String, String> {
        let printable = |text: &str| (!text.contains(char::is_control)).then(|| text.to_owned());
        Ok(self.parsed(key, "printable text", printable)?.unwrap_or_default())
    }

    pub fn parsed<T>(&self, key: &str, kind: &str, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>, String> {
        let refusal = |text: &str| {
            format!("{key} of <{}> must be {kind}, not {:?}", self.name, text.chars().take(40).collect::<String>())
        };
        self.text(key).map(|text| parse(text).ok_or_else(|| refusal(text))).transpose()
    }

    pub fn required<T: FromStr>(&self, key: &str, kind: &str) -> Result<T, String> {
        self.parsed(key, kind, |text| text.parse().ok())?.ok_or_else(|| format!("<{}> has no {key}", self.name))
    }

    /// Decimal, or hexadecimal after `0x`. Zero if there is none.
    pub fn number<T: TryFrom<i64> + Default>(&self, key: &str) -> Result<T, String> {
        let parse = |text: &str| match text.to_ascii_lowercase().strip_prefix("0x") {
            Some(digits) => i64::from_str_radix(digits, 16).ok()?.try_into().ok(),
            None => text.parse::<i64>().ok()?.try_into().ok(),
        };
        Ok(self.parsed(key, "a whole number in its range", parse)?.unwrap_or_default())
    }
}
