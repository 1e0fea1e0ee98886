//! What is read in admitting a machine by its identity.

use std::io::{self, Read, Write};

use muster_agent::attest::{Recipient, Tpm};
use muster_agent::model::{Binary, Challenge, Covered};
use muster_agent::serve::{self, Challenger, NodeRequest, Options};

use crate::sandbox::*;

fn challenger() -> Challenger {
    Challenger::new(b"key", "0".repeat(64).parse().unwrap())
}

/// The body of a request for a challenge.
pub fn public_key(input: &[u8]) -> bool {
    let Ok(key) = serde_json::from_slice(input) else { return false };
    if let Ok(challenge) = challenger().challenge(&key, 0) {
        let fingerprint = Recipient::new(&key).unwrap().fingerprint.to_string();
        assert_eq!(challenge.ticket.split('.').nth(2), Some(&*fingerprint));
        assert!(challenge.encrypted.0.len() == 256 && challenge.ticket.len() < 200);
    }
    true
}

/// The seed's proof is right, and no other ticket may pass with its secret.
pub fn proof(input: &[u8]) -> bool {
    let Ok(proof) = str::from_utf8(input) else { return false };
    let proved = challenger().verify(proof, Covered { path: "/v1/config", introduction: b"", body: b"" }, 0);
    assert!(proved.is_err() || proof.eq_ignore_ascii_case(include_str!("seeds/proof/right")));
    proved.is_ok()
}

/// All that a request is taken to ask for stands in it, and it has room for nothing else.
pub fn certificate_request(input: &[u8]) -> bool {
    let Ok(NodeRequest { node, dns_names, addresses }) = NodeRequest::parse(input) else {
        return input.starts_with(&[0x30]);
    };
    let holds = |text: &str| input.windows(text.len()).any(|part| part == text.as_bytes());
    assert!(holds(&format!("system:node:{node}")) && !holds("system:masters"));
    assert!(
        input.len() < 320 + node.len() + dns_names.concat().len() + 20 * (dns_names.len() + addresses.len())
    );
    true
}

pub fn approvals(input: &[u8]) -> bool {
    let sandbox = Sandbox::new();
    sandbox.put("/etc/muster/serve.yaml", "admit: identity\ninventory: nodes.csv");
    sandbox.put("/etc/muster/nodes.csv", format!("name,identity\nw1,{}\nw2,", "1".repeat(64)));
    sandbox.put("/etc/muster/approvals.json", input);
    let Ok(listed) = serve::check(&sandbox.host, &Options::default()) else { return false };
    let identities = listed.lines().filter_map(|line| line.strip_prefix("  ")?.split("  ").nth(5));
    let mut seen = std::collections::HashSet::new();
    assert!(
        identities.filter(|cell| cell.len() == 64).all(|it| seen.insert(it)),
        "one machine has two names: {listed}"
    );
    true
}

/// Gives its bytes one at a time, whatever it is sent.
struct Recording(io::Cursor<Vec<u8>>);

impl Read for Recording {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

impl Write for Recording {
    fn write(&mut self, command: &[u8]) -> io::Result<usize> {
        let harmless = [0x31, 0x47, 0x51, 0x65, 0x73, 0x76];
        assert!(command[6..9] == [0, 0, 1] && harmless.contains(&command[9]), "it sent {command:x?}");
        Ok(command.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A TPM's answers, one after another. None may make the agent send a command that changes the TPM.
pub fn tpm(input: &[u8]) -> bool {
    // Each would be answered by a wait.
    if input.windows(4).any(|code| matches!(code, [0, 0, 9, 0x08 | 0x0a | 0x22])) {
        return false;
    }
    let Ok(mut tpm) = Tpm::over(Box::new(Recording(io::Cursor::new(input.to_vec())))) else { return false };
    let _ = Recipient::new(&tpm.public());
    let (encrypted, credential) = (Binary(vec![0; 256]), Binary(vec![0; 68]));
    let _ = tpm.activate(&Challenge { ticket: String::new(), seconds: 0, encrypted, credential });
    true
}
