//! Reads a node's certificate request, strictly.
//!
//! Parsers differ in what they pass over, and the cluster's is not ours. So what was understood is encoded
//! again, and a request counts only if it is those very bytes.

use std::net::IpAddr;

use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::prelude::FromDer;
use yasna::models::ObjectIdentifier;
use yasna::tags::{TAG_PRINTABLESTRING, TAG_UTF8STRING};
use yasna::{DERWriter, Tag};

const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const EXTENSION_REQUEST: &[u64] = &[1, 2, 840, 113_549, 1, 9, 14];
const ALTERNATIVE_NAMES: &[u64] = &[2, 5, 29, 17];
/// How the SubjectPublicKeyInfo of a P-256 key begins.
const P256: &[u8] =
    b"\x30\x59\x30\x13\x06\x07\x2a\x86\x48\xce\x3d\x02\x01\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07";

/// All that it asks for.
#[derive(Debug, PartialEq, Eq)]
pub struct NodeRequest {
    pub node: String,
    pub dns_names: Vec<String>,
    pub addresses: Vec<IpAddr>,
}

impl NodeRequest {
    pub fn parse(der: &[u8]) -> Result<Self, &'static str> {
        let parsed = X509CertificationRequest::from_der(der).ok().filter(|(rest, _)| rest.is_empty());
        let (_, request) = parsed.ok_or("it is not one PKCS #10 request")?;
        let info = &request.certification_request_info;
        if !info.subject_pki.raw.starts_with(P256) {
            return Err("its key is not P-256");
        }
        request.verify_signature().map_err(|_| "it is not signed by its own key")?;
        let name = info.subject.iter_common_name().next().and_then(|name| name.as_str().ok());
        let node = name.and_then(|name| name.strip_prefix("system:node:")).ok_or("its subject is no node")?;
        let mut read = Self { node: node.to_owned(), dns_names: Vec::new(), addresses: Vec::new() };
        for extension in request.requested_extensions().into_iter().flatten() {
            let ParsedExtension::SubjectAlternativeName(alternatives) = extension else { continue };
            for name in &alternatives.general_names {
                match *name {
                    GeneralName::DNSName(name) => read.dns_names.push(name.to_owned()),
                    GeneralName::IPAddress(bytes) => read.addresses.extend(address(bytes)),
                    _ => {}
                }
            }
        }
        let is_all = [TAG_UTF8STRING, TAG_PRINTABLESTRING]
            .iter()
            .any(|tag| read.encode(*tag, info.subject_pki.raw) == info.raw);
        is_all
            .then_some(read)
            .ok_or("it holds more than O=system:nodes, a node's name, DNS names and addresses")
    }

    fn encode(&self, text: Tag, key: &[u8]) -> Vec<u8> {
        let subject =
            [(ORGANIZATION, "system:nodes".to_owned()), (COMMON_NAME, format!("system:node:{}", self.node))];
        let write_subject = |writer: DERWriter<'_>| {
            writer.write_sequence(|parts| {
                for (kind, value) in &subject {
                    parts.next().write_set(|part| {
                        typed(part.next(), kind, |writer| tagged(writer, text, value.as_bytes()))
                    });
                }
            })
        };
        yasna::construct_der(|writer| {
            writer.write_sequence(|info| {
                info.next().write_u8(0);
                write_subject(info.next());
                info.next().write_der(key);
                info.next().write_tagged_implicit(Tag::context(0), |attributes| {
                    attributes.write_set(|attributes| {
                        if !self.dns_names.is_empty() || !self.addresses.is_empty() {
                            typed(attributes.next(), EXTENSION_REQUEST, |writer| {
                                self.write_extensions(writer)
                            });
                        }
                    })
                });
            })
        })
    }

    fn write_extensions(&self, writer: DERWriter<'_>) {
        let names = yasna::construct_der(|writer| {
            writer.write_sequence(|names| {
                self.dns_names.iter().for_each(|name| tagged(names.next(), Tag::context(2), name.as_bytes()));
                for address in &self.addresses {
                    match address {
                        IpAddr::V4(address) => tagged(names.next(), Tag::context(7), &address.octets()),
                        IpAddr::V6(address) => tagged(names.next(), Tag::context(7), &address.octets()),
                    }
                }
            })
        });
        writer.write_set(|values| {
            values.next().write_sequence(|all| {
                typed(all.next(), ALTERNATIVE_NAMES, |writer| writer.write_bytes(&names))
            })
        });
    }
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}

/// An object identifier and its value.
fn typed(writer: DERWriter<'_>, kind: &[u64], write_value: impl FnOnce(DERWriter<'_>)) {
    writer.write_sequence(|pair| {
        pair.next().write_oid(&ObjectIdentifier::from_slice(kind));
        write_value(pair.next());
    });
}

fn tagged(writer: DERWriter<'_>, tag: Tag, bytes: &[u8]) {
    writer.write_tagged_implicit(tag, |writer| writer.write_bytes(bytes));
}
