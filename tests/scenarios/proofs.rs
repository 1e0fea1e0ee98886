//! Proofs of identity, held against tpm2-tools and a second implementation of the protocol.

use anyhow::{Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, Lab, eventually, scenario};
use serde_json::Value;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(only_a_whole_proof_for_the_bound_name_reaches_the_cluster).long(),
    scenario!(the_agent_opens_a_credential_of_tpm2_tools),
];

const PEER: &str = "/root/proofs.py";

fn boot_with_tpm(lab: &Lab, cluster: &Cluster) -> Result<Host> {
    lab.boot(cluster.blank()?.tpm().file(PEER, include_str!("proofs.py")))
}

/// Takes a challenge from one service, and uses it at another. Gives the status and the body of the answer.
fn attempt(
    host: &Host,
    [challenger, service]: [&Service; 2],
    name: &str,
    case: &str,
) -> Result<(u64, String)> {
    let (from, to, pin) = (challenger.host.address(), service.host.address(), &service.pin);
    let printed = host.with_tpm_tools(&format!("python3 {PEER} ask {from} {to} {pin} {name} '{case}'"))?;
    Ok(serde_json::from_str(&printed)?)
}

fn only_a_whole_proof_for_the_bound_name_reaches_the_cluster(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let (bound, other) = (boot_with_tpm(lab, &cluster)?, boot_with_tpm(lab, &cluster)?);
    let (name, fingerprint) = (bound.name(), bound.fingerprint()?);
    let rows = format!("name,identity,state\n{name},{fingerprint}");
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, &rows, "")?;
    let identity = service.host.read(IDENTITY)?;
    let replica = Service::by_identity(lab, &cluster, cluster.blank()?.file(IDENTITY, &identity), &rows, "")?;
    // To date a ticket without waiting an hour.
    bound.write("/root/serve.pem", identity)?;
    let expect = |host: &Host, case: &str, code: u64, part: &str| {
        let answer = attempt(host, [&service; 2], name, case)?;
        ensure!(answer.0 == code && answer.1.contains(part), "{case} got {answer:?}");
        Ok(())
    };

    expect(&bound, "another name", 403, "is bound to the name")?;
    for case in ["another group", "another field", "two names", "a DNS name", "an address", "an extension"] {
        expect(&bound, case, 403, "its certificate request is refused")?;
    }
    let fields =
        ["purpose", "pin", "path", "introduction", "kind", "fingerprint", "second key", "end", "secret"];
    for case in fields.into_iter().chain(["another key", "no proof", "expired"]) {
        expect(&bound, case, 401, "prove one")?;
    }
    expect(&bound, "dated", 200, "certificate-url")?;
    expect(&other, "honest", 403, "waiting")?;
    other.write("/root/claimed.hex", bound.sh("od -An -v -tx1 /root/ek.pub")?)?;
    expect(&other, "another TPM", 0, "tpm2_activatecredential")?;
    service.host.write(INVENTORY, format!("{rows},retired\n"))?;
    eventually("the row to be retired", || ensure_mentions(&service.view("v1/fleet?state=retired")?, name))?;
    expect(&bound, "honest", 403, "retired")?;
    ensure!(certificates_requested(&cluster, &service.host)? == 0, "a request has reached the cluster");

    let issued = eventually("a certificate from the replica", || {
        let (code, body) = attempt(&bound, [&service, &replica], name, "honest")?;
        let answer: Value = serde_json::from_str(&body)?;
        ensure!(code == 200 && answer["state"] == "issued", "it answered {code}: {body}");
        Ok(answer["certificate"].as_str().unwrap_or_default().to_owned())
    })?;
    bound.write("/root/issued.pem", issued)?;
    let subject = bound.sh("openssl x509 -in /root/issued.pem -noout -subject -nameopt RFC2253")?;
    ensure!(subject == format!("subject=CN=system:node:{name},O=system:nodes"), "it has the {subject}");
    ensure!(certificates_requested(&cluster, &replica.host)? > 0, "the audit log would show no request");

    // Here identity decides only who gets a token.
    replica.host.write(SERVE_KUBECONFIG, least_kubeconfig(&cluster)?)?;
    replica.configure(&format!("{BY_IDENTITY}node: {{distribution: k3s}}\n"))?;
    eventually("a token for k3s", || {
        ensure_mentions(&attempt(&bound, [&replica; 2], name, "config")?.1, "\"token\"")
    })?;
    let stranger = attempt(&other, [&replica; 2], name, "config")?;
    ensure!(stranger.0 == 403, "a stranger got {stranger:?}");
    Ok(())
}

fn the_agent_opens_a_credential_of_tpm2_tools(lab: &Lab) -> Result<()> {
    let host =
        lab.boot(muster_lab::HostSpec::new(&lab.network()?)?.tpm().file(PEER, include_str!("proofs.py")))?;
    let theirs = host.with_tpm_tools(
        "tpm2_createek -G rsa -c ek.ctx -f der -u ek.der; tpm2_flushcontext -t; sha256sum ek.der | cut -c-64",
    )?;
    ensure!(host.agent("identity")?.text()? == format!("{theirs} tpm"), "tpm2-tools has {theirs}");
    let pin = host.agent("serve --identity-file /root/serve.pem --print-pin")?.text()?;
    host.sh(&format!("systemd-run -qu peer --working-directory=/root python3 {PEER} serve {pin}"))?;
    let show =
        format!("config show --config-url https://127.0.0.1:9443/v1/config --config-ca-cert-hash {pin}");
    let fetch =
        || eventually("the document", || ensure_mentions(&host.agent(&show)?.to_string(), "proved-by-tpm"));
    fetch()?;
    // As makers leave it.
    host.with_tpm_tools("tpm2_createek -G rsa -c 0x81010001; tpm2_flushcontext -t")?;
    ensure!(host.fingerprint()? == theirs, "the stored key gives another identity");
    fetch()
}
