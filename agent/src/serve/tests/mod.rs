//! The service on a host in a temporary directory, with requests handed straight to it.

mod admission;
mod bindings;
mod changes;
mod connections;
mod fleet;
mod inventory;
mod requests;
mod tokens;

use std::sync::Arc;

use http_body_util::Full;
use hyper::Request;

use super::files::Files;
use super::site::Site;
use super::tokens::{Grant, Token};
use super::{Options, Shared, machines, view};
use crate::model::{Distribution, Secret};
use crate::net::server::Response;
use crate::testing::{TestCa, TestHost};

pub(super) const CONFIG: &str = "/etc/muster/serve.yaml";
const KEY: &str = "0123456789abcdef0123";
const TOKEN: &str = "abcdef.0123456789abcdef";

pub(super) struct Running {
    pub test: TestHost,
    pub shared: Shared,
}

impl Running {
    pub fn start(config: &str, inventory: &str) -> Result<Self, String> {
        let test = TestHost::new();
        test.put(CONFIG, config);
        test.put("/etc/muster/key", format!("\u{feff}{KEY}\r\n"));
        test.put("/etc/muster/nodes.csv", inventory);
        let shared = Shared::new(Site::first(&test.host, &Files::new(&test.host), &Options::default())?);
        shared.lock().grant = Ok(Arc::new(Grant {
            distribution: Distribution::Kubeadm,
            server: "127.0.0.1:6443".parse().unwrap(),
            ca: TestCa::new().bundle(),
            token: (!config.contains("admit: identity"))
                .then(|| Token { id: "abcdef".to_owned(), secret: Secret::new(TOKEN) }),
        }));
        Ok(Self { test, shared })
    }

    /// Gives the faults.
    pub fn edit(&self, path: &str, content: &str) -> Vec<String> {
        self.test.put(path, content);
        self.shared.lock().reload(&Files::new(&self.test.host), &Options::default())
    }

    /// A POST if there is a body.
    pub async fn ask(&self, from: &str, key: &str, path: &str, body: &str) -> Response {
        let request = if body.is_empty() { Request::get(path) } else { Request::post(path) };
        let request =
            request.header("host", "boot.test:9443").header("authorization", format!("Bearer {key}"));
        let request = request.body(Full::new(bytes::Bytes::from(body.to_owned()))).unwrap();
        machines::respond(&self.shared, from.parse().unwrap(), request).await
    }

    pub fn view(&self, path: &str) -> String {
        view::respond(&self.shared.lock(), &Request::get(path).body(()).unwrap().into_parts().0).into_body()
    }
}

pub(super) fn status(reason: &str, message: &str) -> String {
    let status = serde_json::json!({"version": 1, "registered": false, "ready": false, "schedulable": false,
        "reason": reason, "message": message, "next": message, "node": message, "role": message, "attempts": 1});
    status.to_string()
}
