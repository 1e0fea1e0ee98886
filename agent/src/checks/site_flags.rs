//! Checks the flags that the host's own unit and files give the kubelet. They outrank Muster's.

use std::net::IpAddr;
use std::path::Path;

use itertools::Itertools;

use super::Verdict::{Fail, Warn};
use super::{Check, Context, Verdict};
use crate::config::{check_kubelet_flag, own_kubelet_path};
use crate::host::invocation::Flag;

const NAME: &str = "kubelet-flags";

pub fn check(context: &Context<'_>) -> Option<Check> {
    let faults = faults(context)?;
    let Some(verdict) =
        [Fail, Warn].into_iter().find(|worst| faults.iter().any(|(verdict, _)| verdict == worst))
    else {
        return Some(Check::pass(NAME, "the host's own flags for the kubelet agree with the settings"));
    };
    let message = faults.iter().filter(|(own, _)| *own == verdict).map(|(_, text)| text).join("; ");
    Some(Check::new(NAME, verdict, message, "take it out there, and put what is meant in Muster's settings"))
}

/// What in them defeats a join.
pub fn harmful(context: &Context<'_>) -> Option<String> {
    check(context).filter(|check| check.result == Fail).map(|check| check.message)
}

fn faults(context: &Context<'_>) -> Option<Vec<(Verdict, String)>> {
    let flags = context.flags.as_ref()?;
    let fault = |flag: &Flag| {
        let is_in_force = context.flag(&flag.name) == Some(flag);
        let (verdict, why) = against_kubelet(context, flag)
            .or_else(|| against_settings(context, flag).filter(|_| is_in_force))?;
        Some((verdict, format!("{} passes --{}{why}", context.source_of(flag), flag.name)))
    };
    let unit = context.backend.unit();
    // A wrapper's shell may pass more than can be seen.
    let is_plain = context.unit.is_ok_and(|unit| !unit.command().contains("${"));
    let lacking = [("kubeconfig", Fail), ("config", Warn)]
        .into_iter()
        .filter(|(name, _)| is_plain && context.flag(name).is_none());
    let lacking = lacking.map(|(name, verdict)| {
        (verdict, format!("{unit} passes no --{name}, so the kubelet would not read the file of a join"))
    });
    Some(flags.iter().filter_map(fault).chain(lacking).collect())
}

/// What the kubelet would exit on.
fn against_kubelet(context: &Context<'_>, Flag { name, value, .. }: &Flag) -> Option<(Verdict, String)> {
    // systemd fills those in.
    if value.as_ref().is_some_and(|value| value.contains("${")) {
        return None;
    }
    let finding = check_kubelet_flag(name, value.as_deref())
        .into_iter()
        .find(|it| it.applies_to(context.kubelet_minor()))?;
    Some((if finding.is_fatal { Fail } else { Warn }, format!(": {}", finding.message)))
}

fn against_settings(context: &Context<'_>, flag: &Flag) -> Option<(Verdict, String)> {
    let Context { host, settings, .. } = context;
    let value = flag.value.as_deref().filter(|value| !value.is_empty() && !value.contains("${"))?;
    let is_same_file = |a: &Path, b: &Path| {
        a == b || matches!((host.resolve(a), host.resolve(b)), (Ok(Some(a)), Ok(Some(b))) if a == b)
    };
    let (verdict, why) = match flag.name.as_str() {
        "hostname-override" => {
            let name = context.name.filter(|name| !name.eq_ignore_ascii_case(value))?;
            (Fail, format!("the node's certificate is for {name}"))
        }
        "register-node" if value == "false" => (Fail, "so the kubelet would make no Node".to_owned()),
        "register-with-taints" if !settings.taints.is_empty() => {
            (Warn, "which takes the place of the settings' taints".to_owned())
        }
        "node-ip" => against_addresses(context, value)?,
        "container-runtime-endpoint" => {
            let named = Path::new(value.trim_start_matches("unix://"));
            let socket = context.survey.runtime_socket().filter(|socket| !is_same_file(socket, named))?;
            (Fail, format!("and the node's runtime is at {}", socket.display()))
        }
        name => {
            let own = own_kubelet_path(name).filter(|own| !is_same_file(Path::new(own), Path::new(value)))?;
            let is_fatal = name == "kubeconfig" || (name == "config" && !host.path(value).exists());
            (if is_fatal { Fail } else { Warn }, format!("and Muster uses {own}"))
        }
    };
    Some((verdict, format!("={value}, {why}")))
}

fn against_addresses(context: &Context<'_>, value: &str) -> Option<(Verdict, String)> {
    let held = context.host.system.addresses().ok()?;
    let given =
        value.split(',').filter_map(|text| text.parse::<IpAddr>().ok()).filter(|ip| !ip.is_unspecified());
    given.into_iter().find_map(|ip| {
        match (held.iter().find(|address| address.ip == ip), &context.settings.node_ip) {
            // A cloud controller knows addresses that no interface has.
            (None, _) if context.kubelet_setting("cloud-provider", "").is_some() => None,
            (None, _) => Some((Fail, format!("and this host does not have {ip}"))),
            (Some(address), Some(wanted)) if !wanted.fits(address) => {
                Some((Warn, format!("which outranks node-ip {wanted}")))
            }
            _ => None,
        }
    })
}
