//! The readers of the files that `*-file` keys name.

use std::path::Path;

use super::values::{self, Draft};
use crate::model::{K3sToken, Token, Trust};

type Outcome = Result<(), String>;

const ABSENT: &str = "the file is absent or empty";
const QUOTES: [char; 2] = ['"', '\''];

pub fn ca(draft: &mut Draft, _: &Path, text: Option<&str>) -> Outcome {
    draft.settings.trust = Trust::Ca(values::certificates(text.ok_or(ABSENT)?)?);
    Ok(())
}

pub fn config_ca(draft: &mut Draft, _: &Path, text: Option<&str>) -> Outcome {
    draft.remote.ca = Some(values::certificates(text.ok_or(ABSENT)?)?);
    Ok(())
}

pub fn token(draft: &mut Draft, path: &Path, text: Option<&str>) -> Outcome {
    draft.settings.token = Token::Awaited(path.to_owned());
    text.map(secret_in).map_or(Ok(()), |token| {
        // A bootstrap token holds no quote, so any that is beside it is a stray one.
        let bare = token.trim_matches(QUOTES);
        let is_bootstrap = K3sToken::parse(bare).is_ok_and(|token| token.is_bootstrap);
        values::token(draft, if is_bootstrap { bare } else { token })
    })
}

/// As it stands: the service reads its own file of keys so too.
pub fn config_key(draft: &mut Draft, path: &Path, text: Option<&str>) -> Outcome {
    draft.remote.awaited_key = text.is_none().then(|| path.to_owned());
    text.map_or(Ok(()), |key| values::config_key(draft, key))
}

pub fn node_password_seed(draft: &mut Draft, _: &Path, text: Option<&str>) -> Outcome {
    draft.awaited_files.extend(text.is_none().then_some("node-password-seed-file"));
    text.map_or(Ok(()), |text| values::password_seed(draft, secret_in(text)))
}

pub fn certificate_key(draft: &mut Draft, _: &Path, text: Option<&str>) -> Outcome {
    draft.awaited_files.extend(text.is_none().then_some("certificate-key-file"));
    text.map_or(Ok(()), |text| values::certificate_key(draft, secret_in(text).trim_matches(QUOTES)))
}

/// Without comment lines, and without the one pair of quotes that people and `terraform output` put around it.
fn secret_in(text: &str) -> &str {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (Some(line), None) = (lines.next(), lines.next()) else { return text };
    QUOTES.iter().find_map(|quote| line.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(line)
}
