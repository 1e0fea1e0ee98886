use proptest::prelude::*;

use crate::model::Introduction;
use crate::serve::inventory::{Entry, Inventory};

const CLEAN: &str = "name,mac,serial,address,role\nw1,52:54:00:00:00:0a,AB1,10.0.0.1,gpu\nw2,,AB2,,\n";

fn parse(bytes: impl AsRef<[u8]>) -> Result<Inventory, String> {
    Inventory::parse(bytes.as_ref(), "nodes.csv", &["gpu"])
}

#[test]
fn every_way_to_save_it_reads_alike() {
    let entries = |bytes: &[u8]| {
        parse(bytes).unwrap().entries.into_iter().map(|entry| Entry { line: 0, ..entry }).collect::<Vec<_>>()
    };
    assert_eq!(entries(CLEAN.as_bytes()).len(), 2);
    let tabs = "\u{feff}".to_owned() + &CLEAN.replace(',', "\t").replace('\n', "\r\n");
    for saved in [
        tabs.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        CLEAN.replace(',', " | ").replace('\n', "\r").into_bytes(),
        format!("sep=;\nHall A, by rack;;\n\n{};;;;\n", CLEAN.replace(',', ";")).into_bytes(),
        b"SERVICE_TAG,HOSTNAME,ADMIN_MAC,ADMIN_IP,Role,R\xe4ck\nab1,W1,5254.0000.000A,10.0.0.1/24,GPU,\"\xe4,\n\"\n\
          ,,,,,\n'AB2,\"w2\",N/A"
            .to_vec(),
    ] {
        assert_eq!(entries(&saved), entries(CLEAN.as_bytes()));
    }
}

#[test]
fn faults_name_their_line() {
    for (rows, expected) in [
        ("\n\nW1,,,,", "nodes.csv:6: the name w1 is also on line 2"),
        ("w3,52-54-00-00-00-0A", "nodes.csv:4: the mac 52:54:00:00:00:0a is also on line 2"),
        ("w3,,ab2", "the serial AB2 is also on line 3"),
        ("w3,,,10.0.0.1", "the address 10.0.0.1 is also on line 2"),
        ("w3,5.254E+11", "is not a MAC"),
        ("w3,,1.23457E+11", "is not a serial number"),
        ("w3,,,10.0.1", "is not an address"),
        ("w3,,,,cpu", "which has gpu"),
        (",,AB3", "the name is empty"),
        ("w3,,,,,x", "more cells than the header"),
        ("w3,,\"AB3\nw4", "nodes.csv:4: a quote is never closed"),
    ] {
        let error = parse(format!("{CLEAN}{rows}")).err().unwrap();
        assert!(error.contains(expected), "{rows}: {error}");
    }
    let many: String = (0..10_001).map(|n| format!("w{n},\n")).collect();
    assert!(parse(format!("name,role\n{many}")).err().unwrap().contains("limit of 10000"));
    assert!(parse("name,host,mac\n").err().unwrap().contains("two columns give the name"));
}

#[test]
fn no_row_is_lost_in_silence() {
    assert_eq!(parse("serial,name\n#N/A,w1\n#AB2,w2\n").unwrap().entries[0].name, "w1");
    let error = parse("name,mac,\"rack\nw1,,\n").err().unwrap();
    assert_eq!(error, "nodes.csv:1: a quote is never closed");
}

