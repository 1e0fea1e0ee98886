//! What the config service reads from its files and from machines.

use std::time::Instant;

use muster_agent::config::tree::{self, Origin};
use muster_agent::config::{ServedDocument, validate};
use muster_agent::model::Introduction;
use muster_agent::serve::{self, BootRequest, Caller, Filter, Fleet, Inventory, Options, Overview, Report};

use crate::sandbox::*;

/// An agent must take every document that the service takes.
pub fn settings(input: &[u8]) -> bool {
    if may_climb(input) {
        return false;
    }
    let sandbox = Sandbox::new();
    sandbox.put("/etc/muster/serve.yaml", input);
    sandbox.put("/etc/muster/key", format!("{CANARY}-0123456789abcdef"));
    sandbox.put("/etc/muster/nodes.csv", "name,role\nw1,gpu");
    let checked = serve::check(&sandbox.host, &Options::default());
    let (Ok(output) | Err(output)) = &checked;
    if !documents(input).is_some_and(|all| shows_canary(&all)) {
        assert_no_secret(output);
    }
    let root = tree::parse(input, &Origin::new("input")).ok();
    if let Some(Ok(document)) = root.and_then(|root| root.get("node").map(ServedDocument::read)) {
        let served = document.render(&[("server", "a")], &[("token", "abcdef.0123456789abcdef")]);
        let is_of_the_token = |line: &str| line.contains("token: a bootstrap token joins agents only");
        if let Err(problem) = validate(served.as_bytes(), "served", true) {
            assert!(problem.message.lines().all(is_of_the_token), "{problem}: {served}");
        }
    }
    checked.is_ok()
}

/// A reply is for the machine that asked, offers no address, and is never taken for a request.
pub fn dhcp(input: &[u8]) -> bool {
    let Some(request) = [67, 4011].into_iter().find_map(|port| BootRequest::parse(input, port)) else {
        return false;
    };
    let reply = request.reply([10, 0, 0, 1].into(), "undionly.kpxe").expect("there is no reply");
    assert!(reply[4..8] == input[4..8] && reply[28..34] == input[28..34] && reply[16..20] == [0; 4]);
    assert!([67, 4011].iter().all(|port| BootRequest::parse(&reply, *port).is_none()));
    true
}

/// Each row is found by what it states, and none is lost to an open quote.
pub fn inventory(input: &[u8]) -> bool {
    let parse = |bytes: &[u8]| Inventory::parse(bytes, "input", &["gpu"]);
    let Ok(inventory) = parse(input) else { return false };
    for entry in &inventory.entries {
        let (hostname, serial) = (Some(entry.name.clone()), entry.serial.clone());
        let stated = Introduction { hostname, serial, macs: Vec::from_iter(entry.mac.clone()) };
        let found = inventory.find(&stated, entry.address.unwrap_or(address().ip));
        assert!(found == Some(entry) || found.is_some_and(|other| other.address == Some(address().ip)));
    }
    if input.is_ascii() && !input.contains(&0) {
        let longer = parse(&[input, b"\n", &b"?,?;?\t?|".repeat(input.len())].concat());
        assert!(longer.is_err(), "a row that is too wide went unnoticed");
    }
    true
}

/// A `Muster-Machine` header, a line end and a report. Neither may add markup to the page, or much text.
pub fn report(input: &[u8]) -> bool {
    let page = |stated, report| {
        let (mut fleet, now) = (Fleet::default(), Instant::now());
        fleet.reported(Caller::new(address().ip, stated), report, now);
        let overview = Overview::new(fleet.rows(&Inventory::default(), now), Vec::new(), &Filter::default());
        serve::page(&overview, &Filter::default())
    };
    let (header, body) = input.split_at(input.iter().position(|byte| *byte == b'\n').unwrap_or(0));
    let Some(report) = Report::parse(body) else { return false };
    let (found, blank) =
        (page(Introduction::decode(header), report), page(Default::default(), Default::default()));
    assert_no_escape(&found);
    // A cure adds a div and an i.
    let tags = |page: &str| page.matches('<').count();
    assert!([0, 4].contains(&(tags(&found) - tags(&blank))) && found.len() < blank.len() + 16_000, "{found}");
    true
}
