//! Which machine gets what, by DHCP, TFTP and HTTP alike.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use itertools::Itertools;

use super::dhcp::{Ask, Client};
use super::image::Image;
use super::loader::Loader;
use super::progress::Obstacle;
use crate::config::mac;
use crate::model::NodeType;
use crate::model::boot_image::{DIRECT_INITRD, INITRD, KERNEL, ROOT};
use crate::serve::Service;

pub const SCRIPT: &str = "boot.ipxe";
/// Under UEFI, iPXE looks for this beside itself.
const FIRST_SCRIPT: &str = "autoexec.ipxe";
/// Only dracut's initrd sets up the network as these say.
const FOR_DRACUT: [&str; 5] = ["ip=", "vlan=", "bond=", "bridge=", "team="];

pub enum Body {
    Bytes(Bytes),
    OfImage { image: Arc<Image>, name: String, mac: String },
}

#[cfg(any(test, feature = "fuzzing"))]
impl Body {
    /// All of it at once, which the service itself never holds.
    pub fn read(self) -> Option<Vec<u8>> {
        match self {
            Self::Bytes(bytes) => Some(bytes.to_vec()),
            Self::OfImage { image, name, .. } => {
                let (file, length) = image.file(&name)?;
                let mut bytes = vec![0; length.try_into().ok()?];
                std::os::unix::fs::FileExt::read_exact_at(file, &mut bytes, 0).ok().map(|()| bytes)
            }
        }
    }
}

/// What one machine boots.
struct Target {
    name: String,
    image: Arc<Image>,
    arguments: String,
}

/// `None` for a machine that is not booted. Where that needs a person, the view is told.
fn target(service: &mut Service, mac: &str, from: Option<IpAddr>, now: Instant) -> Option<Target> {
    let (site, boot) = (&service.site, &mut service.boot);
    let Some(entry) = site.inventory.with_mac(mac) else {
        boot.progress.unlisted(mac, from, now);
        return None;
    };
    let role = site.settings.expected_role(entry);
    let is_control_plane =
        site.settings.node.settings_of(role.as_deref()).node_type == NodeType::ControlPlane;
    let of_role = site
        .settings
        .boot
        .as_ref()?
        .of(role.as_deref(), is_control_plane)
        .filter(|_| entry.retired.is_none())?;
    let Some(image) = boot.library.current(of_role.image) else {
        let obstacle = Obstacle::new(
            format!("there is no sound image in {}", of_role.image.display()),
            "see the service's faults",
        );
        boot.progress.blocked(mac, obstacle, now);
        return None;
    };
    let state_disk = of_role.state_disk.map(|disk| format!(" muster.state-disk={disk}")).unwrap_or_default();
    Some(Target { name: entry.name.clone(), image, arguments: of_role.arguments + &state_disk })
}

fn base_url(service: &Service) -> Option<String> {
    service.boot.address.map(|address| format!("http://{address}"))
}

/// A machine's files are below this, so that each request tells whose it is.
fn folder(mac: &str) -> String {
    mac.replace(':', "-")
}

/// The reply to a DHCP request, if it gets one.
pub fn offer(service: &mut Service, ask: &Ask<'_>, now: Instant) -> Option<Vec<u8>> {
    let Target { image, .. } = target(service, &ask.mac, None, now)?;
    let obstacle = match ask.loader {
        None => Obstacle::new(
            "its firmware is no BIOS, and no UEFI for amd64 or arm64".to_owned(),
            "choose another boot mode in its set-up",
        ),
        Some(loader) if loader.processor() != image.processor => Obstacle::new(
            format!("it has an {} processor, and its image is for {}", loader.processor(), image.processor),
            "give it a role that names another image under boot.roles",
        ),
        Some(loader) if ask.client != Client::Ipxe && service.boot.library.loader(loader).is_none() => {
            Obstacle::new(loader.lack(), "then restart the machine")
        }
        Some(loader) => {
            let (base, folder) = (base_url(service)?, folder(&ask.mac));
            let file = match ask.client {
                Client::Ipxe => format!("{base}/{folder}/{SCRIPT}"),
                Client::HttpBoot => format!("{base}/{folder}/{}", loader.name()),
                Client::Pxe => format!("{folder}/{}", loader.name()),
            };
            service.boot.progress.asked(&ask.mac, now);
            return ask.reply(*service.boot.address?.ip(), &file);
        }
    };
    service.boot.progress.blocked(&ask.mac, obstacle, now);
    None
}

