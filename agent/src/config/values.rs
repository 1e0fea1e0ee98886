//! The parsers that the keys use: text in, a checked value out.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use url::Url;

use super::fetch::Remote;
use super::key::{IsNeeded, Key};
use super::layer::scalar;
use super::tree::{self, Map, Node};
use super::{kubelet, placeholders};
use crate::attest::Place;
use crate::model::{
    Automatic, CaBundle, Endpoint, K3sToken, NodeIp, Pin, Secret, Settings, Token, Trust, is_bootstrap_token,
};

pub const MAX_SERVERS: usize = 32;
const QUOTES: [char; 2] = ['"', '\''];

pub type Result<T = ()> = std::result::Result<T, String>;
type Object = serde_json::Map<String, serde_json::Value>;

/// The settings while they are being read, with those that only this module needs.
#[derive(Default)]
pub struct Draft {
    pub settings: Settings,
    pub remote: Remote,
    /// For each file that is absent or empty: whether the node needs it, and what to say then.
    pub awaited_files: Vec<(IsNeeded, String)>,
}

/// What some keys of checked entries say, before all sources are merged.
pub fn peek(entries: &Map, names: &[&str]) -> Settings {
    let mut draft = Draft::default();
    for name in names {
        Key::named(name).and_then(|key| (key.read)(&mut draft, entries.get(*name)?.text()?).ok());
    }
    draft.settings
}

pub fn require(holds: bool, fix: &str) -> Result {
    if holds { Ok(()) } else { Err(fix.to_owned()) }
}

pub fn write_one_of(words: &[&str]) -> String {
    let (last, others) = words.split_last().unwrap_or((&"", &[]));
    format!("write {} or {last}, or leave it out", others.join(", "))
}

pub fn any<T: From<String>>(text: &str) -> Result<T> {
    Ok(text.to_owned().into())
}

pub fn switch(text: &str) -> Result<bool> {
    Ok(tree::boolean(text).ok_or("write true or false")?)
}

pub fn version(text: &str) -> Result {
    let fix = "this agent reads version 1 only; write `version: 1`, or use a newer agent";
    require(["1", "1.0"].contains(&text), fix)
}

pub fn add_server(draft: &mut Draft, text: &str) -> Result {
    require(!is_bootstrap_token(text), "this is a token, not an address; give it as token")?;
    // A user, query or k3s token may hold a secret, and a lone word may be a k3s password.
    let may_quote = text.contains(['.', ':']) && !text.contains(['@', '?', '#']) && !text.starts_with("K10");
    let named = |cause| if may_quote { format!("{}: {cause}", kubelet::quoted(text)) } else { cause };
    let (endpoint, servers) = (text.parse().map_err(named)?, &mut draft.settings.servers);
    if !servers.contains(&endpoint) {
        require(servers.len() < MAX_SERVERS, &format!("more than the limit of {MAX_SERVERS} servers"))?;
        servers.push(endpoint);
    }
    Ok(())
}

pub fn add_pins(draft: &mut Draft, text: &str) -> Result {
    match &mut draft.settings.trust {
        Trust::Pins(known) => known.extend(pins(text)?),
        trust => *trust = Trust::Pins(pins(text)?),
    }
    Ok(())
}

/// Blanks may stand between the digits of one pin, or between several pins.
pub fn pins(text: &str) -> Result<Vec<Pin>> {
    text.parse().map(|pin| vec![pin]).or_else(|_: String| text.split_whitespace().map(str::parse).collect())
}

pub fn ca(text: &str) -> Result<Trust> {
    certificates(text).map(Trust::Ca)
}

/// PEM, also when indented, folded onto one line, or in base64 as a kubeconfig holds it.
pub fn certificates(text: &str) -> Result<CaBundle> {
    let fix = "it holds a private key, which no node should have; give the certificate alone";
    require(!text.contains("PRIVATE KEY-----"), fix)?;
    let squeeze = |text: &str| text.split_whitespace().collect::<String>();
    if let Ok(Ok(pem)) = BASE64_STANDARD.decode(squeeze(text)).map(String::from_utf8)
        && pem.contains("-----BEGIN")
    {
        return certificates(&pem);
    }
    let tidy = |part: &str| match part {
        "BEGIN CERTIFICATE" | "END CERTIFICATE" => format!("-----{part}-----\n"),
        _ => squeeze(part) + "\n",
    };
    CaBundle::from_pem(text.split("-----").map(tidy).collect::<String>().as_bytes())
}

pub fn set_first_use(draft: &mut Draft, text: &str) -> Result {
    if switch(text)? && draft.settings.trust == Trust::Unset {
        draft.settings.trust = Trust::FirstUse;
    }
    Ok(())
}

/// Any form: `fit` holds it against the distribution, which another source may name.
pub fn token(text: &str) -> Result<Token> {
    K3sToken::parse(text)?;
    Ok(Token::Given(Secret::new(text)))
}

