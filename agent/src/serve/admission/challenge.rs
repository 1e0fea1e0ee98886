//! Makes challenges and checks proofs. A secret follows from its ticket and the service's key, so any
//! replica can check any proof.

use aws_lc_rs::hmac;
use itertools::Itertools;

use crate::attest::Recipient;
use crate::model::{Challenge, Covered, Fingerprint, KeyKind, Pin, PublicKey, Session};

const LIFETIME_SECONDS: u64 = 3600;

/// The key whose holder made a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proved {
    pub fingerprint: Fingerprint,
    pub kind: KeyKind,
}

pub struct Challenger {
    key: hmac::Key,
    pin: Pin,
}

impl Challenger {
    /// From the service's private key, and the pin of its certificate.
    pub fn new(private_key: &[u8], pin: Pin) -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, private_key), pin }
    }

    pub fn challenge(&self, public: &PublicKey, now: u64) -> Result<Challenge, &'static str> {
        let recipient @ Recipient { kind, fingerprint, name, .. } = &Recipient::new(public)?;
        let ticket = format!("1.{kind}.{fingerprint}.{}.{}", hex::encode(name), now + LIFETIME_SECONDS);
        let (encrypted, credential) =
            recipient.seal(&self.secret(&ticket)).ok_or("the key is not a sound one")?;
        Ok(Challenge { ticket, seconds: LIFETIME_SECONDS, encrypted, credential })
    }

    pub fn verify(&self, proof: &str, request: Covered<'_>, now: u64) -> Result<Proved, &'static str> {
        const WRONG: &str = "its proof is wrong";
        let (ticket, tag) = proof.split_once(' ').ok_or(WRONG)?;
        let session = Session {
            ticket: ticket.to_owned(),
            secret: self.secret(ticket).into(),
            service: self.pin.clone(),
        };
        let Some(("1", kind, fingerprint, _, end)) =
            ticket.split('.').collect_tuple().filter(|_| session.accepts(request, tag))
        else {
            return Err(WRONG);
        };
        if !end.parse::<u64>().is_ok_and(|end| now < end) {
            return Err("its challenge has expired");
        }
        Ok(Proved { fingerprint: fingerprint.parse()?, kind: kind.parse().map_err(|_| WRONG)? })
    }

    fn secret(&self, ticket: &str) -> Vec<u8> {
        hmac::sign(&self.key, format!("muster challenge {ticket}").as_bytes()).as_ref().to_vec()
    }
}
