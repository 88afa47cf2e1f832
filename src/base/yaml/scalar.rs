//! What an unquoted scalar means to kubectl and Helm, which read YAML 1.1.

use serde_json::Value;

/// Returns the boolean or number that a scalar stands for, or `None` if it is text.
pub fn typed(text: &str) -> Option<Value> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some(false.into()),
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => number(&text.replace('_', "")),
        _ => None,
    }
}

/// Each prefix of an integer, with its radix. The first that matches counts, so `0755` is octal.
const RADIX_PREFIXES: [(&str, u32); 7] = [("0x", 16), ("0X", 16), ("0o", 8), ("0O", 8), ("0b", 2), ("0B", 2), ("0", 8)];

fn number(text: &str) -> Option<Value> {
    if let Some(integer) = integer(text) {
        return Some(integer.into());
    }
    let real = text.parse::<f64>().ok().filter(|real| real.is_finite())?;
    // JSON does not tell `1.0` from `1`, and an integer field accepts only the latter.
    if real.fract() == 0.0 && real.abs() < 1e15 {
        return Some((real as i64).into());
    }
    Some(real.into())
}

fn integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (digits, radix) = split_radix(unsigned);
    // `from_str_radix` would accept a sign here, as in `0x-1`.
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let magnitude = i64::from_str_radix(digits, radix).ok()?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn split_radix(unsigned: &str) -> (&str, u32) {
    for (prefix, radix) in RADIX_PREFIXES {
        if let Some(digits) = unsigned.strip_prefix(prefix) {
            return (digits, radix);
        }
    }
    (unsigned, 10)
}

#[cfg(test)]
mod tests {
    #[test]
    fn scalars_are_typed_as_kubectl_types_them() {
        let read = |text| match super::typed(text) {
            Some(value) => value.to_string(),
            None => "text".to_owned(),
        };
        let cases = "0755=493 0400=256 0o17=15 0x1F=31 0=0 -3=-3 1_000=1000 089=89 1.0=1 .5=0.5 1e3=1000 no=false \
                     On=true y=true 1.2.3=text 100m=text 12:30=text 2030-01-01=text .inf=text -=text 0x-1=text";
        for (text, expected) in cases.split(' ').filter_map(|case| case.split_once('=')) {
            assert_eq!(read(text), expected, "{text}");
        }
    }
}
