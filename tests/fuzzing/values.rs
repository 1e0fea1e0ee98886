//! Single values: each that parses must print as something that parses alike.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use muster_agent::model::{CaBundle, Endpoint, Introduction, K3sToken, Pin, plain_text, yaml};
use muster_agent::serve::one_line;

use crate::sandbox::*;

pub fn all(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    round_trip::<Endpoint>(&text);
    round_trip::<Pin>(&text);
    k3s_token(&text);
    messages(&text);
    if let Ok(ca) = CaBundle::from_pem(input) {
        assert_eq!(CaBundle::from_pem(ca.to_pem().as_bytes()), Ok(ca));
    }
    let stated = Introduction::decode(input);
    assert_eq!(Introduction::decode(stated.encode().as_bytes()), stated);
    if let Ok(decoded) = yaml::decode(input) {
        assert!(!decoded.contains(['\0', '\r', '\u{feff}']));
    }
    true
}

fn round_trip<T: FromStr<Err = String> + Display + Debug + PartialEq>(text: &str) {
    match text.parse::<T>() {
        Ok(value) => assert_eq!(value.to_string().parse(), Ok(value)),
        Err(error) => assert_no_secret(&error),
    }
}

fn k3s_token(text: &str) {
    match K3sToken::parse(text) {
        Ok(token) => {
            assert_no_secret(&format!("{token:?}"));
            let Some(hash) = token.hash.as_ref().filter(|_| text.len() < 4000) else { return };
            let again = K3sToken::parse(token.pinned_to(hash, "node").expose()).unwrap();
            assert_eq!((again.secret.expose(), &again.hash), (token.secret.expose(), &token.hash));
        }
        Err(error) => assert_no_secret(&error),
    }
}

fn messages(text: &str) {
    assert_no_escape(&plain_text(text));
    let line = one_line(text, 40);
    assert!(line.len() <= 43 && !line.contains('\n'));
    let around = text.replace(CANARY, "-");
    for token in [format!("abcdef.{CANARY}012345678"), format!("K10ab::server:{CANARY}")] {
        assert_no_secret(&plain_text(&format!("{around}{token} {around}")));
    }
}
