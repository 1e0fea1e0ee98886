//! The setting `state-disk`.

use std::str::FromStr;

const BY_ID: &str = "/dev/disk/by-id/";

/// Which disk may be formatted, if none is Muster's yet.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
pub enum StateDisk {
    #[display("blank")]
    Blank,
    /// A path under `/dev/disk/by-id`, in which `*` stands for any text.
    Named(String),
}

impl FromStr for StateDisk {
    type Err = String;

    /// It is one word on a kernel command line.
    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "*+-.:=@_".contains(c));
        match text.strip_prefix(BY_ID) {
            None if text.eq_ignore_ascii_case("blank") => Ok(Self::Blank),
            Some(name) if (1..=255).contains(&name.len()) && is_plain(name) => {
                Ok(Self::Named(text.to_owned()))
            }
            _ => Err(format!(
                "write blank, or a path under {BY_ID} with * for any odd character; a name such as /dev/sda can mean another disk at each boot"
            )),
        }
    }
}
