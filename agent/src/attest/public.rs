//! The public areas of the two keys in a TPM. Each is a fixed template, followed by the key itself.

use aws_lc_rs::digest::{SHA256, digest};

use super::wire::{sized, take_sized};

const RSA_BYTES: usize = 256;
const COORDINATE_BYTES: usize = 32;

/// The RSA 2048 template of the TCG's EK Credential Profile.
const ENDORSEMENT: &[&[u8]] = &[
    // RSA, named by SHA-256.
    &[0x00, 0x01, 0x00, 0x0b],
    // fixedTPM, fixedParent, sensitiveDataOrigin, adminWithPolicy, restricted, decrypt.
    &[0x00, 0x03, 0x00, 0xb2],
    // The policy: PolicySecret of the endorsement hierarchy.
    &[0x00, 0x20],
    b"\x83\x71\x97\x67\x44\x84\xb3\xf8\x1a\x90\xcc\x8d\x46\xa5\xd7\x24",
    b"\xfd\x52\xd7\x6e\x06\x52\x0b\x64\xf2\xa1\xda\x1b\x33\x14\x69\xaa",
    // AES-128-CFB, no scheme, 2048 bits, the usual exponent.
    &[0x00, 0x06, 0x00, 0x80, 0x00, 0x43, 0x00, 0x10, 0x08, 0x00, 0, 0, 0, 0],
];

/// A credential must name a second key. It signs nothing.
const ATTESTATION: &[&[u8]] = &[
    // ECC, named by SHA-256.
    &[0x00, 0x23, 0x00, 0x0b],
    // fixedTPM, fixedParent, sensitiveDataOrigin, userWithAuth, sign, and noDA: without that, three power cuts
    // lock it out.
    &[0x00, 0x04, 0x04, 0x72],
    // No policy, no cipher, ECDSA with SHA-256, P-256, no KDF.
    &[0x00, 0x00, 0x00, 0x10, 0x00, 0x18, 0x00, 0x0b, 0x00, 0x03, 0x00, 0x10],
];

pub fn endorsement_template() -> Vec<u8> {
    [ENDORSEMENT.concat(), sized(&[0; RSA_BYTES])].concat()
}

pub fn attestation_template() -> Vec<u8> {
    [ATTESTATION.concat(), sized(&[]), sized(&[])].concat()
}

/// If the area is an endorsement key's, and no more.
pub fn modulus(area: &[u8]) -> Option<&[u8]> {
    let mut rest = area.strip_prefix(&*ENDORSEMENT.concat())?;
    take_sized(&mut rest).filter(|modulus| modulus.len() == RSA_BYTES && rest.is_empty())
}

/// The TPM's name for it, if the area is an attestation key's, and no more.
pub fn attestation_name(area: &[u8]) -> Option<Vec<u8>> {
    let mut rest = area.strip_prefix(&*ATTESTATION.concat())?;
    let point = [take_sized(&mut rest)?, take_sized(&mut rest)?];
    let is_whole = rest.is_empty() && point.iter().all(|part| (1..=COORDINATE_BYTES).contains(&part.len()));
    is_whole.then(|| [&[0x00, 0x0b], digest(&SHA256, area).as_ref()].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_area_with_any_other_template_or_length_is_refused() {
        let attestation = [ATTESTATION.concat(), sized(&[1; 32]), sized(&[2; 32])].concat();
        type Takes = fn(&[u8]) -> bool;
        let cases: [(_, _, Takes); 2] = [
            (endorsement_template(), ENDORSEMENT, |area| modulus(area).is_some()),
            (attestation, ATTESTATION, |area| attestation_name(area).is_some()),
        ];
        for (area, template, takes) in cases {
            assert!(takes(&area));
            assert!(!takes(&[&area[..], &[0]].concat()) && !takes(&area[..area.len() - 1]));
            for bit in 0..template.concat().len() * 8 {
                let mut altered = area.clone();
                altered[bit / 8] ^= 1 << (bit % 8);
                assert!(!takes(&altered), "bit {bit}");
            }
        }
    }
}