/// All that TFTP serves. The path is only compared, and never reaches a file system.
pub fn loader(service: &mut Service, path: &str, peer: IpAddr, now: Instant) -> Option<Bytes> {
    let path = path.trim_start_matches('/');
    let (folder, name) = path.split_once('/').unwrap_or(("", path));
    let bytes = if name == FIRST_SCRIPT {
        // It spares iPXE's prompt, and its wait for an IPv6 router.
        script(&format!("ifconf --configurator dhcp && {} || autoboot", chain(service)?))
    } else {
        service.boot.library.loader(Loader::named(name)?)?
    };
    if folder.is_empty() {
        // The site's DHCP server cannot put a MAC in the name.
        return Some(bytes).filter(|_| leaves_dhcp_to_the_site(service));
    }
    let mac = mac(folder)?;
    target(service, &mac, Some(peer), now)?;
    service.boot.progress.took_loader(&mac, now);
    Some(bytes)
}

/// All that HTTP serves.
pub fn file(service: &mut Service, path: &str, peer: IpAddr, now: Instant) -> Option<Body> {
    match path.strip_prefix('/')?.split('/').collect::<Vec<_>>()[..] {
        [SCRIPT] => Some(Body::Bytes(script(&chain(service)?))),
        [folder, SCRIPT] => {
            let mac = mac(folder)?;
            let target = target(service, &mac, Some(peer), now)?;
            service.boot.progress.runs_loader(&mac, peer, now);
            Some(Body::Bytes(script(&commands(service, &mac, &target)?)))
        }
        [folder, id, name] => {
            let (mac, image) = (mac(folder)?, service.boot.library.with_id(id)?);
            service.site.inventory.with_mac(&mac).filter(|entry| entry.retired.is_none())?;
            Some(Body::OfImage { image, name: name.to_owned(), mac })
        }
        _ => loader(service, path, peer, now).map(Body::Bytes),
    }
}

fn script(lines: &str) -> Bytes {
    format!("#!ipxe\n{lines}\n").into()
}

/// To the script of the card that iPXE has set up.
fn chain(service: &Service) -> Option<String> {
    Some(format!("chain {}/${{netX/mac:hexhyp}}/{SCRIPT}", base_url(service)?))
}

fn leaves_dhcp_to_the_site(service: &Service) -> bool {
    service.site.settings.boot.as_ref().is_some_and(|boot| !boot.answers_dhcp)
}

/// Every URL in them has the image's id, so a machine gets all its files from one build.
fn commands(service: &Service, mac: &str, Target { name, image, arguments }: &Target) -> Option<String> {
    let (folder, site) = (folder(mac), &service.site);
    let files = format!("{}/{folder}/{}", base_url(service)?, image.id);
    let wants_dracut =
        arguments.split(' ').any(|word| FOR_DRACUT.iter().any(|start| word.starts_with(start)));
    let (initrd, network) = if wants_dracut || image.file(DIRECT_INITRD).is_none() {
        (INITRD, String::new())
    } else {
        let address = "rd.muster.address=${netX/ip}/${netX/netmask} rd.muster.gateway=${netX/gateway}";
        (DIRECT_INITRD, format!("rd.muster.mac={mac} {address}"))
    };
    let listen = site.settings.listen;
    let own: Ipv4Addr = *service.boot.address?.ip();
    let config = if listen.ip().is_unspecified() { SocketAddr::from((own, listen.port())) } else { listen };
    let kernel = format!(
        "kernel {files}/{KERNEL} initrd={initrd} root=live:{files}/{ROOT} {} {network} BOOTIF=01-{folder} \
         systemd.hostname={name} muster.config-url=https://{config}/v1/config muster.config-ca-cert-hash={} {arguments}",
        image.arguments, site.identity.pin
    );
    Some(format!("{}\ninitrd {files}/{initrd}\nboot", kernel.split_whitespace().join(" ")))
}
