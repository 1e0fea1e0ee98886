//! The parsers of the keys whose values are small maps: `ready-when`, `registry-mirrors` and `proxy`.

use itertools::Itertools;
use serde_json::{Map, Value};
use url::Url;

use super::key::unknown_among;
use super::kubelet::{is_one_word, quoted};
use super::values::Result;
use crate::model::{Mirrors, Proxy, ReadyWhen};

const MOST_ENTRIES: usize = 100;

fn map(json: &str, keys: &[&str], example: &str) -> Result<Map<String, Value>> {
    let map: Map<_, _> =
        serde_json::from_str(json).map_err(|_| format!("expected a map, such as {example}"))?;
    match map.keys().find(|key| !keys.is_empty() && !keys.contains(&key.as_str())) {
        Some(key) => Err(unknown_among(key, keys)),
        None if map.len() > MOST_ENTRIES => Err(format!("more than the limit of {MOST_ENTRIES} entries")),
        None => Ok(map),
    }
}

/// A list, or one text with commas.
fn texts(value: Option<&Value>) -> Result<Vec<String>> {
    let items = value
        .filter(|value| !value.is_null())
        .map_or(&[][..], |value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    let items = items
        .iter()
        .map(Value::as_str)
        .collect::<Option<Vec<_>>>()
        .ok_or("expected text or a list of texts; try quotes")?;
    let texts = items.iter().flat_map(|text| text.split(',')).map(str::trim).filter(|text| !text.is_empty());
    let texts: Vec<_> = texts.unique().map(str::to_owned).collect();
    if texts.len() > MOST_ENTRIES {
        Err(format!("more than the limit of {MOST_ENTRIES} entries"))
    } else {
        Ok(texts)
    }
}

pub fn ready_when(json: &str) -> Result<ReadyWhen> {
    let map = map(json, &["files", "units"], "{files: [/dev/nvidia0], units: [iscsid.service]}")?;
    let (files, units) = (texts(map.get("files"))?, texts(map.get("units"))?);
    if let Some(file) = files.iter().find(|file| !file.starts_with('/') || file.contains(char::is_control)) {
        return Err(format!("{} is no path that starts with /", quoted(file)));
    }
    let fits = |c: char| c.is_ascii_alphanumeric() || ":_.-@\\".contains(c);
    if let Some(unit) = units.iter().find(|unit| !unit.chars().all(fits)) {
        return Err(format!("{} is no unit's name, such as iscsid.service", quoted(unit)));
    }
    Ok(ReadyWhen { files: files.into_iter().map(Into::into).collect(), units })
}

/// One that can stand unquoted in a unit's environment, and within quotes in TOML.
fn web_url(text: &str) -> Option<Url> {
    let is_plain = |url: &Url| {
        ["http", "https"].contains(&url.scheme()) && url.query().is_none() && url.fragment().is_none()
    };
    Url::parse(text).ok().filter(|url| is_plain(url) && is_one_word(text) && text.contains("://"))
}

pub fn mirrors(json: &str) -> Result<Mirrors> {
    let mut mirrors = Mirrors::new();
    for (registry, urls) in map(json, &[], "{docker.io: https://mirror.example.net}")? {
        let (host, port) = registry.split_once(':').unwrap_or((&registry, "443"));
        if !super::kubelet::is_domain(host) || port.parse::<u16>().is_err() {
            return Err(format!(
                "{} is no registry; name each as images do, such as docker.io",
                quoted(&registry)
            ));
        }
        let is_mirror = |url: Url| {
            url.username().is_empty()
                && url.password().is_none()
                && (url.path() == "/" || url.path().starts_with("/v2"))
        };
        let urls = texts(Some(&urls))?;
        if !urls.iter().all(|text| web_url(text).is_some_and(is_mirror)) {
            return Err(format!(
                "write each mirror of {registry} as https://mirror.example.net, with no login; a path must start with /v2"
            ));
        }
        // An empty list withdraws a weaker source's.
        let urls: Vec<_> = urls.iter().map(|url| url.trim_end_matches('/').to_owned()).unique().collect();
        mirrors.extend((!urls.is_empty()).then_some((registry, urls)));
    }
    Ok(mirrors)
}

/// No error quotes a URL, which may hold a password.
pub fn proxy(json: &str) -> Result<Option<Proxy>> {
    let map = match serde_json::from_str(json) {
        Ok(url @ Value::String(_)) => {
            ["http", "https"].map(|key| (key.to_owned(), url.clone())).into_iter().collect()
        }
        _ => map(json, &["http", "https", "no-proxy"], "{https: http://proxy.example.net:3128}")?,
    };
    let url = |key: &str| {
        match map.get(key).filter(|value| !value.is_null() && *value != "") {
        None => Ok(None),
        Some(value) => (value.as_str().filter(|text| web_url(text).is_some()).map(|text| Some(text.to_owned())))
            .ok_or("write a proxy as http://proxy.example.net:3128, with odd characters of a password in the form %24"),
    }
    };
    let (http, https, no_proxy) = (url("http")?, url("https")?, texts(map.get("no-proxy"))?);
    if !no_proxy.iter().all(|entry| is_one_word(entry)) {
        return Err(
            "write each entry of no-proxy as a host, .domain or subnet, with commas between".to_owned()
        );
    }
    Ok((http.is_some() || https.is_some()).then_some(Proxy { http, https, no_proxy }))
}
