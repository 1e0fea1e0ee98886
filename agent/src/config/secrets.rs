//! Finds and hides the secrets within values that are passed on: to k3s, the kubelet or the runtime.

use serde_json::Value;
use url::Url;

use super::key::holds_secret;

pub const HIDDEN: &str = "[hidden]";

fn is_secret(name: &str) -> bool {
    holds_secret(name) || ["staticPodURLHeader", "manifest-url-header"].contains(&name)
}

/// The secret part of a text under this name: all of it, an argument's value, or a URL's user and password.
fn secret_in<'a>(name: &str, text: &'a str) -> Option<&'a str> {
    let of_argument = || {
        text.split_once('=')
            .filter(|(name, _)| is_secret(name.trim_start_matches('-')))
            .map(|(_, value)| value)
    };
    let of_url =
        || Url::parse(text).ok().and(text.split_once("://")?.1.rsplit_once('@')).map(|(login, _)| login);
    is_secret(name).then_some(text).or_else(of_url).or_else(of_argument).filter(|secret| !secret.is_empty())
}

/// Hides them in the value of this key, and gives them.
pub fn take(name: &str, value: &mut Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(|item| take(name, item)).collect(),
        Value::Object(map) => map
            .iter_mut()
            .flat_map(|(key, item)| take(if is_secret(name) { name } else { key }, item))
            .collect(),
        Value::String(text) => {
            let secret = secret_in(name, text).map(str::to_owned);
            secret.inspect(|secret| *text = text.replace(secret, HIDDEN)).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

pub fn hide(name: &str, value: &mut Value) {
    take(name, value);
}
