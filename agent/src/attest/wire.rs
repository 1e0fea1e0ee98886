//! The TPM's encoding: big-endian numbers, and buffers that follow their 16-bit length.

use bytes::Buf;

/// No buffer here comes near 64 KiB, and a TPM refuses one whose length is wrong.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&u16::try_from(bytes.len()).unwrap_or(u16::MAX).to_be_bytes(), bytes].concat()
}

pub fn take_sized<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = input.try_get_u16().ok()?;
    input.split_off(..usize::from(length))
}
