//! YAML and JSON as people save them, within limits. No error quotes the input, which may hold secrets.

use serde::de::DeserializeOwned;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::{ErrorKind, Parser, ScanError};
use serde_saphyr::{Error, Options};

pub const MAX_BYTES: usize = 1 << 20;
pub const MAX_DEPTH: usize = 32;
/// Keys and values, an alias counting as all that it stands for.
pub const MAX_NODES: usize = 50_000;

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text = decode(bytes)?;
    serde_saphyr::from_str_with_options(&text, options()).map_err(|error| match explain(&error, &text) {
        (Some(line), cause) => format!("line {line}: {cause}"),
        (None, cause) => cause,
    })
}

pub(crate) fn options() -> Options {
    serde_saphyr::options! {
        with_snippet: false,
        // Otherwise more than 32 lines of comments before a list entry are an error.
        emit_comments: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_total_scalar_bytes: MAX_BYTES,
            max_recorded_anchor_events: 2 * MAX_NODES,
            // Thousands of roles may share one anchor. The limit on nodes bounds these too.
            enforce_alias_anchor_ratio: false,
            max_merge_keys: MAX_NODES,
            max_documents: MAX_NODES,
        },
    }
}

/// The line and the cause, in words of our own: the library's quote the input.
pub(crate) fn explain(error: &Error, text: &str) -> (Option<usize>, String) {
    let cause = match (error.original_error(), error.budget_breach()) {
        (_, Some(BudgetBreach::Depth { .. })) => too_deep(),
        (_, Some(BudgetBreach::RecordedAnchorEvents { .. })) => {
            "too many values stand under anchors within anchors; remove some".to_owned()
        }
        (_, Some(_)) => {
            format!("too many values: the limit is {MAX_NODES} or 1 MiB, counting what aliases repeat")
        }
        (Error::SerdeMissingField { field, .. }, _) => format!("the key {field} is missing"),
        (Error::DuplicateMappingKey { .. }, _) => "a key is given twice".to_owned(),
        (Error::MultipleDocuments { .. }, _) => "it holds more than one document".to_owned(),
        (Error::MergeValueNotMapOrSeqOfMaps { .. }, _) => "<< takes a map".to_owned(),
        (Error::RecursiveReferencesRequireWeakTypes { .. }, _) => {
            "an alias refers to the value that holds it".to_owned()
        }
        (Error::UnsupportedTag { .. }, _) => {
            "YAML tags are not understood; quote a value that starts with !".to_owned()
        }
        _ => match Parser::new_from_str(text).find_map(Result::err) {
            Some(syntax) => {
                let line = syntax.marker().line();
                return (Some(line), syntax_cause(&syntax) + syntax_hint(text, line));
            }
            None => "a value is missing or not of the expected kind".to_owned(),
        },
    };
    (error.location().map(|at| at.line() as usize), cause)
}

fn too_deep() -> String {
    format!("too many levels: nested deeper than {MAX_DEPTH}")
}

pub fn syntax_cause(error: &ScanError) -> String {
    let cause = match error.kind() {
        ErrorKind::UnexpectedCharacter { .. } => "unexpected character".to_owned(),
        ErrorKind::RecursionLimitExceeded => return too_deep(),
        _ => error.info(),
    };
    format!("not valid YAML or JSON at column {}: {cause}", error.marker().col() + 1)
}

fn syntax_hint(text: &str, line: usize) -> &'static str {
    // A parser often stumbles one line after the cause.
    let near: Vec<_> = text.lines().take(line).skip(line.saturating_sub(2)).collect();
    let starts = |start: &str| near.iter().any(|line| line.trim_start_matches(' ').starts_with(start));
    let holds = |any: &[char]| near.iter().any(|line| line.contains(any));
    if starts("```") {
        "; remove the lines of backticks"
    } else if starts("//") || starts("/*") {
        "; a comment starts with #"
    } else if starts("\t") {
        "; indent with spaces"
    } else if holds(&['\u{a0}']) {
        "; this line or the one before holds a no-break space, so type it again"
    } else if near.last().is_some_and(|line| line.contains(['{', '[', '*'])) {
        "; put quotes around a value that holds {, [ or *"
    } else {
        "; check the indentation, colons and quotes up to here"
    }
}

/// The text of a file in UTF-8 or UTF-16, with plain line ends. Bytes of another encoding become
/// U+FFFD, so that they do no harm in a comment.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() > MAX_BYTES {
        return Err("larger than the limit of 1 MiB".to_owned());
    }
    // YAML 1.2, section 5.2, also allows UTF-16 without a byte order mark, which the library cannot tell.
    let whole_units = bytes.as_chunks::<2>().0.as_flattened();
    let (text, ..) = match bytes {
        [0x1f, 0x8b, ..] => return Err("it is compressed with gzip; unpack it".to_owned()),
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => encoding_rs::UTF_16LE.decode(whole_units),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => encoding_rs::UTF_16BE.decode(whole_units),
        _ => encoding_rs::UTF_8.decode(bytes),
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
    let is_refused =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    json.chars().map(|c| if is_refused(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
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
