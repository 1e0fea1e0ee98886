//! Hosts of one image learn their settings at boot, from each source.

use std::time::Instant;

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, HostSpec, Lab, scenario, seconds};

use crate::site::*;
use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_kernel_command_line_alone),
    scenario!(imported_user_data_alone),
    scenario!(systemd_credentials_alone),
    scenario!(a_new_or_mended_file_is_noticed_within_a_second).alone(),
    scenario!(a_name_an_address_and_the_sites_files_are_waited_for),
    scenario!(the_config_url_is_asked_until_it_gives_a_live_token),
    scenario!(the_config_url_is_reached_by_proxy_with_the_systems_roots),
];

fn a_kernel_command_line_alone(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let common = format!(
        "ro muster.server={} muster.ca_cert_hash={} muster.token={}",
        cluster.vip, cluster.pin, cluster.token
    );
    let own = "muster.role=gpu muster.labels=\"rack=7 nic={node-interface} mac={mac}\"";
    let gpu = lab.boot(of_image(&cluster, ROLES)?.cmdline(&format!("{common} {own}")))?;
    let own =
        "muster.role=web muster.node-name=n-{serial} BOOTIF=01-52-54-00-AA-BB-CC muster.labels=mac={mac}";
    let web = lab.boot(of_image(&cluster, ROLES)?.cmdline(&format!("{common} {own}")))?;

    let node = wait_role(&cluster, &gpu, gpu.name(), "gpu")?;
    let labels = ["rack", "nic", "mac"].map(|key| node.label(key).unwrap_or_default());
    ensure!(labels == ["7", "eth0", &gpu.spec().hardware.mac.replace(':', "-")], "the labels are {labels:?}");
    let name = format!("n-{}", web.spec().hardware.serial.to_lowercase());
    let node = wait_role(&cluster, &web, &name, "web")?;
    ensure!(node.label("mac") == Some("52-54-00-aa-bb-cc"), "the MAC is {:?}", node.label("mac"));
    Ok(())
}

fn imported_user_data_alone(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let admin = cluster.host();
    let minted =
        admin.agent("config import /etc/kubernetes/admin.conf --ttl 1h --format cloud-config")?.exits(0)?;
    let id = minted.stdout.split_once("token: ").map_or("", |(_, rest)| &rest.trim_start_matches('"')[..6]);
    let expiry = cluster.kubectl(&format!(
        "-n kube-system get secret bootstrap-token-{id} -o jsonpath={{.data.expiration}} | base64 -d"
    ))?;
    ensure!(minted.stderr.contains(&expiry), "it does not say that the token expires at {expiry}: {minted}");
    let left: i64 = admin.sh(&format!("echo $(($(date -d {expiry} +%s) - $(date +%s)))"))?.parse()?;
    ensure!((3300..=3600).contains(&left), "a token for an hour has {left} s left");
    admin.agent("config import /etc/kubernetes/kubelet.conf")?.fails_with(1, "CredentialsRejected")?;
    let printed = admin.sh(
        "kubeadm token create --print-join-command | muster-agent config import - --format cloud-config",
    )?;

    let mut hosts = Vec::new();
    for (role, imported) in [("gpu", minted.stdout.trim()), ("web", &printed)] {
        let user_data = format!("{imported}\n      role: {role}\n      labels: {{id: '{{instance-id}}'}}\n");
        hosts.push((role, lab.boot(of_image(&cluster, ROLES)?.cloud_init(&user_data))?));
    }
    for (role, host) in &hosts {
        let node = wait_role(&cluster, host, host.name(), role)?;
        ensure!(node.label("id") == Some(&format!("i-{}", host.name())), "the id is {:?}", node.label("id"));
        ensure!(host.sh(&format!("stat -c %a {CONFIG_FILE}"))? == "600", "others can read the token");
    }
    hosts[0].1.sh("cloud-init schema --config-file /var/lib/cloud/seed/nocloud/user-data").map(drop)
}

fn systemd_credentials_alone(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let spec = of_image(&cluster, ROLES)?
        .file("/etc/credstore/muster.config", cluster.config())
        .file("/etc/credstore/muster.role", "web\n");
    let host = lab.boot(spec)?;
    wait_role(&cluster, &host, host.name(), "web")?;
    host.agent("apply")?.exits(0).map(drop)
}

