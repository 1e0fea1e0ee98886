//! YAML and JSON as people save them, within limits. No error quotes the input, which may hold secrets.

use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::{ErrorKind, Parser, ScanError};

pub const MAX_BYTES: usize = 1 << 20;
pub const MAX_DEPTH: usize = 32;
/// Keys and values, an alias counting as all that it stands for.
pub const MAX_NODES: usize = 50_000;

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text = decode(bytes)?;
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_BYTES,
        },
    };
    serde_saphyr::from_str_with_options(&text, options).map_err(|error| explain(&error, &text))
}

fn explain(error: &serde_saphyr::Error, text: &str) -> String {
    use serde_saphyr::Error as E;
    let cause = match error.original_error() {
        _ if error.budget_breach().is_some() => "it has too many values, levels or aliases".to_owned(),
        E::SerdeMissingField { field, .. } => format!("the key {field} is missing"),
        E::DuplicateMappingKey { .. } => "a key is given twice".to_owned(),
        E::MultipleDocuments { .. } => "it holds more than one document".to_owned(),
        _ => match Parser::new_from_str(text).find_map(Result::err) {
            Some(syntax) => return format!("line {}: {}", syntax.marker().line(), syntax_cause(&syntax)),
            None => "a value is missing or not of the expected kind".to_owned(),
        },
    };
    error.location().map_or_else(|| cause.clone(), |at| format!("line {}: {cause}", at.line()))
}

pub fn syntax_cause(error: &ScanError) -> String {
    let cause = match error.kind() {
        ErrorKind::UnexpectedCharacter { .. } => "unexpected character".to_owned(),
        ErrorKind::RecursionLimitExceeded => return format!("nested deeper than {MAX_DEPTH} levels"),
        _ => error.info(),
    };
    format!("not valid YAML or JSON at column {}: {cause}", error.marker().col() + 1)
}

/// The text of a file in UTF-8 or UTF-16, with plain line ends. Bytes of another encoding become
/// U+FFFD, so that they do no harm in a comment.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_BYTES {
        return Err("larger than the limit of 1 MiB".to_owned());
    }
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    let text = match bytes {
        [0x1f, 0x8b, ..] => return Err("it is compressed with gzip; unpack it".to_owned()),
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8_lossy(bytes).into_owned(),
    };
    // Files joined with `cat` keep their byte order marks, and `copy` appends a Ctrl-Z.
    let text = text.trim_end_matches('\x1a').replace('\u{feff}', "");
    if text.contains('\0') {
        return Err("it is not text in UTF-8 or UTF-16; save it as UTF-8".to_owned());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// JSON that a YAML reader takes alike. JSON may hold as they are some characters that YAML refuses or drops.
pub fn escape(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                escaped += &format!("\\u{:04x}", u32::from(c));
            }
            _ => escaped.push(c),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::Value;

    use super::*;

    #[derive(Debug, serde::Deserialize)]
    struct Example {
        name: String,
        port: u16,
    }

    #[test]
    fn errors_give_a_line_and_never_the_text() {
        let example: Example = parse(b"name: 1.10\r\nport: 7\r\n").unwrap();
        assert_eq!((example.name.as_str(), example.port), ("1.10", 7));
        for (text, expected) in [
            ("name: a\nport: hunter2", "line 2: a value"),
            ("name: hunter2", "the key port is missing"),
            ("name: a\nhunter2: 1\nhunter2: 2", "given twice"),
            ("port: 1\nname: \"hunter2", "line 2: not valid YAML"),
            ("name: *hunter2", "line 1: not valid YAML"),
        ] {
            let error = parse::<Example>(text.as_bytes()).unwrap_err();
            assert!(error.contains(expected) && !error.contains("hunter2"), "{text}: {error}");
        }
    }

    #[test]
    fn depth_and_aliases_are_bounded() {
        let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
        let bomb = "a0: &a0 x\n".to_owned() + &(1..12).map(level).collect::<String>();
        for text in [bomb, "[".repeat(40) + &"]".repeat(40)] {
            let error = parse::<Value>(text.as_bytes()).unwrap_err();
            assert!(error.contains("too many"), "{error}");
        }
    }

    #[test]
    fn every_character_passes_through_escaped_json() {
        let text = Value::from(('\0'..='\u{10001}').collect::<String>());
        assert!(parse::<Value>(escape(&text.to_string()).as_bytes()).unwrap() == text);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn every_encoding_gives_the_same_text(text in "[a-z#][ -~\né€😀]{1,40}") {
            let crlf = text.replace('\n', "\r\n");
            for saved in [crlf.clone(), format!("\u{feff}{crlf}")] {
                let utf16 = |order: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(order).collect();
                for bytes in [saved.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
                    prop_assert_eq!(decode(&bytes), Ok(text.clone()));
                }
            }
        }
    }
}
