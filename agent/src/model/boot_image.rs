//! The files of a PXE image, which `muster-image` writes and the config service reads.

pub const KERNEL: &str = "vmlinuz";
/// dracut's, for any loader.
pub const INITRD: &str = "initrd.img";
/// For a loader that passes its address on. Images of 0.1.0 have none.
pub const DIRECT_INITRD: &str = "initrd-direct.img";
pub const ROOT: &str = "root.squashfs";
/// The kernel arguments.
pub const CMDLINE: &str = "cmdline";
/// Has the SHA-256 of each of the others.
pub const MANIFEST: &str = "manifest.json";
