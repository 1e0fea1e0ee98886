use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub const AMD64: u8 = 62;
pub const ARM64: u8 = 183;
pub const UNITS: &str = "root/usr/lib/systemd/system";
pub const WANTS: &str = "root/etc/systemd/system/multi-user.target.wants";
pub const KUBERNETES: &str = "--kubernetes 1.34.3 --binaries binaries";

/// An ELF file with one segment, followed by `text`. A dynamic one names an interpreter.
pub fn program(machine: u8, is_dynamic: bool, text: &str) -> Vec<u8> {
    let mut bytes = vec![0; 120];
    bytes[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
    let segment = if is_dynamic { 3 } else { 1 };
    for (at, value) in [(16, 2), (18, machine), (20, 1), (32, 64), (52, 64), (54, 56), (56, 1), (64, segment)]
    {
        bytes[at] = value;
    }
    [&bytes, text.as_bytes()].concat()
}

/// A folder with `root`, `agent` and `binaries`.
pub struct Fixture(TempDir);

impl Fixture {
    pub fn new() -> Self {
        Self::of("ID=debian\nVERSION_ID=\"13\"\n")
    }

    pub fn of(os_release: &str) -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fixture.put("root/etc/os-release", os_release);
        fixture.put("root/etc/ssl/certs/ca-certificates.crt", "");
        for path in
            ["lib/systemd/systemd", "sbin/modprobe", "bin/mount", "sbin/iptables", "sbin/apparmor_parser"]
        {
            fixture.put_program(&format!("root/usr/{path}"), "");
        }
        fixture.put_program("agent", "agent");
        fixture.put_program("binaries/kubelet", "v1.34.3");
        fixture.put_program("binaries/runc.amd64", "");
        fixture.put_archive("binaries/cni-plugins-linux-amd64-v1.7.0.tgz", &["loopback", "bridge"]);
        fixture.put_archive("binaries/containerd-2.0.0-linux-amd64.tar.gz", &["bin/containerd"]);
        fixture
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn put(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::write(self.place(path), content).unwrap();
    }

    pub fn put_program(&self, path: &str, text: &str) {
        self.put(path, program(AMD64, false, text));
        fs::set_permissions(self.path(path), Permissions::from_mode(0o755)).unwrap();
    }

    pub fn put_archive(&self, path: &str, members: &[&str]) {
        members.iter().for_each(|member| self.put_program(&format!("stage/{member}"), member));
        let mut tar = Command::new("tar");
        tar.arg("-czf").arg(self.place(path)).arg("-C").arg(self.path("stage")).args(members);
        assert!(tar.status().unwrap().success());
    }

    pub fn link(&self, path: &str, target: impl AsRef<Path>) {
        symlink(target, self.place(path)).unwrap();
    }

    pub fn has(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn text(&self, path: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(path)).unwrap()).into_owned()
    }

    /// Changes with any write below `path`.
    pub fn listing(&self, path: &str) -> Vec<String> {
        let found = self.path(path).symlink_metadata().unwrap();
        let mut lines = vec![format!("{path} {} {}.{}", found.ino(), found.ctime(), found.ctime_nsec())];
        if found.is_dir() {
            for entry in fs::read_dir(self.path(path)).unwrap() {
                lines.extend(self.listing(&format!("{path}/{}", entry.unwrap().file_name().display())));
            }
        }
        lines.sort();
        lines
    }

    /// Runs with space-separated arguments, expects `code`, and gives all that was printed.
    #[track_caller]
    pub fn run(&self, code: i32, arguments: &str) -> String {
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster-image"));
        command.args(arguments.split_whitespace()).current_dir(self.0.path());
        let output = command.env("XDG_CACHE_HOME", self.path("cache")).env("no_proxy", "*").output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(code), "{arguments}: {text}");
        text
    }

    #[track_caller]
    pub fn install(&self, options: &str) -> String {
        self.run(0, &format!("install --root root --agent agent {options}"))
    }

    /// Expects an error that mentions `cause`, and an untouched root.
    #[track_caller]
    pub fn refuses(&self, options: &str, cause: &str) -> String {
        let before = self.listing("root");
        let text = self.run(2, &format!("install --root root --agent agent {options}"));
        assert!(text.contains(cause), "{options}: {text}");
        assert_eq!(self.listing("root"), before, "{options}");
        text
    }
}
