//! The fakes keep the contract that the lab's real parts keep.

#[path = "../../../../tests/contract.rs"]
mod shared;

use futures_util::StreamExt;
use serde_json::Value;
use tokio::runtime::Runtime;

use super::*;
use crate::testing::kubelet;

struct Fakes(Runtime, Api, Machine);

impl shared::World for Fakes {
    fn request(&self, method: &str, target: &str, body: Value) -> (u16, Value) {
        self.1.request(method, target, body)
    }

    fn event(&self, target: &str, kind: &str) -> Value {
        let events = self.1.watch(target).take(9).filter(|event| std::future::ready(event["type"] == kind));
        self.0.block_on(std::pin::pin!(events).next()).unwrap()["object"].take()
    }

    fn systemctl(&self, arguments: &[&str]) -> String {
        self.0.block_on(async { kubelet::systemctl(&self.2, arguments) })
    }

    fn kill_kubelet(&self) {
        self.0.block_on(async { kubelet::crash(&self.2, "") });
    }

    fn edit(&self, path: &str, from: &str, to: &str) {
        self.2.put(path, &self.2.disk.read_value(path).unwrap().replace(from, to));
    }

    fn sleep(&self, span: Duration) {
        self.0.block_on(async { sleep(span).await });
    }
}

#[test]
fn the_fakes_keep_it() {
    let runtime = paused_runtime();
    let (api, machine) = runtime.block_on(joined(""));
    machine.stop_agent();
    shared::check(&Fakes(runtime, api, machine), "w1");
}
