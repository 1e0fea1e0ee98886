//! What the agent takes for granted of an API server, systemd and a kubelet. A unit test runs this against
//! the fakes, and a scenario against the real ones.

use std::time::Duration;

use serde_json::{Value, json};

const NODES: &str = "/api/v1/nodes";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const PODS: &str = "/api/v1/namespaces/default/pods";
const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const RECORD: &str = "/var/lib/muster/record.json";

/// A joined node whose agent does not run, and its cluster.
pub trait World {
    /// As the administrator. Gives the status and the answer.
    fn request(&self, method: &str, target: &str, body: Value) -> (u16, Value);
    /// The first event of a watch that has this type.
    fn event(&self, target: &str, kind: &str) -> Value;
    fn systemctl(&self, arguments: &[&str]) -> String;
    fn kill_kubelet(&self);
    /// Replaces text in a file of the node.
    fn edit(&self, path: &str, from: &str, to: &str);
    fn sleep(&self, span: Duration);
}

pub fn check(world: &impl World, name: &str) {
    a_lease_is_written_only_as_it_was_read(world, &format!("{name}-spare"));
    a_pod_is_listed_by_its_node_and_evicted(world, &format!("{name}-spare"));
    a_renewal_keeps_the_claim(world, name);
    a_deleted_node_is_told_of_and_returns_only_with_a_restart(world, name);
    a_crash_shows_in_the_unit_and_not_in_the_node(world, name);
    a_kubelet_that_cannot_start_is_restarted_and_one_that_is_gated_is_not(world);
}

#[track_caller]
fn wait(world: &impl World, holds: impl Fn() -> bool) {
    let mut polls = (0..1200).inspect(|_| world.sleep(Duration::from_millis(100)));
    assert!(polls.any(|_| holds()), "it never held");
}

fn shows(world: &impl World, properties: &str) -> bool {
    let shown =
        world.systemctl(&["show", "--property=ActiveState,SubState,MainPID,NRestarts", "kubelet.service"]);
    properties.split(' ').all(|property| shown.lines().any(|line| line == property))
}

fn get(world: &impl World, path: &str) -> (u16, Value) {
    world.request("GET", path, Value::Null)
}

fn a_lease_is_written_only_as_it_was_read(world: &impl World, name: &str) {
    let (path, lease) =
        (format!("{LEASES}/{name}"), json!({ "metadata": { "name": name, "annotations": { "a": "1" } } }));
    let (status, refusal) = get(world, &path);
    assert!(status == 404 && refusal["message"].as_str().unwrap().contains(&format!("\"{name}\" not found")));
    let (status, created) = world.request("POST", LEASES, lease.clone());
    assert_eq!((status, world.request("POST", LEASES, lease).0), (201, 409));
    let version = &created["metadata"]["resourceVersion"];
    let patch = json!({ "metadata": { "resourceVersion": version, "annotations": { "a": null, "b": "2" } } });
    assert_eq!(
        world.request("PATCH", &path, patch.clone()).1["metadata"]["annotations"],
        json!({ "b": "2" })
    );
    assert_eq!(world.request("PATCH", &path, patch).0, 409);
}

fn a_pod_is_listed_by_its_node_and_evicted(world: &impl World, name: &str) {
    let containers = json!([{ "name": "main", "image": "lab.invalid/none" }]);
    let spec = json!({ "nodeName": name, "terminationGracePeriodSeconds": 0, "containers": containers });
    world.request("POST", PODS, json!({ "metadata": { "name": name }, "spec": spec }));
    let list = || get(world, &format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{name}")).1;
    assert_eq!((&list()["kind"], &list()["items"][0]["metadata"]["name"]), (&json!("PodList"), &json!(name)));
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } });
    let evict = || world.request("POST", &format!("{PODS}/{name}/eviction"), eviction.clone()).0;
    assert_eq!(evict(), 201);
    wait(world, || list()["items"] == json!([]));
    assert_eq!(evict(), 404);
}

fn renewed_lease(world: &impl World, name: &str) -> Value {
    let lease = || get(world, &format!("{LEASES}/{name}")).1;
    let before = lease();
    wait(world, || lease()["spec"]["renewTime"] != before["spec"]["renewTime"]);
    lease()
}

fn a_renewal_keeps_the_claim(world: &impl World, name: &str) {
    assert!(renewed_lease(world, name)["metadata"]["annotations"]["muster.dev/machine"].is_string());
}

fn a_deleted_node_is_told_of_and_returns_only_with_a_restart(world: &impl World, name: &str) {
    let (path, list) = (format!("{NODES}/{name}"), format!("{NODES}?fieldSelector=metadata.name%3D{name}"));
    let before = get(world, &list).1;
    world.request("PATCH", &path, json!({ "spec": { "unschedulable": true } }));
    world.request("DELETE", &path, Value::Null);
    let since = before["metadata"]["resourceVersion"].as_str().unwrap();
    let deleted = world.event(&format!("{list}&watch=true&resourceVersion={since}"), "DELETED");
    assert_eq!(deleted["spec"]["unschedulable"], true);
    world.sleep(Duration::from_secs(15));
    let after = get(world, &list).1;
    assert_eq!((&after["kind"], &after["items"]), (&json!("NodeList"), &json!([])));
    world.systemctl(&["restart", "--no-block", "kubelet.service"]);
    let boot = |node: &Value| node["status"]["nodeInfo"]["bootID"].clone();
    wait(world, || boot(&get(world, &path).1) == boot(&before["items"][0]));
    assert_ne!(get(world, &path).1["metadata"]["uid"], before["items"][0]["metadata"]["uid"]);
}

fn a_crash_shows_in_the_unit_and_not_in_the_node(world: &impl World, name: &str) {
    let is_ready = || {
        let node = get(world, &format!("{NODES}/{name}")).1;
        let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
    };
    wait(world, is_ready);
    assert!(shows(world, "ActiveState=active SubState=running NRestarts=0") && !shows(world, "MainPID=0"));
    world.kill_kubelet();
    wait(world, || shows(world, "ActiveState=activating SubState=auto-restart MainPID=0"));
    assert!(is_ready());
    wait(world, || shows(world, "SubState=running NRestarts=1"));
    // One that is stopped while it starts may exit with an error.
    renewed_lease(world, name);
    world.systemctl(&["stop", "kubelet.service"]);
    assert!(shows(world, "ActiveState=inactive SubState=dead MainPID=0"));
    world.systemctl(&["restart", "--no-block", "kubelet.service"]);
    wait(world, || shows(world, "SubState=running NRestarts=0"));
}

fn a_kubelet_that_cannot_start_is_restarted_and_one_that_is_gated_is_not(world: &impl World) {
    world.edit(FLAGS, "--node-ip", "--max-pod=50 --node-ip");
    world.systemctl(&["restart", "--no-block", "kubelet.service"]);
    wait(world, || shows(world, "SubState=auto-restart") && !shows(world, "NRestarts=0"));
    world.edit(RECORD, "\"left\": false", "\"left\": true");
    wait(world, || shows(world, "ActiveState=inactive"));
    world.sleep(Duration::from_secs(15));
    assert!(shows(world, "ActiveState=inactive"));
}