#[test]
fn a_row_with_hardware_is_found_by_that_alone() {
    let inventory = parse(format!("{CLEAN}w3,,,10.0.0.3\nw4\n")).unwrap();
    let find = |stated: &str, peer: &str| {
        inventory
            .find(&Introduction::decode(stated.as_bytes()), peer.parse().unwrap())
            .map(|entry| entry.line)
    };
    assert_eq!(find("mac=02-00-00-00-00-01&mac=52540000000A&serial=AB2", "10.0.0.9"), Some(2));
    assert_eq!(find("serial=ab2", "10.0.0.3"), Some(3));
    assert_eq!(find("serial=other&hostname=w2", "10.0.0.1"), None);
    assert_eq!(find("", "10.0.0.3"), Some(4));
    assert_eq!(find("hostname=W4.example.net", "10.0.0.9"), Some(5));
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn odd_rows_are_refused_or_leave_the_others_whole(rows in "[a-b,;\"\n #'é\u{1}]{0,30}") {
        match parse(format!("{CLEAN}{rows}")) {
            Ok(inventory) => prop_assert_eq!(&inventory.entries[..2], &parse(CLEAN).unwrap().entries[..]),
            Err(error) => prop_assert!(error.starts_with("nodes.csv:")),
        }
    }
}

#[test]
fn a_comment_is_the_header_only_where_there_is_no_other() {
    for text in [
        "# name, mac, and role of each machine\nmac,name\n52:54:00:00:00:01,w1",
        "#mac,name\n52:54:00:00:00:01,w1",
    ] {
        let entries = Inventory::parse(text.as_bytes(), "", &[]).unwrap().entries;
        assert_eq!(entries.iter().map(|entry| entry.name.as_str()).collect::<Vec<_>>(), ["w1"]);
    }
}

/// As the service reads it, with a role `gpu`: each row's name, serial, address and role.
fn read_with(columns: &str, table: &str) -> Result<Vec<String>, String> {
    let config =
        format!("allow-from: 10.0.0.0/8\ninventory: nodes.csv\nnode: {{roles: {{gpu: {{}}}}}}\n{columns}");
    let entries = super::Running::start(&config, table)?.shared.lock().site.inventory.entries.clone();
    let line = |Entry { name, serial, address, role, .. }| {
        let cells = [Some(name), serial, address.map(|ip| ip.to_string()), role];
        cells.map(|cell| cell.unwrap_or("-".to_owned())).join(" ")
    };
    Ok(entries.into_iter().map(line).collect())
}

#[test]
fn omnias_functional_group_is_the_role_where_there_is_one() {
    let table =
        "FUNCTIONAL_GROUP_NAME,GROUP_NAME,SERVICE_TAG,HOSTNAME\ngpu,rack1,AB1,w1\nlogin,rack1,AB2,w2\n";
    assert_eq!(read_with("", table).unwrap(), ["w1 AB1 - gpu", "w2 AB2 - -"]);
    assert_eq!(read_with("inventory-columns: {role: }", table).unwrap()[0], "w1 AB1 - -");
}

#[test]
fn the_config_says_which_of_netboxs_columns_is_which() {
    let table = "Name,Role,Platform,Primary IPv4,Serial number\nw1,Server,GPU,10.0.0.1/24,AB1\n";
    assert!(read_with("", table).unwrap_err().contains("set `inventory-columns: {role: ''}`"));
    assert_eq!(read_with("inventory-columns: {role: ''}", table).unwrap(), ["w1 AB1 - -"]);
    let named = "inventory-columns: {role: platform, address: Primary IPv4}";
    assert_eq!(read_with(named, table).unwrap(), ["w1 AB1 10.0.0.1 gpu"]);
    for (columns, expected) in [
        ("{role: Plattform}", "nodes.csv:1: no column is headed \"Plattform\""),
        ("{rack: Role}", "serve.yaml:4: inventory-columns: unknown key rack"),
        ("{name: ''}", "each row needs a name"),
        ("{name: Role, role: role}", "two keys have this heading"),
        ("[Name]", "expected a map"),
    ] {
        let error = read_with(&format!("inventory-columns: {columns}"), table).unwrap_err();
        assert!(error.contains(expected), "{columns}: {error}");
    }
}

#[test]
fn a_firmwares_placeholder_is_an_empty_cell() {
    let table = "name,serial\nw1,Default string\nw2,Default string\nw3,To Be Filled By O.E.M.\n";
    assert_eq!(read_with("", table).unwrap(), ["w1 - - -", "w2 - - -", "w3 - - -"]);
}
