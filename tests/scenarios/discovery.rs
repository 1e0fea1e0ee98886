//! DHCP, DNS and the cluster itself give addresses, and never trust.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{HostSpec, Lab, eventually, scenario, seconds, within};

use crate::site::*;
use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(dhcp_by_each_client_and_a_baked_config_pin),
    scenario!(srv_records_and_a_baked_pin),
    scenario!(an_answer_that_names_the_wrong_server_gets_no_secret),
    scenario!(a_silent_name_server_costs_only_seconds),
    scenario!(a_remembered_address_serves_while_the_vip_is_down).long(),
];

/// Each asks for option 224 as docs/discovery.md says, except NetworkManager, which cannot.
const DHCLIENT: &str = "printf 'option muster code 224 = text;\\nalso request muster;\\n' >>/etc/dhcp/dhclient.conf; dhclient eth0";
const NETWORKD: &str = "printf '[Match]\\nName=eth0\\n[Network]\\nDHCP=ipv4\\n[DHCPv4]\\nRequestOptions=224\\n' \
                        >/etc/systemd/network/eth0.network; systemctl restart systemd-networkd";
const NETWORK_MANAGER: &str = "systemctl unmask NetworkManager; systemctl start NetworkManager
                               nmcli device set eth0 managed yes
                               nmcli connection add type ethernet ifname eth0 con-name lab ipv6.method disabled
                               nmcli connection up lab";

fn dhcp_by_each_client_and_a_baked_config_pin(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let site = Site::start(lab, cluster.network())?;
    let machine = || of_image(&cluster, &site.trust()).map(HostSpec::without_address);
    let (by_mac, by_serial, by_subnet) = (machine()?, machine()?, machine()?);
    let roles = format!(
        "roles:
           gpu: {{match: {{mac: {}}}, labels: {{pool: gpu}}, taints: ['gpu=true:NoSchedule']}}
           db: {{match: {{serial: {}, uuid: {}}}, labels: {{pool: db}}}}
           web: {{match: {{subnet: 10.77.0.0/24}}, labels: {{pool: web}}}}",
        by_mac.hardware.mac, by_serial.hardware.serial, by_serial.hardware.uuid
    );
    site.publish("all", &format!("ca-cert-hash: {}\ntoken: {}\n{roles}", cluster.pin, cluster.token))?;
    let option = format!("224,\"server={} config-url={}\"", cluster.vip, site.url("{mac}/all"));
    let options = format!(
        "dhcp-option={option}\ndhcp-mac=set:forced,{}\ndhcp-option-force=tag:forced,{option}",
        by_subnet.hardware.mac
    );
    site.announce(&[&by_mac, &by_serial, &by_subnet], &options)?;

    let mut hosts = Vec::new();
    for (spec, client, role) in
        [(by_mac, DHCLIENT, "gpu"), (by_serial, NETWORKD, "db"), (by_subnet, NETWORK_MANAGER, "web")]
    {
        let host = lab.boot(spec)?;
        host.wait_reason("WaitingForConfig")?;
        host.sh(client)?;
        hosts.push((host, role));
    }
    hosts.iter().try_for_each(|(host, role)| wait_role(&cluster, host, host.name(), role).map(drop))
}

fn srv_records_and_a_baked_pin(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let site = Site::start(lab, cluster.network())?;
    // The API server's certificate is for its host's name, and the first target is dead.
    let api = cluster.host().name();
    let records = format!(
        "host-record={api},{api}.{DOMAIN},{}\nsrv-host=_muster-api._tcp.{DOMAIN},boot.{DOMAIN},1,10\n\
         srv-host=_muster-api._tcp.{DOMAIN},{api},6443,20\nsrv-host=_muster-config._tcp.{DOMAIN},boot.{DOMAIN},8443",
        cluster.vip
    );
    site.announce(&[], &records)?;
    let roles = "roles:
      gpu: {match: {hostname: '*-gpu-*'}, labels: {pool: gpu}, taints: ['gpu=true:NoSchedule']}
      web: {match: {hostname: '*'}, labels: {pool: web}}";
    let settings = format!("ca-cert-hash: {}\ntoken: {}\n{roles}", cluster.pin, cluster.token);
    site.publish("config", &settings)?;

    let mut hosts = Vec::new();
    // Two hosts of an image with the config pin, and one of an image with the cluster's.
    for (baked, role) in [(site.trust(), "gpu"), (site.trust(), "web"), (settings, "web")] {
        let spec = of_image(&cluster, &baked)?.file("/etc/resolv.conf", site.resolv_conf());
        let name = format!("{}-{role}-1", spec.hostname);
        hosts.push((lab.boot(spec.hostname(&name))?, role));
    }
    hosts.iter().try_for_each(|(host, role)| wait_role(&cluster, host, host.name(), role).map(drop))?;
    let requests = site.requests()?;
    let fetched =
        hosts.iter().map(|(host, _)| requests.contains(&format!("{} GET /v1/config 200", host.address())));
    ensure!(fetched.eq([true, true, false]), "the site saw:\n{requests}");
    Ok(())
}

