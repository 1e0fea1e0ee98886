//! What a site's own DHCP server must say, where no proxy answers.

use std::net::SocketAddrV4;

use super::answer::SCRIPT;
use super::loader::Loader;

pub fn lines(address: SocketAddrV4) -> String {
    let (ip, url) = (address.ip(), format!("http://{address}"));
    let [bios, amd64, arm64] = Loader::ALL.map(Loader::name);
    format!(
        r#"# For dnsmasq:
dhcp-userclass=set:ipxe,iPXE
dhcp-match=set:bios,option:client-arch,0
dhcp-match=set:amd64,option:client-arch,7
dhcp-match=set:amd64,option:client-arch,9
dhcp-match=set:arm64,option:client-arch,11
dhcp-boot=tag:!ipxe,tag:bios,{bios},,{ip}
dhcp-boot=tag:!ipxe,tag:amd64,{amd64},,{ip}
dhcp-boot=tag:!ipxe,tag:arm64,{arm64},,{ip}
dhcp-boot=tag:ipxe,{url}/{SCRIPT}
# For any other, such as Kea or a router, set the next server to {ip}, and the boot file to the first that fits:
#   user class (option 77) iPXE: {url}/{SCRIPT}
#   architecture (option 93) 0: {bios}
#   architecture 7 or 9: {amd64}
#   architecture 11: {arm64}
#   architecture 16, with option 60 set to HTTPClient: {url}/{amd64}
#   architecture 19, likewise: {url}/{arm64}"#
    )
}
