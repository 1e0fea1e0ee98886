//! ProxyDHCP: what to boot, and never an address. Nothing here does I/O.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use dhcproto::Encodable;
use dhcproto::v4::borrowed::{self, DhcpOptionIterator};
use dhcproto::v4::{DhcpOption, Message, MessageType, Opcode, OptionCode, UnknownOption};
use itertools::Itertools;

use super::loader::Loader;

pub const SERVER_PORT: u16 = 67;
/// Where firmware asks a proxy again, once it has its address.
pub const PROXY_PORT: u16 = 4011;
const CLIENT_PORT: u16 = 68;
/// Some relays drop a shorter packet.
const LEAST_BYTES: usize = 300;

const MESSAGE_TYPE: u8 = 53;
const VENDOR_CLASS: u8 = 60;
const USER_CLASS: u8 = 77;
const RELAY_INFORMATION: u8 = 82;
const ARCHITECTURE: u8 = 93;
const MACHINE_UUID: u8 = 97;
const IPXE: u8 = 175;
/// Within that option, what the build can do.
const HAS_HTTP: u8 = 19;
const HAS_BZIMAGE: u8 = 24;
const HAS_EFI: u8 = 36;

/// A request of firmware or iPXE for something to boot.
pub struct Ask<'a> {
    pub mac: String,
    /// `None` for firmware that no loader runs on.
    pub loader: Option<Loader>,
    pub client: Client,
    packet: borrowed::Message<'a>,
    options: HashMap<u8, Vec<u8>>,
    port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Pxe,
    HttpBoot,
    /// One that can run our script. Any other counts as firmware, and gets a better one.
    Ipxe,
}

impl<'a> Ask<'a> {
    /// `port` is ours. A request on port 67 is for the site's own server.
    pub fn parse(bytes: &'a [u8], port: u16) -> Option<Self> {
        // `chaddr` panics on some other lengths.
        let packet = borrowed::Message::new(bytes)
            .ok()
            .filter(|it| it.opcode() == Opcode::BootRequest && it.hlen() == 6)?;
        let options: HashMap<u8, _> =
            packet.opts().map(|option| (option.code().into(), option.data().to_vec())).collect();
        let option = |code| options.get(&code).map_or(&[][..], Vec::as_slice);
        match (port, MessageType::from(*option(MESSAGE_TYPE).first()?)) {
            (SERVER_PORT, MessageType::Discover)
            | (PROXY_PORT, MessageType::Request | MessageType::Inform) => {}
            _ => return None,
        }
        let features: Vec<u8> =
            DhcpOptionIterator::new(option(IPXE)).map(|feature| feature.code().into()).collect();
        let is_able =
            features.contains(&HAS_HTTP) && (features.contains(&HAS_BZIMAGE) || features.contains(&HAS_EFI));
        let client = match option(VENDOR_CLASS) {
            class if class.starts_with(b"HTTPClient") => Client::HttpBoot,
            class if !class.starts_with(b"PXEClient") => return None,
            _ if is_able || (features.is_empty() && option(USER_CLASS) == b"iPXE") => Client::Ipxe,
            _ => Client::Pxe,
        };
        let loader = match option(ARCHITECTURE) {
            [] | [0, 0, ..] => Some(Loader::Bios),
            [0, 7 | 9 | 16, ..] => Some(Loader::Amd64),
            [0, 11 | 19, ..] => Some(Loader::Arm64),
            _ => None,
        };
        let mac = packet.chaddr().iter().map(|byte| format!("{byte:02x}")).join(":");
        Some(Self { mac, loader, client, packet, options, port })
    }

    pub fn reply_to(&self, sender: SocketAddrV4) -> SocketAddrV4 {
        match self.packet.giaddr() {
            _ if self.port == PROXY_PORT => sender,
            Ipv4Addr::UNSPECIFIED => SocketAddrV4::new(Ipv4Addr::BROADCAST, CLIENT_PORT),
            relay => SocketAddrV4::new(relay, SERVER_PORT),
        }
    }

    /// `file` is a name on `server`'s TFTP, or a URL.
    pub fn reply(&self, server: Ipv4Addr, file: &str) -> Option<Vec<u8>> {
        let (packet, none) = (&self.packet, Ipv4Addr::UNSPECIFIED);
        let mut reply = Message::new_with_id(
            packet.xid(),
            packet.ciaddr(),
            none,
            server,
            packet.giaddr(),
            packet.chaddr(),
        );
        // `set_fname` panics on a longer one.
        reply.set_opcode(Opcode::BootReply).set_fname(Some(file).filter(|file| file.len() < 128)?.as_bytes());
        let is_offer = self.port == SERVER_PORT;
        // With no address offered, a relay has nowhere else to send it.
        reply.set_flags(if is_offer { packet.flags().set_broadcast() } else { packet.flags() });

        let raw = |code: u8, data: &[u8]| {
            DhcpOption::Unknown(UnknownOption::new(OptionCode::from(code), data.to_vec()))
        };
        let echoed = [MACHINE_UUID, RELAY_INFORMATION].map(|code| Some(raw(code, self.options.get(&code)?)));
        let particular = match (self.client, self.loader) {
            // A priority, so that a file in the site's lease does not win.
            (Client::Ipxe, _) => Some(raw(IPXE, &[1, 1, 1])),
            // No menu: take the file. UEFI must not get this, and then asks on port 4011.
            (Client::Pxe, Some(Loader::Bios)) => Some(DhcpOption::VendorExtensions(vec![6, 1, 8, 255])),
            _ => None,
        };
        let class = if self.client == Client::HttpBoot { "HTTPClient" } else { "PXEClient" };
        let always = [
            DhcpOption::MessageType(if is_offer { MessageType::Offer } else { MessageType::Ack }),
            DhcpOption::ServerIdentifier(server),
            DhcpOption::ClassIdentifier(class.into()),
        ];
        let options = always.into_iter().chain(particular).chain(echoed.into_iter().flatten());
        // Under its proper code, or the relay's option is written twice.
        reply.set_opts(options.map(|option| (u8::from(OptionCode::from(&option)).into(), option)).collect());
        let mut bytes = reply.to_vec().ok()?;
        bytes.resize(bytes.len().max(LEAST_BYTES), 0);
        Some(bytes)
    }
}
