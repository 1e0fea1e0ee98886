//! A reader for each key: text in, a checked value out.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use url::Url;

use super::{kubelet, placeholders, tree};
use crate::model::{
    CaBundle, Distribution, Endpoint, K3sToken, NodeIp, NodeType, Pin, ResetPolicy, Secret, Settings, Token,
    Trust, is_bootstrap_token,
};

pub const MAX_SERVERS: usize = 32;

/// The settings while they are being read, with those that only this module needs.
#[derive(Default)]
pub struct Draft {
    pub settings: Settings,
    pub remote: Remote,
    /// The keys whose file is absent or empty, of those that only some nodes need.
    pub awaited_files: Vec<&'static str>,
}

/// Where more settings are fetched, and how both sides prove who they are.
#[derive(Default)]
pub struct Remote {
    pub url: Option<Url>,
    pub pins: Vec<Pin>,
    pub ca: Option<CaBundle>,
    pub key: Option<Secret>,
    /// A key file that is absent or empty.
    pub awaited_key: Option<PathBuf>,
    pub report_url: Option<Url>,
}

impl Remote {
    pub fn has_trust(&self) -> bool {
        self.ca.is_some() || !self.pins.is_empty()
    }
}

type Outcome = Result<(), String>;

/// For keys that are read only once all sources are merged: files and nested maps.
pub fn later(_: &mut Draft, _: &str) -> Outcome {
    Ok(())
}

pub fn version(_: &mut Draft, text: &str) -> Outcome {
    match text {
        "1" | "1.0" => Ok(()),
        _ => Err("this agent reads version 1 only; write `version: 1`, or use a newer agent".to_owned()),
    }
}

pub fn distribution(draft: &mut Draft, text: &str) -> Outcome {
    draft.settings.distribution = match text.to_lowercase().as_str() {
        "kubeadm" => Some(Distribution::Kubeadm),
        "talos" => Some(Distribution::Talos),
        "k3s" => Some(Distribution::K3s),
        "rke2" => Some(Distribution::Rke2),
        _ => {
            return Err("unknown distribution; write kubeadm, talos, k3s or rke2, or leave it out".to_owned());
        }
    };
    Ok(())
}

pub fn node_type(draft: &mut Draft, text: &str) -> Outcome {
    draft.settings.node_type = match text.to_lowercase().as_str() {
        "worker" | "agent" => NodeType::Worker,
        "control-plane" | "controlplane" | "server" => NodeType::ControlPlane,
        _ => return Err("unknown type; write worker or control-plane, or leave it out".to_owned()),
    };
    Ok(())
}

pub fn server(draft: &mut Draft, text: &str) -> Outcome {
    if is_bootstrap_token(text) {
        return Err("this is a token, not an address; give it as token".to_owned());
    }
    // A user, query or k3s token may hold a secret, and a lone word may be a k3s password.
    let may_quote = text.contains(['.', ':']) && !text.contains(['@', '?', '#']) && !text.starts_with("K10");
    let named = |cause| if may_quote { format!("{}: {cause}", kubelet::quoted(text)) } else { cause };
    let (endpoint, servers) = (text.parse().map_err(named)?, &mut draft.settings.servers);
    if !servers.contains(&endpoint) {
        if servers.len() == MAX_SERVERS {
            return Err(format!("more than the limit of {MAX_SERVERS} servers"));
        }
        servers.push(endpoint);
    }
    Ok(())
}

pub fn ca_cert_hash(draft: &mut Draft, text: &str) -> Outcome {
    match &mut draft.settings.trust {
        Trust::Pins(known) => known.extend(pins(text)?),
        trust => *trust = Trust::Pins(pins(text)?),
    }
    Ok(())
}

pub fn config_pin(draft: &mut Draft, text: &str) -> Outcome {
    draft.remote.pins.extend(pins(text)?);
    Ok(())
}

/// Blanks may stand between the digits of one pin, or between several pins.
fn pins(text: &str) -> Result<Vec<Pin>, String> {
    text.parse().map(|pin| vec![pin]).or_else(|_: String| text.split_whitespace().map(str::parse).collect())
}

pub fn ca(draft: &mut Draft, text: &str) -> Outcome {
    draft.settings.trust = Trust::Ca(certificates(text)?);
    Ok(())
}

/// PEM, also when indented, folded onto one line, or in base64 as a kubeconfig holds it.
pub fn certificates(text: &str) -> Result<CaBundle, String> {
    if text.contains("PRIVATE KEY-----") {
        return Err(
            "it holds a private key, which no node should have; give the certificate alone".to_owned()
        );
    }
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

fn switch(text: &str) -> Result<bool, &'static str> {
    tree::boolean(text).ok_or("write true or false")
}

