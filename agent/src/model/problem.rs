//! Why something did not work, in the form that every report shares.

use std::time::Duration;

use super::{Reason, is_bootstrap_token};

const TOKEN_LENGTH: usize = 23;

pub(crate) type Result<T = (), E = Problem> = std::result::Result<T, E>;

/// A reason for programs, and for people what was seen and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{reason}: {}", self.explanation())]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
    pub next: String,
    /// How long a server asked to be left alone.
    pub retry_after: Option<Duration>,
}

impl Problem {
    pub fn new(reason: Reason, message: impl AsRef<str>, next: impl AsRef<str>) -> Self {
        let (message, next) = (plain_text(message.as_ref()), plain_text(next.as_ref()));
        Self { reason, message, next, retry_after: None }
    }

    pub(crate) fn with_next(self, next: &str) -> Self {
        Self { next: next.to_owned(), ..self }
    }

    /// The message and the next step, as one text.
    pub fn explanation(&self) -> String {
        let joint = match &self.message {
            _ if self.next.is_empty() => return self.message.clone(),
            message if message.contains('\n') => "\n",
            message if message.ends_with(['.', '?']) => " ",
            _ => ". ",
        };
        format!("{}{joint}Next: {}", self.message, self.next)
    }
}

/// Makes outside text fit for a log or terminal: no control characters but line ends, and nothing
/// shaped like a token. Messages never quote a secret on purpose; this catches one that was
/// typed in the wrong place or echoed by a server.
pub fn plain_text(text: &str) -> String {
    let mut plain = String::with_capacity(text.len());
    // Tokens are looked for within hidden text too: a look-alike may end in the start of a real one.
    let (mut bootstrap_end, mut k10_end) = (0, 0);
    for (at, first) in text.char_indices() {
        let (rest, was_hidden) = (&text[at..], at < bootstrap_end.max(k10_end));
        if let Some((token, after)) = rest.split_at_checked(TOKEN_LENGTH)
            && is_bootstrap_token(token)
            && !after.starts_with(|c: char| c.is_ascii_alphanumeric())
        {
            bootstrap_end = at + TOKEN_LENGTH;
        }
        if at >= k10_end {
            k10_end = at + k10_token_length(rest).unwrap_or(0);
        }
        if at >= bootstrap_end.max(k10_end) {
            plain.push(if first.is_control() && first != '\n' { ' ' } else { first });
        } else if !was_hidden {
            plain.push_str("[hidden]");
        }
    }
    plain
}

/// The length of the `K10<hash>::<credentials>` that the text starts with, even if its hash is cut short
/// or it was taken for a name, and so lower-cased.
fn k10_token_length(text: &str) -> Option<usize> {
    let hash = text.strip_prefix(['K', 'k'])?.strip_prefix("10")?;
    let after_hash = hash.trim_start_matches(|c: char| c.is_ascii_hexdigit());
    let credentials = after_hash.strip_prefix("::")?.split(char::is_whitespace).next()?;
    let credentials = credentials.trim_end_matches(['\'', '"', '`']);
    (!credentials.is_empty()).then_some(text.len() - after_hash.len() + "::".len() + credentials.len())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn escapes_cannot_reach_a_terminal() {
        assert_eq!(plain_text("a\x1b[2Jb\r\nü"), "a [2Jb \nü");
    }

    #[test]
    fn a_k10_token_is_hidden_and_a_lone_hash_is_not() {
        assert_eq!(plain_text("got 'K10ab::server:pä:ss' for K10ab:: x"), "got '[hidden]' for K10ab:: x");
    }

    #[test]
    fn a_look_alike_does_not_uncover_the_token_that_it_runs_into() {
        assert_eq!(plain_text("a 525400.0123456789abcdef.hunter2012345678 b"), "a [hidden] b");
        assert_eq!(plain_text("525400.0123456789abck10::node:hunter2"), "[hidden]");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_token_never_survives(before in ".{0,30}", after in "([ \"',é].{0,9})?", secret in "[a-z0-9]{16}") {
            let problem = Problem::new(Reason::InvalidConfig, format!("{before}abc123.{secret}{after}"), "");
            prop_assert!(!problem.to_string().contains(&secret));
        }
    }
}
