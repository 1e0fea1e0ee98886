//! The kernel command line, split as the kernel splits it.

pub const PATH: &str = "/proc/cmdline";

/// Names and values. Blanks separate words outside double quotes, and nothing is an escape.
pub fn split(line: &str) -> Vec<(String, Option<String>)> {
    let mut in_quotes = false;
    let words = line.split(|c: char| {
        in_quotes ^= c == '"';
        c.is_ascii_whitespace() && !in_quotes
    });
    let argument = |word: &str| match unquote(word).split_once('=') {
        Some((name, value)) => (name.to_owned(), Some(unquote(value).to_owned())),
        None => (unquote(word).to_owned(), None),
    };
    words.filter(|word| !word.is_empty()).map(argument).collect()
}

fn unquote(text: &str) -> &str {
    text.strip_prefix('"').map_or(text, |rest| rest.strip_suffix('"').unwrap_or(rest))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn quotes_work_as_in_the_kernel() {
        let found = split(r#" a="b c" "d=e f"	g='h i' j=k"l m"n o=\ p= q="open r"#);
        let found: Vec<_> = found.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect();
        let expected = [
            ("a", Some("b c")),
            ("d", Some("e f")),
            ("g", Some("'h")),
            ("i'", None),
            ("j", Some("k\"l m\"n")),
            ("o", Some("\\")),
            ("p", Some("")),
            ("q", Some("open r")),
        ];
        assert_eq!(found, expected);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn any_value_without_a_quote_comes_back(
            arguments in prop::collection::vec(("[a-z._-]{1,8}", "[^\"]{0,12}", any::<bool>()), 0..6)
        ) {
            let write = |(name, value, whole): &(String, String, bool)| match whole {
                true => format!("\"{name}={value}\" "),
                false => format!("{name}=\"{value}\"\t"),
            };
            let line: String = arguments.iter().map(write).collect();
            let expected: Vec<_> = arguments.into_iter().map(|(name, value, _)| (name, Some(value))).collect();
            prop_assert_eq!(split(&line), expected);
        }
    }
}