pub fn first_use(draft: &mut Draft, text: &str) -> Outcome {
    if switch(text)? && draft.settings.trust == Trust::Unset {
        draft.settings.trust = Trust::FirstUse;
    }
    Ok(())
}

/// Any form: `fit` holds it against the distribution, which another source may name.
pub fn token(draft: &mut Draft, text: &str) -> Outcome {
    K3sToken::parse(text)?;
    draft.settings.token = Token::Given(Secret::new(text));
    Ok(())
}

pub fn config_url(draft: &mut Draft, text: &str) -> Outcome {
    if !text.get(..8).is_some_and(|scheme| scheme.eq_ignore_ascii_case("https://")) {
        return Err("it must start with https://, since the document can hold a token".to_owned());
    }
    if text.contains(|c: char| c.is_whitespace() || c == '\\') {
        return Err("the URL holds a space or a backslash; write a space as %20".to_owned());
    }
    let sample = placeholders::with_samples(text);
    let origin = sample.split_inclusive(['/', '?', '#']).take(3).collect::<String>();
    origin.trim_end_matches(['?', '#']).parse::<Endpoint>().map_err(|cause| {
        let cause = cause.split(';').next().unwrap_or_default();
        format!("{cause}; write it as https://boot.example.net/muster.yaml")
    })?;
    let url = Url::parse(&sample).map_err(|error| error.to_string())?;
    draft.remote.url = (sample == text).then_some(url);
    Ok(())
}

pub fn report_url(draft: &mut Draft, text: &str) -> Outcome {
    let is_plain =
        |url: &Url| url.scheme() == "https" && url.username().is_empty() && url.password().is_none();
    let url = Url::parse(text).ok().filter(|url| is_plain(url) && !text.contains([' ', '{', '\\']));
    draft.remote.report_url = Some(url.ok_or(
        "write an HTTPS URL with no user, blank or placeholder, as https://10.0.0.100:9443/v1/report",
    )?);
    Ok(())
}

pub fn config_key(draft: &mut Draft, text: &str) -> Outcome {
    if text.len() > 4096 || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(
            "a key is one word of at most 4096 ASCII characters, as `openssl rand -hex 32` prints".into()
        );
    }
    draft.remote.key = Some(Secret::new(text));
    Ok(())
}

pub fn role_name(_: &mut Draft, text: &str) -> Outcome {
    if kubelet::is_label_word(text) {
        return Ok(());
    }
    Err(format!("a role's name is {}", kubelet::LABEL_WORD))
}

pub fn label(draft: &mut Draft, text: &str) -> Outcome {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    kubelet::check_label(key, &placeholders::with_samples(value))?;
    draft.settings.labels.insert(key.to_owned(), value.to_owned());
    Ok(())
}

pub fn taint(draft: &mut Draft, text: &str) -> Outcome {
    let taint = kubelet::parse_taint(text)?;
    kubelet::check_pair(&taint.key, &placeholders::with_samples(&taint.value))?;
    match draft.settings.taints.iter().find(|other| other.key == taint.key && other.effect == taint.effect) {
        None => draft.settings.taints.push(taint),
        Some(same) if *same == taint => {}
        Some(_) => return Err(format!("{} is given twice with one effect; keep one", taint.key)),
    }
    Ok(())
}

pub fn kubelet_arg(draft: &mut Draft, text: &str) -> Outcome {
    let argument = text.trim_start_matches('-');
    kubelet::check_argument(&placeholders::with_samples(argument))?;
    draft.settings.kubelet_args.push(argument.to_owned());
    Ok(())
}

pub fn node_name(draft: &mut Draft, text: &str) -> Outcome {
    // The kubelet lower-cases its name too.
    let name = text.to_lowercase();
    kubelet::check_node_name(&placeholders::with_samples(&name))?;
    draft.settings.node_name = Some(name);
    Ok(())
}

pub fn node_ip(draft: &mut Draft, text: &str) -> Outcome {
    let is_interface = text.len() < 16
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let unusable = |ip: std::net::IpAddr| ip.is_loopback() || ip.is_unspecified() || ip.is_multicast();
    draft.settings.node_ip = Some(match (text.trim_matches(['[', ']']).parse(), text.parse::<IpNet>()) {
        (Ok(ip), _) if unusable(ip) => {
            return Err(format!("other nodes cannot reach {ip}; give a real address"));
        }
        (Ok(ip), _) => NodeIp::Address(ip),
        (_, Ok(subnet)) => NodeIp::Subnet(subnet.trunc()),
        _ if is_interface => NodeIp::Interface(text.to_owned()),
        _ => return Err("write one address (10.0.0.5), subnet (10.0.0.0/24) or interface (eth1)".to_owned()),
    });
    Ok(())
}

