//! The kernels in an image.

use std::path::PathBuf;

use anyhow::Result;

use crate::os::{Family, Os};
use crate::root::{Root, name_of};

pub struct Kernel {
    pub version: String,
    pub file: PathBuf,
}

/// The distribution's kernel for real hardware.
pub fn package(os: &Os<'_>) -> String {
    match os.family {
        Family::Debian => format!("linux-image-{}", os.processor),
        Family::Ubuntu => "linux-image-generic".to_owned(),
        Family::RedHat => "kernel".to_owned(),
    }
}

/// Those of cloud images are built without the drivers of real machines.
pub fn suits_hardware(version: &str) -> bool {
    !["-cloud", "-kvm", "-aws", "-azure", "-gcp", "-oracle"].iter().any(|flavour| version.contains(flavour))
}

pub fn newest(root: &Root, is_wanted: fn(&str) -> bool) -> Result<Option<Kernel>> {
    let kernel = |version: String| {
        let places = [format!("/boot/vmlinuz-{version}"), format!("/lib/modules/{version}/vmlinuz")];
        Some(Kernel { file: places.into_iter().find(|path| root.has(path))?.into(), version })
    };
    let numbers = |kernel: &Kernel| -> Vec<u64> {
        kernel.version.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let versions = root.list("/lib/modules")?.into_iter().map(|path| name_of(&path));
    Ok(versions.filter(|version| is_wanted(version)).filter_map(kernel).max_by_key(numbers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_whole_kernel_for_hardware_is_chosen() {
        let (root, _guard) = Root::temporary().unwrap();
        root.make_dir("/lib/modules/6.14.0-amd64").unwrap();
        for version in ["6.9.0-amd64", "6.12.1-amd64", "6.13.0-cloud-amd64"] {
            root.write(format!("/lib/modules/{version}/vmlinuz"), "", 0o644).unwrap();
        }
        assert_eq!(newest(&root, suits_hardware).unwrap().unwrap().version, "6.12.1-amd64");
    }
}