fn a_new_or_mended_file_is_noticed_within_a_second(lab: &Lab) -> Result<()> {
    let host = lab.boot(HostSpec::new(&lab.network()?)?.service())?;
    host.wait_reason("WaitingForConfig")?;
    let with_token_file =
        format!("server: 127.0.0.1:1\nca-cert-hash: {WRONG_PIN}\ntoken-file: /srv/late/token\n");
    let mut slowest = seconds(0);
    for (path, content, reason, part) in [
        ("/etc/muster/config.d/a.yaml", "\nsever: x\n", "InvalidConfig", "a.yaml:2: unknown key sever"),
        ("/etc/muster/config.d/a.yaml", "role: gpu\nserver: x\n", "InvalidConfig", "no role gpu"),
        ("/etc/muster/config.d/a.yaml", &with_token_file, "ServerUnreachable", "127.0.0.1:1"),
        ("/srv/late/token", "no token", "InvalidConfig", "/srv/late/token: a token is"),
    ] {
        // Long enough for the pause between two attempts to pass a second.
        std::thread::sleep(seconds(3));
        host.write(path, content)?;
        let written = Instant::now();
        wait_message(&host, reason, part)?;
        slowest = slowest.max(written.elapsed());
    }
    lab.figure("slowest of 4 changes", format_args!("{} ms", slowest.as_millis()));
    ensure!(slowest < seconds(1), "a change was noticed only after {slowest:?}");
    Ok(())
}

fn a_name_an_address_and_the_sites_files_are_waited_for(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let config = cluster.config() + "wait-for-files: /run/site/done\nnode-ip: 10.78.0.0/24\n";
    let spec = cluster.worker()?.config(&config);
    let (name, address) = (spec.hostname.clone(), format!("10.78.0.{}", spec.address.octets()[3]));
    let host = lab.boot(spec.hostname("localhost"))?;
    for (awaited, fix) in [
        ("localhost", format!("hostname {name}")),
        ("/run/site/done", "mkdir /run/site; touch /run/site/done".to_owned()),
        ("10.78.0.0/24", format!("ip address add {address}/24 dev eth0")),
    ] {
        wait_message(&host, "WaitingForHost", awaited)?;
        ensure!(certificates_requested(&cluster, &host)? == 0, "it did not wait for {awaited}");
        host.sh(&fix)?;
    }
    let node = cluster.wait_ready_as(&host, &name)?;
    ensure!(node.internal_ip() == Some(&address), "its address is {:?}", node.internal_ip());
    Ok(())
}

fn the_config_url_is_asked_until_it_gives_a_live_token(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let site = Site::start(lab, cluster.network())?;
    let host =
        lab.boot(of_image(&cluster, &format!("{}config-url: {}", site.trust(), site.url("{mac}.yaml")))?)?;
    wait_message(&host, "WaitingForConfig", "answered 404")?;

    let name = format!("{}.yaml", host.spec().hardware.mac.replace(':', "-"));
    let document = format!("{}{ROLES}role: gpu\n", cluster.config());
    site.publish(
        &name,
        &document.replace(&cluster.token.to_string(), &cluster.expired_token()?.to_string()),
    )?;
    host.wait_reason("TokenRejected")?;
    site.publish(&name, &document)?;
    wait_role(&cluster, &host, host.name(), "gpu")?;

    // The node boots as it was while the URL is down, though all its settings came from there.
    site.host.power_off()?;
    host.reboot()?;
    let node = wait_joined(&cluster, &host)?;
    ensure!(node.label("pool") == Some("gpu"), "the labels are {}", node.0["metadata"]["labels"]);
    Ok(())
}

fn the_config_url_is_reached_by_proxy_with_the_systems_roots(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let site = Site::start(lab, cluster.network())?;
    site.publish("all", &cluster.config())?;
    // The host cannot resolve this name, so only the proxy reaches it.
    let config = format!("{}config-url: https://boot.{DOMAIN}:8443/all\n", site.key());
    let host = lab.boot(cluster.blank()?.config(&config).cni())?;
    let join = format!("HTTPS_PROXY=http://{}:3128 muster-agent join --timeout 2m", site.host.address());

    host.try_sh(&join)?.fails_with(3, "CaMismatch")?;
    ensure!(!site.requests()?.contains("GET"), "the key went to a server that nothing vouches for");
    host.write("/tmp/site.crt", site.host.read("/srv/ca.crt")?)?;
    host.sh("cat /tmp/site.crt >>/etc/ssl/certs/ca-certificates.crt")?;
    host.sh(&join)?;
    let requests = site.requests()?;
    ensure!(requests.contains("CONNECT boot.") && !requests.contains(":6443"), "the proxy saw:\n{requests}");
    cluster.wait_ready(&host).map(drop)
}
