//! `serve`'s network boot under its unit, asked by scripted firmware and by curl. The images are stand-ins.

use anyhow::{Result, ensure};
use muster_lab::config_service::{BY_IDENTITY, INVENTORY, SERVE_CONFIG, Service};
use muster_lab::runner::Scenario;
use muster_lab::{Host, HostSpec, Lab, eventually, scenario};

use crate::racks::wait_for;
use crate::support::ensure_mentions;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(each_kind_of_firmware_gets_its_loader_and_a_stranger_nothing),
    scenario!(beside_a_dhcp_server_on_its_host_it_prints_lines_that_work),
];

const PC: &str = "52:54:00:78:00:01";
const ARM: &str = "52:54:00:78:00:02";
const RETIRED: &str = "52:54:00:78:00:03";
const STRANGER: &str = "52:54:00:78:00:04";
const CONFIG: &str =
    "node: {roles: {arm: {}}}\nboot:\n  image: /srv/amd64\n  roles: {arm: {image: /srv/arm64}}\n";

/// A server that is set up and not started, and a machine.
fn site(lab: &Lab) -> Result<(Host, Host)> {
    let network = lab.network()?;
    let server = lab.boot(HostSpec::new(&network)?)?;
    ["amd64", "arm64"]
        .iter()
        .try_for_each(|kind| server.make_stand_in_image(&format!("/srv/{kind}"), kind, [1, 1, 9]))?;
    server.write(
        INVENTORY,
        format!("name,mac,role,state\npc,{PC},,\narm,{ARM},arm,\nold,{RETIRED},,retired\n"),
    )?;
    Ok((server, lab.boot(HostSpec::new(&network)?.file("/root/firmware.py", include_str!("firmware.py")))?))
}

/// The server and the file of the reply; empty if none comes.
fn ask(machine: &Host, arguments: &str) -> Result<String> {
    machine.sh(&format!("python3 /root/firmware.py {arguments}"))
}

/// Fails unless the reply leads to this file of the iPXE package.
fn ensure_leads_to(server: &Host, machine: &Host, arguments: &str, file: &str) -> Result<()> {
    let reply = eventually("a reply", || {
        ask(machine, arguments).and_then(|reply| ensure_mentions(&reply, " ").map(|()| reply))
    })?;
    let url = reply
        .split_once(" http")
        .map_or_else(|| format!("tftp://{}", reply.replace(' ', "/")), |(_, rest)| format!("http{rest}"));
    let found = machine.sh(&format!("curl -fsS {url} | sha256sum"))?;
    ensure!(
        found == server.sh(&format!("sha256sum </usr/lib/ipxe/{file}"))?,
        "{arguments}: {url} is not {file}"
    );
    Ok(())
}

fn each_kind_of_firmware_gets_its_loader_and_a_stranger_nothing(lab: &Lab) -> Result<()> {
    let (server, machine) = site(lab)?;
    Service::start(&server, &format!("{BY_IDENTITY}{CONFIG}"))?;
    let (at, process) = (server.address(), server.unit("muster-serve", "MainPID")?);
    for (arguments, file) in [
        (format!("{PC} 0 pxe"), "undionly.kpxe"),
        (format!("{PC} 7 pxe {at}:4011"), "snponly.efi"),
        (format!("{PC} 16 http"), "snponly.efi"),
        (format!("{PC} 9 pxe {at}:67 {}", machine.address()), "snponly.efi"),
        (format!("{ARM} 11 pxe {at}:4011"), "ipxe-arm64.efi"),
        (format!("{ARM} 19 http"), "ipxe-arm64.efi"),
    ] {
        ensure_leads_to(&server, &machine, &arguments, file)?;
    }
    for mac in [STRANGER, RETIRED] {
        ensure!(ask(&machine, &format!("{mac} 0 pxe"))?.is_empty(), "{mac} was answered");
    }
    wait_for(&server, STRANGER, "/reason", "Unlisted")?;

    let folder = PC.replace(':', "-");
    for path in ["undionly.kpxe", "/etc/muster/serve.pem", &format!("{folder}/../../etc/passwd")] {
        machine.try_sh(&format!("curl -sS --path-as-is tftp://{at}/{path}"))?.fails_with(68, "Not Found")?;
    }
    machine.try_sh(&format!("curl -sS -T /etc/hosts tftp://{at}/{folder}/undionly.kpxe"))?.exits(69)?;
    machine.sh(&format!(
        r"for packet in '' '\0\1' '\0\1x\0octet\0blksize\0' '\377\377'; do bash -c 'printf $0 >/dev/udp/{at}/69' $packet || :; done"
    ))?;

    // As iPXE and the initrd go on, on one connection.
    let script = ask(&machine, &format!("{PC} 0 ipxe"))?.replacen(&format!("{at} "), "", 1);
    let found = machine
        .sh(&format!("curl -fsS $(curl -fsS {script} | grep -o 'http://[^ ]*' | sort) | sha256sum"))?;
    ensure!(
        found == server.sh("cd /srv/amd64; cat initrd.img root.squashfs vmlinuz | sha256sum")?,
        "the files differ"
    );
    wait_for(&server, PC, "/boot/stage", "root")?;
    ensure_mentions(&server.agent("fleet pc")?.text()?, "Boot: asked 0 s, loader")?;
    ensure_leads_to(&server, &machine, &format!("{PC} 0 pxe"), "undionly.kpxe")?;
    ensure!(server.unit("muster-serve", "MainPID")? == process, "the service was restarted");
    Ok(())
}

fn beside_a_dhcp_server_on_its_host_it_prints_lines_that_work(lab: &Lab) -> Result<()> {
    let (server, machine) = site(lab)?;
    server.write(SERVE_CONFIG, format!("{BY_IDENTITY}{CONFIG}"))?;
    server.sh("muster-agent serve --check | grep ^dhcp- >/root/dnsmasq.conf
        systemd-run -q dnsmasq --no-daemon --port=0 --no-ping --dhcp-range=10.77.0.200,10.77.0.250 --conf-file=/root/dnsmasq.conf")?;
    eventually("dnsmasq to answer", || ensure_mentions(&ask(&machine, &format!("{PC} 0 pxe"))?, "undionly"))?;
    server.agent("serve")?.fails_with(2, "set `dhcp: off`")?;

    let service = Service::start(&server, &format!("{BY_IDENTITY}{CONFIG}  dhcp: off\n"))?;
    for (architecture, file) in [(0, "undionly.kpxe"), (7, "snponly.efi"), (11, "ipxe-arm64.efi")] {
        ensure_leads_to(&server, &machine, &format!("{PC} {architecture} pxe"), file)?;
    }
    let first = ask(&machine, &format!("{PC} 0 ipxe"))?;
    let follow = |mac: &str| {
        let url = first.split(' ').nth(1).unwrap_or_default();
        machine.try_sh(&format!(
            "curl -fsS $(curl -fsS {url} | sed -n 's/^chain //; s/${{.*}}/{}/p')",
            mac.replace(':', "-")
        ))
    };
    ensure_mentions(&follow(PC)?.text()?, &service.pin)?;
    follow(STRANGER)?.fails_with(22, "404")?;

    server.write(
        SERVE_CONFIG,
        format!("{BY_IDENTITY}{CONFIG}  dhcp: off\n  ipxe: /srv/empty\n  port: 8080\n"),
    )?;
    service.wait_fault("`apt install ipxe`")?;
    eventually("the new port", || machine.sh(&format!("curl -fsS {}:8080/boot.ipxe", server.address())))
        .map(drop)
}