pub fn token_in_file(text: &str) -> Result<Token> {
    // A bootstrap token holds no quote, so any that is beside it is a stray one.
    let bare = secret_in(text).trim_matches(QUOTES);
    token(if K3sToken::parse(bare).is_ok_and(|token| token.is_bootstrap) { bare } else { secret_in(text) })
}

/// Without comment lines, and without the one pair of quotes that people and `terraform output` put around it.
fn secret_in(text: &str) -> &str {
    let mut lines = text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    let (Some(line), None) = (lines.next(), lines.next()) else { return text };
    QUOTES.iter().find_map(|quote| line.strip_prefix(*quote)?.strip_suffix(*quote)).unwrap_or(line)
}

/// `None` while it holds a placeholder.
pub fn config_url(text: &str) -> Result<Option<Url>> {
    let is_https = text.get(..8).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https://"));
    require(is_https, "it must start with https://, since the document can hold a token")?;
    let is_whole = !text.contains(|c: char| c.is_whitespace() || c == '\\');
    require(is_whole, "the URL holds a space or a backslash; write a space as %20")?;
    let sample = placeholders::with_samples(text);
    let origin = sample.split_inclusive(['/', '?', '#']).take(3).collect::<String>();
    origin.trim_end_matches(['?', '#']).parse::<Endpoint>().map_err(|cause| {
        let cause = cause.split(';').next().unwrap_or_default();
        format!("{cause}; write it as https://boot.example.net/muster.yaml")
    })?;
    let url = Url::parse(&sample).map_err(|error| error.to_string())?;
    Ok((sample == text).then_some(url))
}

pub fn report_url(text: &str) -> Result<Url> {
    let fix = "write an HTTPS URL with no user, blank or placeholder, as https://10.0.0.100:9443/v1/report";
    let url = Url::parse(text).map_err(|_| fix)?;
    let is_plain = url.username().is_empty() && url.password().is_none() && !text.contains([' ', '{', '\\']);
    require(url.scheme() == "https" && is_plain, fix).map(|()| url)
}

pub fn config_key(text: &str) -> Result<Secret> {
    let fix = "a key is one word of at most 4096 ASCII characters, as `openssl rand -hex 32` prints";
    require(text.len() <= 4096 && text.bytes().all(|byte| byte.is_ascii_graphic()), fix)?;
    Ok(Secret::new(text))
}

pub fn tpm_device(text: &str) -> Result<Place> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(Place::Disk);
    }
    require(text.starts_with('/'), "write a path, such as /dev/tpmrm0, or none")
        .map(|()| Place::Tpm(text.into()))
}

pub fn role_name(text: &str) -> Result {
    require(kubelet::is_label_word(text), &format!("a role's name is {}", kubelet::LABEL_WORD))
}

pub fn label(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    kubelet::check_label(key, &placeholders::with_samples(value))?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn add_taint(draft: &mut Draft, text: &str) -> Result {
    let taint = kubelet::parse_taint(text)?;
    kubelet::check_pair(&taint.key, &placeholders::with_samples(&taint.value))?;
    match draft.settings.taints.iter().find(|other| other.key == taint.key && other.effect == taint.effect) {
        None => draft.settings.taints.push(taint),
        Some(same) if *same == taint => {}
        Some(_) => return Err(format!("{} is given twice with one effect; keep one", taint.key)),
    }
    Ok(())
}

const TAINT_FIELDS: [&str; 3] = ["key", "value", "effect"];

pub fn taint_object(node: &Node) -> Option<String> {
    node.map()?.keys().all(|name| TAINT_FIELDS.contains(&name.as_str())).then(|| taint_text(node))
}

pub fn taint_text(node: &Node) -> String {
    let [key, value, effect] = TAINT_FIELDS.map(|name| node.get(name).and_then(scalar).unwrap_or_default());
    format!("{key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" })
}

pub fn argument(text: &str) -> Result<String> {
    let argument = text.trim_start_matches('-');
    kubelet::check_argument(&placeholders::with_samples(argument)).map(|()| argument.to_owned())
}

pub fn argument_object(node: &Node) -> Option<String> {
    let value = node.get("value").and_then(scalar).unwrap_or_default();
    Some(format!("{}={value}", scalar(node.get("name")?).unwrap_or_default()))
}

pub fn kubelet_config(json: &str) -> Result<Object> {
    let mut config = serde_json::from_str(json).map_err(|_| "expected a map")?;
    kubelet::quote_quantities(&mut config);
    Ok(config)
}

/// An empty text withdraws what a weaker source set.
pub fn k3s_config(json: &str) -> Result<Object> {
    let config: Object = serde_json::from_str(json).map_err(|_| "expected a map")?;
    Ok(config.into_iter().filter(|(_, value)| value != "").collect())
}

pub fn node_name(text: &str) -> Result<String> {
    // The kubelet lower-cases its name too.
    let name = text.to_lowercase();
    kubelet::check_node_name(&placeholders::with_samples(&name)).map(|()| name)
}

