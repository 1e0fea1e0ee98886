//! Network boot without its sockets, for the fuzz targets.

use std::time::Instant;

use super::answer;
use super::http::Request;
use crate::host::Host;
use crate::serve::files::Files;
use crate::serve::site::Site;
use crate::serve::{Options, Shared};

pub struct BootService(Shared);

impl BootService {
    pub fn start(host: &Host) -> Result<Self, String> {
        let shared = Shared::new(Site::first(host, &Files::new(host), &Options::default())?);
        let settings = shared.lock().site.settings.boot.clone().ok_or("the config has no boot")?;
        let library = super::Library::default().refreshed(host, &settings, Instant::now());
        let address = "10.0.0.1:9445".parse().ok();
        shared.lock().boot = super::State { address, library, ..Default::default() };
        Ok(Self(shared))
    }

    /// The path that an HTTP request names, and the body that it gets.
    pub fn http<'a>(&self, head: &'a [u8]) -> Option<(&'a str, Vec<u8>)> {
        let path = Request::parse(head)?.path;
        let body = answer::file(&mut self.0.lock(), path, [10, 0, 0, 7].into(), Instant::now())?.read()?;
        Some((path, body))
    }

    pub fn tftp(&self, path: &str) -> Option<Vec<u8>> {
        answer::loader(&mut self.0.lock(), path, [10, 0, 0, 7].into(), Instant::now()).map(Vec::from)
    }
}
