//! Values, and how two of different types compare.

use std::cmp::Ordering;

/// What an expression yields, unless it is null. A property is always text.
#[derive(Clone, Copy)]
pub(super) enum Value<'a> {
    Bool(bool),
    /// Apart from `Long`, because text beside it has to fit 32 bits.
    Int(i32),
    Long(i64),
    Double(f64),
    Text(&'a str),
}

/// Text that cannot be read as the type beside it. The message does not match, whatever the rest of
/// the expression says.
pub(super) struct Mismatch;

impl Value<'_> {
    /// Only numbers have a negative, so that of a property is null.
    pub(super) fn negative(self) -> Option<Self> {
        match self {
            Self::Int(number) => Some(Self::Int(-number)),
            Self::Long(number) => Some(Self::Long(-number)),
            Self::Double(number) => Some(Self::Double(-number)),
            Self::Bool(_) | Self::Text(_) => None,
        }
    }

    pub(super) fn equals(self, other: Self) -> Result<bool, Mismatch> {
        match (self, other) {
            (Self::Text(left), Self::Text(right)) => Ok(left == right),
            (Self::Bool(left), Self::Bool(right)) => Ok(left == right),
            (Self::Text(left), Self::Bool(right)) => Ok(left.eq_ignore_ascii_case("true") == right),
            (Self::Bool(_), Self::Text(_)) => Err(Mismatch),
            (Self::Bool(_), _) | (_, Self::Bool(_)) => Ok(false),
            _ => self.compare(other).map(Ordering::is_eq),
        }
    }

    /// Compares as numbers. Text takes the type of the other side, and two texts are doubles.
    pub(super) fn compare(self, other: Self) -> Result<Ordering, Mismatch> {
        match (self, other) {
            (Self::Text(_), Self::Text(_)) | (Self::Double(_), _) | (_, Self::Double(_)) => {
                Ok(self.double()?.total_cmp(&other.double()?))
            }
            _ => Ok(self.whole_beside(other)?.cmp(&other.whole_beside(self)?)),
        }
    }

    fn whole_beside(self, other: Self) -> Result<i64, Mismatch> {
        match (self, other) {
            (Self::Int(number), _) => Ok(number.into()),
            (Self::Long(number), _) => Ok(number),
            (Self::Text(text), Self::Int(_)) => {
                text.parse::<i32>().map(i64::from).or(Err(Mismatch))
            }
            (Self::Text(text), _) => text.parse().or(Err(Mismatch)),
            (Self::Bool(_) | Self::Double(_), _) => Err(Mismatch),
        }
    }

    fn double(self) -> Result<f64, Mismatch> {
        match self {
            Self::Int(number) => Ok(number.into()),
            Self::Long(number) => Ok(number as f64),
            Self::Double(number) => Ok(number),
            Self::Text(text) => java_double(text).ok_or(Mismatch),
            Self::Bool(_) => Err(Mismatch),
        }
    }
}

/// The decimal forms of Java's `Double.valueOf`, which allows spaces and a type suffix, and has one
/// spelling each for infinity and NaN.
fn java_double(text: &str) -> Option<f64> {
    let text = text.trim_matches(|c| c <= ' ');
    match text.strip_prefix(['+', '-']).unwrap_or(text) {
        // Java has one NaN, above all numbers. That is where `total_cmp` puts the positive one.
        "NaN" => Some(f64::NAN.abs()),
        "Infinity" => text.parse().ok(),
        digits if digits.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
            text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text).parse().ok()
        }
        _ => None,
    }
}