pub fn node_ip(text: &str) -> Result<NodeIp> {
    let fix = "a pair is one IPv4 and one IPv6 address or subnet, as 10.0.0.5,fd00::5";
    let Some((first, second)) = text.split_once(',') else { return one_node_ip(text) };
    require(!second.contains(','), fix)?;
    let pair = [one_node_ip(first.trim())?, one_node_ip(second.trim())?];
    let families = pair.each_ref().map(|part| part.family().filter(|_| part.automatic().is_none()));
    require(matches!(families, [Some(first), Some(second)] if first != second), fix)
        .map(|()| NodeIp::Pair(pair.into()))
}

fn one_node_ip(text: &str) -> Result<NodeIp> {
    let is_interface = text.len() < 16
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    match (text.trim_matches(['[', ']']).parse::<IpAddr>(), text.parse::<IpNet>()) {
        _ if text.eq_ignore_ascii_case("none") => Ok(NodeIp::Automatic(Automatic::Any)),
        (Ok(ip), _) if ip.is_unspecified() => {
            Ok(NodeIp::Automatic(if ip.is_ipv4() { Automatic::Ipv4First } else { Automatic::Ipv6First }))
        }
        (Ok(_), _) => address(text).map(NodeIp::Address),
        (_, Ok(subnet)) => Ok(NodeIp::Subnet(subnet.trunc())),
        _ if is_interface => Ok(NodeIp::Interface(text.to_owned())),
        _ => {
            Err("write an address (10.0.0.5), a subnet (10.0.0.0/24), an interface (eth1), or none"
                .to_owned())
        }
    }
}

pub fn address(text: &str) -> Result<IpAddr> {
    let ip: IpAddr =
        text.trim_matches(['[', ']']).parse().map_err(|_| "write an address, such as 10.0.0.5")?;
    let is_unusable = ip.is_loopback() || ip.is_unspecified() || ip.is_multicast();
    require(!is_unusable, &format!("other nodes cannot reach {ip}; give a real address")).map(|()| ip)
}

pub fn socket(text: &str) -> Result<PathBuf> {
    let socket = PathBuf::from(text.strip_prefix("unix://").unwrap_or(text));
    let fix = "write a socket's path without blanks, as unix:///run/containerd/containerd.sock";
    require(socket.is_absolute() && kubelet::is_one_word(text), fix).map(|()| socket)
}

/// A live kubelet renews its Lease every 10 s, so a shorter silence than 30 s proves nothing.
pub fn wait(text: &str) -> Result<Duration> {
    // Lower case first: to humantime, 5M is five months.
    let wait = humantime::parse_duration(&text.to_lowercase()).ok();
    wait.filter(|wait| (30..=365 * 24 * 3600).contains(&wait.as_secs()))
        .ok_or_else(|| "write a time from 30s to 365d with its unit, such as 5m".to_owned())
}

pub fn wait_or_never(text: &str) -> Result<Option<Duration>> {
    (!text.eq_ignore_ascii_case("never")).then(|| wait(text).map_err(|fix| fix + ", or never")).transpose()
}

pub fn status_address(text: &str) -> Result<SocketAddr> {
    let fix = "write a port from 1 to 65535, or an address with one: 10.0.0.5:9440, [::]:9440";
    Ok(listen_address(text, Ipv4Addr::UNSPECIFIED).ok_or(fix)?)
}

pub fn listen_address(text: &str, for_port_alone: Ipv4Addr) -> Option<SocketAddr> {
    let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
    let address = port.map(|port| (for_port_alone, port).into());
    let address = address.or_else(|_| text.replace("localhost:", "127.0.0.1:").parse::<SocketAddr>());
    address.ok().filter(|address| address.port() != 0)
}

pub fn check_name(text: &str) -> Result<String> {
    Ok(super::check_names::ours(text))
}

pub fn port(text: &str) -> Result<u16> {
    text.parse().ok().filter(|port| *port != 0).ok_or_else(|| "write a port from 1 to 65535".to_owned())
}

pub fn seed(text: &str) -> Result<Secret> {
    // Whoever guesses the seed has the password of every node.
    let fix = "a seed is one line of 16 to 4096 characters, as `openssl rand -hex 16` prints";
    require((16..=4096).contains(&text.len()) && !text.contains(char::is_control), fix)?;
    Ok(Secret::new(text))
}

pub fn seed_in_file(text: &str) -> Result<Secret> {
    seed(secret_in(text))
}

pub fn dns_address(text: &str) -> Result<IpAddr> {
    text.parse().map_err(|_| "write the address of the DNS service, such as 10.96.0.10".to_owned())
}

pub fn domain(text: &str) -> Result<String> {
    let domain = text.strip_suffix('.').unwrap_or(text).to_lowercase();
    require(kubelet::is_domain(&domain), "write a DNS domain, such as cluster.local").map(|()| domain)
}

pub fn certificate_key(text: &str) -> Result<Secret> {
    let fix = "the key is 64 hex digits, as `kubeadm init phase upload-certs --upload-certs` prints";
    require(text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit()), fix)?;
    Ok(Secret::new(text.to_lowercase()))
}

pub fn certificate_key_in_file(text: &str) -> Result<Secret> {
    certificate_key(secret_in(text).trim_matches(QUOTES))
}