pub fn awaited_file(draft: &mut Draft, text: &str) -> Outcome {
    draft.settings.wait_for_files.push(PathBuf::from(text));
    Ok(())
}

pub fn runtime(draft: &mut Draft, text: &str) -> Outcome {
    let socket = Path::new(text.strip_prefix("unix://").unwrap_or(text));
    if !socket.is_absolute() || !kubelet::is_one_word(text) {
        return Err(
            "write a socket's path without blanks, as unix:///run/containerd/containerd.sock".to_owned()
        );
    }
    draft.settings.runtime_socket = Some(socket.to_owned());
    Ok(())
}

pub fn reset(draft: &mut Draft, text: &str) -> Outcome {
    draft.settings.reset = match text.to_lowercase().as_str() {
        "auto" => ResetPolicy::Auto,
        "always" => ResetPolicy::Always,
        "never" => ResetPolicy::Never,
        _ => return Err("write auto, always or never".to_owned()),
    };
    Ok(())
}

pub fn take_name_after(draft: &mut Draft, text: &str) -> Outcome {
    // A live kubelet renews its Lease every 10 s, so a shorter silence proves nothing.
    draft.settings.take_name_after = if text.eq_ignore_ascii_case("never") {
        None
    } else {
        Some(wait(text).map_err(|form| form + ", or never")?)
    };
    Ok(())
}

pub fn remove_labels_after(draft: &mut Draft, text: &str) -> Outcome {
    draft.settings.remove_labels_after = wait(text)?;
    Ok(())
}

fn wait(text: &str) -> Result<std::time::Duration, String> {
    // Lower case first: to humantime, 5M is five months.
    let wait = humantime::parse_duration(&text.to_lowercase()).ok();
    wait.filter(|wait| (30..=365 * 24 * 3600).contains(&wait.as_secs()))
        .ok_or_else(|| "write a time from 30s to 365d with its unit, such as 5m".to_owned())
}

pub fn ignored_check(draft: &mut Draft, text: &str) -> Outcome {
    draft.settings.ignore_checks.push(text.to_lowercase());
    Ok(())
}

pub fn status_listen(draft: &mut Draft, text: &str) -> Outcome {
    let address = listen_address(text, Ipv4Addr::UNSPECIFIED);
    draft.settings.status_listen = Some(
        address.ok_or("write a port from 1 to 65535, or an address with one: 10.0.0.5:9440, [::]:9440")?,
    );
    Ok(())
}

pub fn listen_address(text: &str, for_port_alone: Ipv4Addr) -> Option<SocketAddr> {
    let port = text.strip_prefix(':').unwrap_or(text).parse::<u16>();
    let address = port.map(|port| (for_port_alone, port).into());
    let address = address.or_else(|_| text.replace("localhost:", "127.0.0.1:").parse::<SocketAddr>());
    address.ok().filter(|address| address.port() != 0)
}

pub fn password_seed(draft: &mut Draft, text: &str) -> Outcome {
    // Whoever guesses the seed has the password of every node.
    if !(16..=4096).contains(&text.len()) || text.contains(char::is_control) {
        return Err("a seed is one line of 16 to 4096 characters, as `openssl rand -hex 16` prints".into());
    }
    draft.settings.node_password_seed = Some(Secret::new(text));
    Ok(())
}

pub fn cluster_dns(draft: &mut Draft, text: &str) -> Outcome {
    let address = text.parse().map_err(|_| "write the address of the DNS service, such as 10.96.0.10")?;
    draft.settings.cluster_dns.push(address);
    Ok(())
}

pub fn cluster_domain(draft: &mut Draft, text: &str) -> Outcome {
    let domain = text.strip_suffix('.').unwrap_or(text).to_lowercase();
    if !kubelet::is_domain(&domain) {
        return Err("write a DNS domain, such as cluster.local".to_owned());
    }
    draft.settings.cluster_domain = Some(domain);
    Ok(())
}

pub fn local_balancer(draft: &mut Draft, text: &str) -> Outcome {
    draft.settings.local_balancer = Some(switch(text)?);
    Ok(())
}

pub fn certificate_key(draft: &mut Draft, text: &str) -> Outcome {
    if text.len() != 64 || !text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(
            "the key is 64 hex digits, as `kubeadm init phase upload-certs --upload-certs` prints".into()
        );
    }
    draft.settings.certificate_key = Some(Secret::new(text.to_lowercase()));
    Ok(())
}

pub fn replace_member(draft: &mut Draft, text: &str) -> Outcome {
    draft.settings.replace_etcd_member = switch(text)?;
    Ok(())
}