/// The servers are real, and are simply not the ones that the host's pins name.
fn an_answer_that_names_the_wrong_server_gets_no_secret(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let site = Site::start(lab, cluster.network())?;
    site.publish("config", &cluster.config())?;
    // That even the system's roots vouch for the server does not help a discovered URL.
    let spec = cluster
        .blank()?
        .without_address()
        .file("/etc/ssl/certs/ca-certificates.crt", site.host.read("/srv/ca.crt")?);
    let (api, pin, url) = (cluster.host().name(), &cluster.pin, site.url("config"));
    let by_dhcp = format!(
        "dhcp-option-force=224,\"server={api} config-url={url} ca-cert-hash={pin} trust-on-first-use=true\""
    );
    let by_dns = format!(
        "srv-host=_muster-api._tcp.{DOMAIN},{api},6443\nsrv-host=_muster-config._tcp.{DOMAIN},boot.{DOMAIN},8443"
    );
    let host = lab.boot(spec)?;
    for answer in [by_dhcp, by_dns] {
        site.announce(
            &[host.spec()],
            &format!("host-record={api},{api}.{DOMAIN},{}\n{answer}", cluster.vip),
        )?;
        host.sh("dhclient -r eth0; dhclient eth0")?;
        for (settings, shown) in [
            (format!("{}config-ca-cert-hash: {WRONG_PIN}", site.key()), &site.pin),
            (site.key(), &site.pin),
            (format!("token: {}\nca-cert-hash: {WRONG_PIN}", cluster.token), pin),
            (format!("token: {}", cluster.token), pin),
        ] {
            host.write(BAKED, settings)?;
            let refused = host.agent("join --timeout 1m")?.fails_with(3, "CaMismatch")?;
            ensure!(refused.mentions(shown), "it did not meet the server with {shown}: {refused}");
        }
    }
    ensure!(site.requests()?.is_empty(), "the config server was sent:\n{}", site.requests()?);
    let requests = cluster.requests_from(&host)?;
    let is_anonymous = !requests.is_empty() && requests.iter().all(|r| r.user == "system:anonymous");
    ensure!(is_anonymous, "the API server was sent: {requests:#?}");
    ensure_not_joined(&host)
}

fn a_silent_name_server_costs_only_seconds(lab: &Lab) -> Result<()> {
    let resolv_conf = "nameserver 127.0.0.1\nsearch a.test b.test c.test\noptions timeout:30 attempts:5\n";
    let host = lab.boot(HostSpec::new(&lab.network()?)?.file("/etc/resolv.conf", resolv_conf))?;
    host.sh("nft 'add table ip lab; add chain ip lab in { type filter hook input priority 0; }'
             nft 'add rule ip lab in udp dport 53 counter drop'")?;
    let shown = host.agent("config show")?.exits(0)?;
    ensure!(!host.sh("nft list table ip lab")?.contains("packets 0 "), "it never asked the name server");
    lab.figure("discovery gave up after", format_args!("{:.1?}", shown.elapsed));
    ensure!(shown.elapsed < seconds(15), "it waited too long: {shown}");
    Ok(())
}

fn a_remembered_address_serves_while_the_vip_is_down(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let host = boot_joined(lab, &cluster, cluster.worker()?)?;
    let workload = Workload::start(&cluster, &host)?;
    let kubelet_uses = |address: std::net::Ipv4Addr| {
        ensure!(host.read(KUBECONFIG)?.contains(&format!("//{address}:6443")), "it does not use {address}");
        Ok(())
    };
    host.sh(&format!("ip route add unreachable {}", cluster.vip))?;
    within(seconds(180), "the control plane's own address", || kubelet_uses(cluster.host().address()))?;
    wait_for_heartbeat(&cluster, &host)?;
    wait_joined(&cluster, &host)?;

    host.sh(&format!("ip route del unreachable {}; systemctl restart muster-agent", cluster.vip))?;
    eventually("the VIP", || kubelet_uses(cluster.vip))?;
    wait_joined(&cluster, &host)?;
    workload.ensure_still_running()
}
