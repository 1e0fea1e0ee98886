//! The real `muster-image` on small roots, which need no network, mount or privilege.
//! Programs are bare ELF headers, and releases come from a server on loopback.

mod check;
mod fixture;
mod install;
mod releases;
