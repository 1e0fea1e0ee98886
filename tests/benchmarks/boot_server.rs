//! A rack's downloads, all at once: `serve` beside nginx. Each machine is a curl with an address of its own.

use anyhow::{Result, ensure};
use muster_lab::runner::Scenario;
use muster_lab::{Host, HostSpec, Lab, scenario};

use crate::samples::{at_least, at_most, take_turns};

pub const SCENARIOS: &[Scenario] = &[scenario!(two_hundred_machines).alone()];

const MACHINES: usize = 200;
const OF_SERVE: u16 = 9445;
const OF_NGINX: u16 = 8080;
const NGINX: &str = r"worker_processes auto; events { worker_connections 1024; }
http { sendfile on; tcp_nopush on; access_log off;
  server { listen 8080 backlog=4096;
    location ~ /([^/]+\.efi)$ { alias /usr/lib/ipxe/snponly.efi; }
    location ~ /([^/]+)$ { alias /srv/image/$1; } } }";

/// `fetch` is run for each machine, with `$n` its number and `$mac` its folder. Gives the bytes and the seconds.
fn all_at_once(rack: &Host, fetch: &str) -> Result<(f64, f64)> {
    // Through `echo`, as curl writes a byte at a time, and the machines' lines would mix.
    let output = rack.try_sh(&format!(
        "get() {{ echo \"$(curl -fsS --interface 10.78.0.$n -w '%{{stderr}}%{{size_download}}\\n' \"$@\" 2>&1 >/dev/null)\"; }}
         for n in $(seq {MACHINES}); do mac=52-54-00-78-00-$(printf %02x $n); {fetch} & done; wait"
    ))?;
    let sizes: Result<Vec<f64>, _> = output.stdout.lines().map(str::parse).collect();
    ensure!(sizes.is_ok(), "a transfer failed: {output}");
    Ok((sizes?.iter().sum(), output.elapsed.as_secs_f64()))
}

fn two_hundred_machines(lab: &Lab) -> Result<()> {
    let network = lab.network()?;
    let (server, rack) = (lab.boot(HostSpec::new(&network)?)?, lab.boot(HostSpec::new(&network)?)?);
    rack.sh(&format!("seq -f 'address add 10.78.0.%g/32 dev eth0' {MACHINES} | ip -batch -"))?;
    server.make_stand_in_image("/srv/image", "amd64", [12, 25, 250])?;
    let rows: String = (1..=MACHINES).map(|n| format!("m{n},52:54:00:78:00:{n:02x}\n")).collect();
    server.write("/etc/muster/nodes.csv", format!("name,mac\n{rows}"))?;
    server.write(
        "/etc/muster/serve.yaml",
        "admit: identity\ninventory: nodes.csv\nboot: {image: /srv/image}\n",
    )?;
    server.write("/root/nginx.conf", NGINX)?;
    server.sh("ip route add 10.78.0.0/24 dev eth0; systemctl start muster-serve; systemd-run -q --service-type=forking nginx -c /root/nginx.conf")?;
    let at = server.address();
    let id = rack
        .sh(&format!("curl -fsS {at}:{OF_SERVE}/52-54-00-78-00-01/boot.ipxe | grep ^initrd | cut -d/ -f5"))?;
    let size = |files: &str| -> Result<f64> {
        Ok(server.sh(&format!("cat {files} | wc -c"))?.parse::<f64>()? * MACHINES as f64)
    };

    let (bytes, seconds) =
        all_at_once(&rack, &format!("get --tftp-blksize 1468 tftp://{at}/$mac/ipxe-amd64.efi"))?;
    ensure!(bytes == size("/usr/lib/ipxe/snponly.efi")?, "TFTP gave {bytes} bytes");
    lab.figure("the loader by TFTP, seconds", format_args!("{seconds:.1}"));

    let expected =
        size("/usr/lib/ipxe/snponly.efi /srv/image/vmlinuz /srv/image/initrd.img /srv/image/root.squashfs")?;
    let [serve, nginx] = take_turns([OF_SERVE, OF_NGINX], |port| {
        let files = format!("{{ipxe-amd64.efi,{id}/vmlinuz,{id}/initrd.img,{id}/root.squashfs}}");
        let (bytes, seconds) = all_at_once(&rack, &format!("get \"http://{at}:{port}/$mac/{files}\""))?;
        ensure!(bytes == expected, "port {port} gave {bytes} bytes of {expected}");
        Ok(bytes / 1e6 / seconds)
    })?;
    lab.figure("serve, MB/s", &serve);
    lab.figure("nginx, MB/s", &nginx);
    lab.figure("serve's share", at_least(serve.median() / nginx.median(), 0.8));
    lab.figure("its peak, MB", at_most(server.memory("muster-serve", "VmHWM")?, 100.0));
    Ok(())
}
