//! Who has made a request, and whether it is served.

use std::fmt;
use std::net::IpAddr;
use std::time::Instant;

use hyper::StatusCode;
use hyper::header::{AUTHORIZATION, HeaderValue, USER_AGENT};
use hyper::http::request::Parts;
use semver::Version;

use super::admission::challenge::Proved;
use super::admission::is_reserved_name;
use super::http::{json, text};
use super::inventory::{Entry, Inventory, Retired};
use super::report::MAX_NAME_BYTES;
use super::settings::Admit;
use super::site::Refusal;
use super::{BootStage, Service, now, one_line};
use crate::config::mac;
use crate::model::{Covered, Denial, Introduction, ResetPolicy, Retirement, Session};
use crate::net::server::{Response, with_header};

/// The caller gets this, and no more.
pub type Rejection = Box<Response>;

/// A machine that is known as far as the service's mode asks. It may be retired.
pub struct Admitted {
    pub caller: Caller,
    /// Under `admit: identity` there always is one.
    pub entry: Option<Entry>,
}

/// Who made a request. Its texts are bounded, and fit for a log.
#[derive(Clone)]
pub struct Caller {
    pub address: IpAddr,
    pub stated: Introduction,
    /// `None` for any other client than an agent.
    pub agent: Option<Version>,
    pub proved: Option<Proved>,
    /// The name that the proof earns.
    pub bound_name: Option<String>,
    /// What it calls its node in a report, whatever it is bound to.
    pub stated_node: Option<String>,
}

impl Caller {
    pub fn new(address: IpAddr, stated: Introduction) -> Self {
        let name = |text: Option<String>| text.map(|text| one_line(&text, MAX_NAME_BYTES));
        let macs = stated.macs.iter().filter_map(|text| mac(text)).collect();
        let stated = Introduction { hostname: name(stated.hostname), serial: name(stated.serial), macs };
        Self { address, stated, agent: None, proved: None, bound_name: None, stated_node: None }
    }

    pub(super) fn entry<'a>(&self, inventory: &'a Inventory) -> Option<&'a Entry> {
        match &self.bound_name {
            Some(name) => inventory.named(name),
            None => inventory.find(&self.stated, self.address),
        }
    }

    /// What stays the same when DHCP gives the machine another address.
    pub(super) fn key(&self) -> String {
        if let Some(proved) = &self.proved {
            // No stated text has a line end.
            return format!("\n{}", proved.fingerprint);
        }
        let Introduction { hostname, serial, macs } = &self.stated;
        let otherwise = || format!("{} {}", self.address, hostname.as_deref().unwrap_or_default());
        macs.first().or(serial.as_ref()).cloned().unwrap_or_else(otherwise)
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.address)?;
        let Introduction { hostname, macs, .. } = &self.stated;
        hostname.iter().chain(macs.first()).try_for_each(|text| write!(f, " {text:?}"))
    }
}

/// The key and the subnet, which hold in either mode.
pub fn check_rules(service: &mut Service, peer: IpAddr, head: &Parts) -> Result<Caller, Rejection> {
    let caller = Caller { agent: agent_version(head), ..Caller::new(peer, introduction(head)) };
    service.boot.progress.heard(&caller.stated.macs, BootStage::Agent, Instant::now());
    let sent = head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let key =
        sent.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |(_, key)| key.trim());
    match service.site.check_rules(peer, key.as_bytes()) {
        Ok(()) => Ok(caller),
        Err(refusal) => Err(refuse(service, caller, &refusal)),
    }
}

pub fn admit(
    service: &mut Service,
    mut caller: Caller,
    head: &Parts,
    body: &[u8],
) -> Result<Admitted, Rejection> {
    let entry = match service.site.settings.admit {
        Admit::Token => service.site.inventory.find(&caller.stated, caller.address).cloned(),
        Admit::Identity => Some(identify(service, &mut caller, head, body)?),
    };
    match objection(service, &caller, entry.as_ref()) {
        Some(refusal) => Err(refuse(service, caller, &refusal)),
        None => Ok(Admitted { caller, entry }),
    }
}

/// What the proved fingerprint is bound to.
fn identify(
    service: &mut Service,
    caller: &mut Caller,
    head: &Parts,
    body: &[u8],
) -> Result<Entry, Rejection> {
    let covered = Covered { path: head.uri.path(), introduction: header(head, Introduction::HEADER), body };
    let proof = str::from_utf8(header(head, Session::HEADER)).unwrap_or_default();
    let proved = service.site.identity.challenger.verify(proof, covered, now()).map_err(|cause| {
        let next = "its console tells why; an agent older than 0.2.0 cannot prove one";
        let refusal =
            |message: &str| Refusal { reason: "IdentityNotProved", message: message.to_owned(), next };
        if proof.is_empty() {
            // Every agent first asks so, and its proof then clears this.
            service.fleet.refused(caller.clone(), &refusal("it has proved no identity"), Instant::now());
        } else {
            note_refusal(service, caller.clone(), &refusal(cause));
        }
        let response = text(StatusCode::UNAUTHORIZED, "this service admits machines by identity; prove one");
        with_header(response, "www-authenticate", Session::SCHEME)
    })?;
    service.fleet.forget_refusal(caller);
    caller.proved = Some(proved.clone());
    let entry = service.site.inventory.bound_to(&proved.fingerprint).cloned().ok_or_else(|| {
        if service.waiting.add(caller.clone(), proved.clone(), &service.site.inventory, Instant::now()) {
            tracing::info!("{caller} waits for approval as {} ({})", proved.fingerprint, proved.kind);
        }
        service.requests.refused += 1;
        json(StatusCode::FORBIDDEN, &Denial::Waiting)
    })?;
    service.waiting.forget(&proved.fingerprint);
    caller.bound_name = Some(entry.name.clone());
    Ok(entry)
}

