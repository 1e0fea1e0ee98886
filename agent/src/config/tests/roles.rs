//! Roles and placeholders.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::config::place;

const HOSTNAME: &str = "/proc/sys/kernel/hostname";
const SERIAL: &str = "/sys/class/dmi/id/product_serial";

fn with_firmware() -> TestHost {
    let test = machine();
    test.put(SERIAL, "7XK2QN3\n");
    test.put("/sys/class/dmi/id/product_uuid", "6C1A7B52-94E3-4D08-B5F1-525400770001\n");
    test.put("/run/cloud-init/instance-data.json", r#"{"v1": {"instance_id": "i-42"}}"#);
    test
}

#[test]
fn the_first_role_whose_conditions_all_hold_is_chosen() {
    let test = with_firmware();
    for (conditions, fits) in [
        ("hostname: 'W?'", true),
        ("hostname: '*.example.net'", true),
        ("hostname: w", false),
        ("mac: [52-54-00-00-00-00, 5254.000A.BC01]", true),
        ("mac: 52:54:00:0a:bc:02", false),
        ("serial: 7xk2*", true),
        ("serial: 7xk2", false),
        ("uuid: 6c1a7b5294e34d08b5f1525400770001", true),
        ("uuid: 6c1a7b5294e34d08b5f1525400770002", false),
        ("subnet: 10.0.1.0/24", true),
        ("subnet: 10.0.2.0/24", false),
        ("subnet: 10.0.1.5, hostname: w2", false),
    ] {
        let roles =
            format!("named-only: {{}}, z: {{match: {{{conditions}}}}}, a: {{match: {{hostname: '*'}}}}");
        test.put(ETC, format!("roles: {{{roles}}}"));
        let role = complete(loader(&test, &[]).local()).role.unwrap();
        assert_eq!(role, if fits { "z" } else { "a" }, "{conditions}");
    }
}

#[test]
fn a_role_wins_over_its_sources_defaults_and_loses_to_a_stronger_source() {
    let test = machine();
    test.put(ETC, "role: gpu\nroles: {gpu: {labels: {pool: gpu, rack: a}, taints: gpu:NoSchedule}}");
    test.put("/etc/muster/config.d/site.yaml", "labels: {pool: plain, site: x}\ntaints: plain:NoSchedule");
    let settings = complete(loader(&test, &["--labels=rack=b"]).local());
    assert_eq!(labels(&settings), ["pool=gpu", "rack=b", "site=x"]);
    assert_eq!(texts(&settings.taints), ["gpu:NoSchedule"]);
}

#[test]
fn an_unknown_role_lists_the_known_ones_unless_a_document_may_bring_it() {
    let test = machine();
    test.put(BAKED, "roles: {storage: {}, web: {}}");
    let message = problem(loader(&test, &["--server=a", "--role=storag"]).local(), Reason::InvalidConfig);
    assert_eq!(message, "--role: there is no role storag; did you mean storage? The roles are storage, web");
    problem(loader(&test, &["--config-url=https://a/", "--role=gpu"]).local(), Reason::WaitingForConfig);
}

#[test]
fn a_match_that_cannot_be_judged_yet_is_waited_for() {
    let test = machine();
    test.put(HOSTNAME, "localhost");
    let fallback = "rest: {match: {mac: '52:54:00:0a:bc:01'}}";
    test.put(ETC, format!("roles: {{gpu: {{match: {{hostname: 'gpu*'}}}}, {fallback}}}"));
    assert!(problem(loader(&test, &[]).local(), Reason::WaitingForConfig).contains("still called localhost"));
    test.put(ETC, format!("roles: {{gpu: {{match: {{hostname: 'gpu*', serial: X1}}}}, {fallback}}}"));
    assert_eq!(complete(loader(&test, &[]).local()).role.unwrap(), "rest");

    test.put(ETC, "roles: {private: {match: {subnet: 10.9.0.0/16}}}");
    assert_eq!(complete(loader(&test, &[]).local()).role, None);
    problem(loader(&test, &["--node-ip=eth1"]).local(), Reason::WaitingForConfig);
    let mut offline = loader(&test, &[]);
    offline.machine.addresses = || Ok(Vec::new());
    problem(offline.local(), Reason::WaitingForConfig);
}

#[test]
fn placeholders_are_filled_everywhere() {
    let test = with_firmware();
    test.put(
        ETC,
        "node-name: n-{serial}-{node-ip}\nlabels: {m: {mac}, u: {uuid}, h: {hostname}, i: {node-interface}}\n\
         taints: ['id={instance-id}:NoSchedule']\nkubelet-args: ['address={node-ip}']\n\
         kubelet-config: {providerID: 'x://{instance-id}', clusterDNS: [{node-ip}]}",
    );
    let settings = complete(loader(&test, &[]).local());
    assert!(
        problem(place(settings.clone(), None), Reason::WaitingForConfig).contains("{node-ip} has no value")
    );

    let address = NodeAddress { ip: "fd00::5".parse().unwrap(), ..address() };
    let settings = complete(place(settings, Some(&address)));
    assert_eq!(settings.node_name.as_deref(), Some("n-7xk2qn3-fd00--5"));
    let expected =
        ["h=w1.example.net", "i=eth0", "m=52-54-00-0a-bc-01", "u=6c1a7b52-94e3-4d08-b5f1-525400770001"];
    assert_eq!(labels(&settings), expected);
    assert_eq!(texts(&settings.taints), ["id=i-42:NoSchedule"]);
    assert_eq!(settings.kubelet_args, ["address=fd00::5"]);
    assert_eq!(json!(settings.kubelet_config), json!({"providerID": "x://i-42", "clusterDNS": ["fd00::5"]}));
}

#[test]
fn the_mac_is_the_pxe_interfaces() {
    let test = machine();
    for booted in ["01-AA-bb-cc-dd-ee-ff", "aa:bb:cc:dd:ee:ff"] {
        test.put("/proc/cmdline", format!("BOOTIF={booted} muster.node-name=n-{{mac}}"));
        assert_eq!(loader(&test, &[]).local().node_name.unwrap(), "n-aa-bb-cc-dd-ee-ff");
    }
}

#[test]
fn a_filled_value_is_checked_again() {
    let test = machine();
    let settings = |flag| loader(&test, &[flag]).local();
    assert!(problem(settings("--labels=s={serial}"), Reason::WaitingForConfig).contains("no serial number"));
    test.put(SERIAL, "VMware-56 4d --root-dir=/");
    for flag in ["--labels=s={serial}", "--kubelet-args=provider-id={serial}", "--node-name={serial}"] {
        problem(settings(flag), Reason::InvalidConfig);
    }
    let odd = NodeAddress { interface: "a$b".to_owned(), ..address() };
    problem(place(settings("--kubelet-args=x={node-interface}"), Some(&odd)), Reason::InvalidConfig);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn a_value_stays_one_piece_of_a_url(serial in r"Q7[ -~é]{0,12}(\{mac\})?Z") {
        let test = machine();
        test.put(SERIAL, &serial);
        let filled = crate::config::placeholders::fill("https://a/{serial}?s={serial}", &loader(&test, &[]).machine, true);
        let url: url::Url = filled.unwrap().parse().unwrap();
        let segments: Vec<_> = url.path_segments().unwrap().map(percent_encoding::percent_decode_str).collect();
        prop_assert_eq!(segments.into_iter().map(|text| text.decode_utf8_lossy()).collect::<Vec<_>>(), [&*serial]);
        prop_assert_eq!(url.query_pairs().collect::<Vec<_>>(), [("s".into(), serial.into())]);
    }
}
