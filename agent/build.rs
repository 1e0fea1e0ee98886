//! Links the static binary so that less of it counts as memory: with packed relocations, which are all read at each
//! start, and with seldom used code kept apart.

use std::env;
use std::process::Command;

/// The first whose static start-up code unpacks them.
const GLIBC: (u32, u32) = (2, 36);

fn glibc() -> Option<(u32, u32)> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?;
    let mut numbers = str::from_utf8(&output.stdout).ok()?.trim().strip_prefix("glibc ")?.split('.');
    Some((numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=layout.ld");
    // It is made for this target's names and linker.
    if env::var("TARGET").as_deref() == Ok("x86_64-unknown-linux-gnu") {
        println!("cargo::rustc-link-arg-bins=-T{}/layout.ld", env!("CARGO_MANIFEST_DIR"));
    }
    // A cross build links another glibc than this machine's.
    if env::var("HOST") == env::var("TARGET") && glibc() >= Some(GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
