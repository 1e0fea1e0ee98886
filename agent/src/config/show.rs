//! The settings in force, each with its source, and with secrets hidden.

use serde_json::{Value as Json, json};

use super::key::Key;
use super::loader::Loaded;
use super::secrets::{self, HIDDEN};
use super::tree::{Node, Value};
use super::{discovery_file, fetch, k3s};
use crate::model::{Settings, Token, plain_text, yaml};

impl Loaded {
    /// YAML, with each value's source in a comment.
    pub fn to_text(&self) -> String {
        let mut lines = Vec::new();
        for (key, node) in self.shown() {
            outline(&format!("{}:", key.name), &node, "", &mut lines);
        }
        if let Some(role) = self.matched_role() {
            lines.push((format!("role: {}", scalar(role)), "by its match".to_owned()));
        }
        let width = lines.iter().map(|(text, _)| text.len()).filter(|length| *length < 60).max().unwrap_or(0);
        let line = |(text, source): &(String, String)| match source.as_str() {
            "" => format!("{text}\n"),
            source => format!("{text:width$}  # {source}\n"),
        };
        plain_text(&lines.iter().map(line).collect::<String>())
    }

    /// `settings` is a config document, and `sources` has the same shape with a source for each value.
    pub fn to_json(&self) -> Json {
        let (mut settings, mut sources) = (json!({}), json!({}));
        for (key, node) in self.shown() {
            (settings[key.name], sources[key.name]) = (node.to_json(), origins(&node));
        }
        if let Some(role) = self.matched_role() {
            (settings["role"], sources["role"]) = (role.into(), "match".into());
        }
        let problem = self.settings.incomplete.as_ref();
        let problem = problem.map(|it| json!({"reason": it.reason, "message": it.message, "next": it.next}));
        json!({"version": 1, "settings": settings, "sources": sources, "incomplete": problem})
    }

    /// Every secret among them, for a bundle to be cleared of.
    pub(crate) fn secrets(&self) -> Vec<String> {
        let passed_on = self.entries.iter().flat_map(|(name, node)| secrets::take(name, &mut node.to_json()));
        let Settings { token, node_password_seed, certificate_key, .. } = &self.settings;
        let token = if let Token::Given(token) = token { Some(token) } else { None };
        let read = token.into_iter().chain(node_password_seed).chain(certificate_key).chain(&self.config_key);
        passed_on.chain(read.map(|secret| secret.expose().to_owned())).collect()
    }

    fn matched_role(&self) -> Option<&str> {
        self.settings.role.as_deref().filter(|_| !self.entries.contains_key("role"))
    }

    /// The chosen role's entries are among the others, so `roles` is left out.
    fn shown(&self) -> impl Iterator<Item = (&'static Key, Node)> {
        Key::all().filter(|key| !["version", "roles"].contains(&key.name)).filter_map(|key| {
            let mut node = self.entries.get(key.name)?.clone();
            match node.text() {
                Some(_) if key.is_secret => node.value = Value::Text(HIDDEN.to_owned()),
                _ if key.name == "proxy" => drop(hide_logins_in(&mut node)),
                Some(url) if key.is_url() || discovery_file::url(url).is_some_and(|_| key.names_a_file()) => {
                    node.value = Value::Text(fetch::shown(url))
                }
                _ => {}
            }
            let passed_on = k3s::maps_in(key, &mut node).into_iter().flatten();
            for (_, secret) in passed_on.filter(|(name, _)| k3s::is_secret(name)) {
                secret.value = Value::Text(HIDDEN.to_owned());
            }
            Some((key, node))
        })
    }
}

/// Whether there was one.
pub fn hide_logins_in(node: &mut Node) -> bool {
    if let Some(map) = node.map_mut() {
        return map.values_mut().fold(false, |any, url| hide_logins_in(url) | any);
    }
    let mut text = Json::from(node.text());
    let had_login = !secrets::take("", &mut text).is_empty();
    if had_login {
        node.value = Value::Text(text.as_str().unwrap_or_default().to_owned());
    }
    had_login
}

/// Adds lines of text and source. `head` is `key:` or `-`.
pub fn outline(head: &str, node: &Node, indent: &str, lines: &mut Vec<(String, String)>) {
    let deeper = format!("{indent}  ");
    let source = node.origin.to_string();
    match &node.value {
        Value::List(items) if !items.is_empty() => {
            lines.push((format!("{indent}{head}"), String::new()));
            items.iter().for_each(|item| outline("-", item, &deeper, lines));
        }
        Value::Map(map) if !map.is_empty() => {
            lines.push((format!("{indent}{head}"), String::new()));
            map.iter().for_each(|(name, item)| outline(&format!("{}:", scalar(name)), item, &deeper, lines));
        }
        Value::Text(pem) if is_pem(pem) => {
            lines.push((format!("{indent}{head} |"), source));
            lines.extend(pem.lines().map(|line| (format!("{deeper}{}", line.trim()), String::new())));
        }
        Value::Text(text) => lines.push((format!("{indent}{head} {}", scalar(text)), source)),
        _ => lines.push((format!("{indent}{head} {}", node.to_json()), source)),
    }
}

fn is_pem(text: &str) -> bool {
    text.starts_with("-----BEGIN")
        && text.contains('\n')
        && text.chars().all(|c| matches!(c, ' '..='~' | '\n'))
}

/// Text as any YAML reader gives it back: bare where that is safe, else quoted.
fn scalar(text: &str) -> String {
    let is_bare = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=".contains(c))
        && !text.ends_with(':')
        && !["true", "false", "yes", "no", "on", "off", "y", "n", "null"].contains(&&*text.to_lowercase());
    if is_bare { text.to_owned() } else { yaml::escape(&Json::from(text).to_string()) }
}

fn origins(node: &Node) -> Json {
    match &node.value {
        Value::List(items) if !items.is_empty() => items.iter().map(origins).collect(),
        Value::Map(map) if !map.is_empty() => {
            map.iter().map(|(name, item)| (name.clone(), origins(item))).collect()
        }
        _ => node.origin.to_string().into(),
    }
}
