//! Whether a disk reads as zeros. Encrypted and raw data have no signature.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const AT_EACH_END: u64 = 8 * MIB;
/// Ceph keeps copies of its label here.
const CEPH_LABELS: [u64; 4] = [GIB, 10 * GIB, 100 * GIB, 1000 * GIB];
const SAMPLES: u64 = 512;
const SAMPLE_BYTES: u64 = 64 << 10;

/// The offset of a byte that is not zero, among those that are read within `span`.
pub fn first_data(disk: &File, span: Range<u64>) -> io::Result<Option<u64>> {
    let ends = [span.start, span.end.saturating_sub(AT_EACH_END)].map(|start| start..start + AT_EACH_END);
    let step = ((span.end - span.start) / SAMPLES).next_multiple_of(SAMPLE_BYTES);
    let samples = CEPH_LABELS.into_iter().chain((1..SAMPLES).map(|number| span.start + number * step));
    for part in ends.into_iter().chain(samples.map(|start| start..start + SAMPLE_BYTES)) {
        let start = part.start.max(span.start);
        let mut bytes = vec![0; part.end.min(span.end).saturating_sub(start) as usize];
        disk.read_exact_at(&mut bytes, start)?;
        if let Some(at) = bytes.iter().position(|byte| *byte != 0) {
            return Ok(Some(start + at as u64));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: u64 = 11 * GIB + 512;

    fn found(data: Range<u64>) -> Option<u64> {
        let disk = tempfile::tempfile().unwrap();
        disk.set_len(SIZE).unwrap();
        disk.write_all_at(&vec![1; (data.end - data.start) as usize], data.start).unwrap();
        first_data(&disk, 0..SIZE).unwrap()
    }

    #[test]
    fn one_byte_at_an_end_or_at_a_label_of_ceph_is_found() {
        assert_eq!(found(0..0), None);
        for at in [0, 5 * MIB, GIB + 7, 10 * GIB, SIZE - 1] {
            assert_eq!(found(at..at + 1), Some(at));
        }
    }

    #[test]
    fn a_stretch_of_data_between_them_is_found() {
        assert!(found(3 * GIB + 123..3 * GIB + SIZE / 400).is_some());
    }

    #[test]
    fn a_disk_that_ends_early_is_an_error_and_not_blank() {
        let disk = tempfile::tempfile().unwrap();
        disk.set_len(GIB).unwrap();
        assert!(first_data(&disk, 0..2 * GIB).is_err());
    }
}
