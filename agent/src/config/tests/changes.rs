//! Values that the kubelet would refuse, what a change needs, and the keys for a running node.

use serde_json::json;

use crate::config::changes::{differences, stale_state};
use crate::config::{maps, validate};
use crate::model::Need::*;

#[test]
fn a_value_that_the_kubelet_would_refuse_is_named_with_its_line() {
    for (entry, expected) in [
        ("kubelet-config: {maxPods: lots}", "role:2: kubelet-config: maxPods: write a number"),
        ("kubelet-config:\n  systemReserved:\n    memory: 1Gb", "role:4: kubelet-config: systemReserved"),
        ("kubelet-config: {systemReserved: {memory: 1Gb}}", "did you mean 1Gi?"),
        ("kubelet-config: {imageMaximumGCAge: 7d}", "write a time in h, m, s or ms"),
        ("kubelet-config: {evictionHard: {memory.available: 120%}}", "a share such as 10%"),
        ("kubelet-config: {failSwapOn: 'no'}", "true or false"),
        ("kubelet-args: [max-pods=many]", "role:2: kubelet-args: max-pods"),
        ("kubelet-args: ['system-reserved=cpu=1,memory=2GB']", "did you mean 2Gi?"),
        ("roles: {gpu: {kubelet-config: {maxPods: -1}}}", "from 0"),
    ] {
        let error = validate(format!("# A role\n{entry}\n").as_bytes(), "role", false).err().unwrap();
        assert!(error.message.contains(expected), "{entry}: {}", error.message);
    }
}

#[test]
fn each_change_needs_what_running_pods_need() {
    let reserved = |memory| json!({ "systemReserved": { "memory": memory } });
    let hard = |memory| json!({ "evictionHard": { "memory.available": memory } });
    for (current, wanted, needs) in [
        (json!({}), json!({ "maxPods": 111 }), Restart),
        (json!({}), json!({ "maxPods": 109 }), Drain),
        (json!({ "maxPods": 200 }), json!({}), Drain),
        (reserved("1Gi"), reserved("1000Mi"), Restart),
        (reserved("1G"), reserved("1000Mi"), Drain),
        (hard("10%"), hard("5%"), Restart),
        (hard("10%"), hard("1Mi"), Drain),
        (hard("10%"), json!({}), Drain),
        (json!({}), json!({ "containerLogMaxSize": "50Mi" }), Restart),
        (json!({}), json!({ "cpuManagerPolicy": "static" }), Drain),
        (json!({}), json!({ "notYetKnown": 1 }), Drain),
        (json!({}), json!({ "cgroupDriver": "cgroupfs" }), Rejoin),
    ] {
        let found = differences(&json!({ "kubelet-config": current }), &json!({ "kubelet-config": wanted }));
        assert_eq!(Vec::from_iter(found.iter().map(|it| it.needs)), [needs], "{current} to {wanted}");
    }
    let by_flag = json!({ "kubelet-config": { "maxPods": 200 }, "kubelet-args": { "max-pods": "20" } });
    assert_eq!(differences(&json!({ "kubelet-config": { "maxPods": 200 } }), &by_flag)[0].needs, Drain);
    let pinned = json!({ "kubelet-args": { "cpu-manager-policy": "static" } });
    assert_eq!(stale_state(&json!({}), &pinned), ["/var/lib/kubelet/cpu_manager_state"]);
}

#[test]
fn a_difference_shows_no_secret() {
    let document = |secret: &str| json!({ "proxy": { "http": format!("http://me:{secret}@proxy") }, "k3s-config": { "etcd-s3-secret-key": secret } });
    let found = differences(&document("hunter2"), &document("hunter-token=3"));
    assert!(found.len() == 2 && !format!("{found:?}").contains("hunter"), "{found:?}");
}

#[test]
fn text_that_would_not_stay_text_in_a_file_is_refused() {
    for text in ["http://a\"]\n[b", "http://a/ b", "http://me:hunter$2@a", "a:3128", "file:///a"] {
        assert!(!maps::proxy(&json!(text).to_string()).unwrap_err().contains("hunter"), "{text}");
        assert!(maps::mirrors(&json!({ "docker.io": text }).to_string()).is_err(), "{text}");
    }
    assert!(maps::mirrors(r#"{"../../etc": "https://a"}"#).is_err());
    assert!(maps::proxy(r#"{"http": "http://a", "no-proxy": ["b\nLD_PRELOAD=c"]}"#).is_err());
    assert!(maps::ready_when(r#"{"file": ["/a"]}"#).unwrap_err().contains("did you mean files?"));
    assert!(maps::ready_when(r#"{"units": ["a b"]}"#).is_err());
}

#[test]
fn a_flag_is_refused_for_the_kubelets_that_have_lost_it() {
    for (flag, last) in [("pod-infra-container-image=pause", 34), ("containerd=/run/c.sock", 36)] {
        let review = |minor| {
            crate::config::validate::review(
                format!("kubelet-args: [{flag}]").as_bytes(),
                "role",
                false,
                Some(minor),
            )
        };
        assert_eq!(review(last), Ok(Vec::new()));
        assert!(
            review(last + 1).unwrap_err().message.contains(&format!("gone from kubelets after 1.{last}"))
        );
    }
}