fn objection(service: &Service, caller: &Caller, entry: Option<&Entry>) -> Option<Refusal> {
    let (settings, peer) = (&service.site.settings, caller.address);
    let refusal = |reason, message, next| Some(Refusal { reason, message, next });
    let unlisted = |message| refusal("Unlisted", message, "if the machine is yours, give it a row");
    let Some(entry @ Entry { name, line, .. }) = entry else {
        return unlisted("no row of the inventory fits it".to_owned()).filter(|_| settings.refuses_unlisted);
    };
    let is_bound = caller.proved.is_some();
    match (entry.address, entry.role.as_deref()) {
        (Some(address), _) if address != peer => refusal(
            "AddressMismatch",
            format!("line {line} of the inventory has {name} at {address}, but it asked from {peer}"),
            "correct the row, or the machine's address",
        ),
        _ if entry.retired.is_some() => None,
        _ if entry.has_lost_row || (!is_bound && !entry.has_row() && settings.refuses_unlisted) => {
            unlisted(format!("{name} was approved, and the inventory has no row for it"))
        }
        (_, Some(role)) if !settings.node.role_names().contains(&role) => refusal(
            "RoleMissing",
            format!("{name} was approved with the role {role}, which node.roles lacks"),
            "put the role back, or approve the machine with another",
        ),
        _ if is_bound && is_reserved_name(name) => refusal(
            "NameReserved",
            format!("{name} is one of the API server's names"),
            "give the machine another",
        ),
        _ => None,
    }
}

/// The answer to a retired machine.
pub fn dismiss(service: &mut Service, caller: Caller, entry: &Entry) -> Response {
    tracing::warn!("refused {caller}: {} is retired", entry.name);
    service.requests.refused += 1;
    let denial = match order_to_leave(service, &caller, entry) {
        Ok(order) => Some(Denial::Retired(order)),
        Err(why) => caller.proved.as_ref().map(|_| Denial::Refused {
            message: format!("{} is retired, and its node stays: {why}", entry.name),
        }),
    };
    service.fleet.dismissed(caller, Instant::now());
    denial.map_or_else(not_admitted, |denial| json(StatusCode::FORBIDDEN, &denial))
}

/// The error tells why there is none.
fn order_to_leave(service: &Service, caller: &Caller, entry: &Entry) -> Result<Retirement, &'static str> {
    let (node, entries) = (&service.site.settings.node, &service.site.inventory.entries);
    let by_row = entries.iter().filter(|entry| entry.retired == Some(Retired::ByRow)).count();
    let at = match entry.retired {
        Some(Retired::ByCommand(at)) => Some(at),
        _ if caller.proved.is_none() => return Err("a stated MAC is too little to reset a node on"),
        // As when the word was filled down the column.
        _ if by_row > 1 && by_row * 2 > entries.len() => {
            return Err("most rows are retired; if that is meant, use `muster-agent fleet retire`");
        }
        _ => None,
    };
    // It gets no settings any more, so it cannot know this itself.
    let role = entry.role.clone().or_else(|| node.role_of(&caller.stated, Some(caller.address)));
    if node.settings_of(role.as_deref()).reset == ResetPolicy::Never {
        return Err("its settings say `reset: never`");
    }
    let grant = service.grant.as_ref().map_err(|_| "the service cannot reach the cluster")?;
    Ok(Retirement {
        name: entry.name.clone(),
        pins: grant.ca.pins().iter().map(ToString::to_string).collect(),
        at,
    })
}

/// Only a machine that is bound to a name is told the cause. The fleet view has it for all.
pub fn refuse(service: &mut Service, caller: Caller, refusal: &Refusal) -> Rejection {
    let is_bound = caller.bound_name.is_some();
    note_refusal(service, caller, refusal);
    let denial = Denial::Refused { message: refusal.message.clone() };
    Box::new(if is_bound { json(StatusCode::FORBIDDEN, &denial) } else { not_admitted() })
}

fn note_refusal(service: &mut Service, caller: Caller, refusal: &Refusal) {
    tracing::warn!("refused {caller}: {}: {}", refusal.reason, refusal.message);
    service.requests.refused += 1;
    service.fleet.refused(caller, refusal, Instant::now());
}

fn not_admitted() -> Response {
    text(StatusCode::FORBIDDEN, "this machine is not admitted; see `muster-agent fleet`")
}

fn header<'a>(head: &'a Parts, name: &str) -> &'a [u8] {
    head.headers.get(name).map_or(&[], HeaderValue::as_bytes)
}

/// Every release has named itself so.
fn agent_version(head: &Parts) -> Option<semver::Version> {
    let version = head.headers.get(USER_AGENT)?.to_str().ok()?.strip_prefix("muster-agent/")?;
    version.parse().ok().filter(|_| version.len() <= 64)
}

/// The query comes first, so that a `config-url` or a person with curl can state a machine.
fn introduction(head: &Parts) -> Introduction {
    let query = head.uri.query().unwrap_or_default();
    Introduction::decode(&[query.as_bytes(), header(head, Introduction::HEADER)].join(&b'&'))
}
