//! Turns a file's bytes into text.

use encoding_rs::{Encoding, UTF_8};

/// A file as text.
#[derive(Debug, PartialEq, Eq)]
pub struct Decoded {
    pub text: String,
    /// Whether every byte of the file was valid in its encoding.
    pub is_valid: bool,
}

/// Returns a file as text with plain line ends.
///
/// The file is UTF-8, unless a byte order mark says that it is UTF-16.
pub fn decode(bytes: &[u8]) -> Decoded {
    let complete = without_half_code_unit(bytes);
    let (text, _, had_errors) = UTF_8.decode(complete);
    let is_valid = !had_errors && complete.len() == bytes.len();

    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
    // Joining files that each begin with a byte order mark leaves marks at the start of lines.
    Decoded { text: text.replace("\n\u{feff}", "\n"), is_valid }
}

/// Drops an odd last byte of UTF-16. As a replacement character, it would add a syntax error to the last document.
fn without_half_code_unit(bytes: &[u8]) -> &[u8] {
    match Encoding::for_bom(bytes) {
        Some((encoding, _)) if encoding != UTF_8 => &bytes[..bytes.len() - bytes.len() % 2],
        _ => bytes,
    }
}

#[cfg(test)]
mod tests {
    use super::{Decoded, decode};

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        for bytes in [&b"a\r\n"[..], b"\xef\xbb\xbfa\r", b"\xff\xfea\0\n\0", b"\xfe\xff\0a\0\n"] {
            assert_eq!(decode(bytes), Decoded { text: "a\n".to_owned(), is_valid: true }, "{bytes:?}");
        }
    }

    #[test]
    fn invalid_bytes_are_reported_and_the_rest_is_kept() {
        assert_eq!(decode(b"a\xffb"), Decoded { text: "a\u{fffd}b".to_owned(), is_valid: false });
        assert_eq!(decode(b"\xff\xfe\0\xd8b\0"), Decoded { text: "\u{fffd}b".to_owned(), is_valid: false });
        assert_eq!(decode(b"\xff\xfea\0\n"), Decoded { text: "a".to_owned(), is_valid: false });
    }
}
