//! The fleet and each machine as HTML pages, with no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::history::Event;
use super::overview::{Filter, Overview, Row, State};
use crate::model::Details;

/// Those that need a person come first, and the filter finds the rest.
const MAX_ROWS: usize = 1000;

pub fn render(overview: &Overview, filter: &Filter) -> String {
    let total: usize = overview.counts.values().sum();
    let body = html! {
            header {
                h1 { "Muster fleet" }
                form role="search" {
                    input type="hidden" name="state" value=[filter.state];
                    input type="search" name="q" value=(filter.words) aria-label="Filter"
                        placeholder="Name, role, address, MAC or reason";
                    button { "Filter" }
                }
            }
            main {
                @for fault in &overview.faults { p.fault role="alert" { (fault) } }
                @for rollout in &overview.rollouts {
                    p class=(if rollout.halted.is_some() { "fault" } else { "rollout" }) role="status" { (rollout) }
                }
                @for request in &overview.pending_requests { p.rollout role="status" { (request) } }
                nav aria-label="States" {
                    (tile(None, total, filter))
                    @for (state, count) in &overview.counts { (tile(Some(*state), *count, filter)) }
                }
                table {
                    thead { tr {
                        @for heading in ["Machine", "State", "Role", "Address", "Last seen", "Revision", "Reason and next step"] {
                            th { (heading) }
                        }
                    } }
                    tbody { @for machine in overview.machines.iter().take(MAX_ROWS) { (row(machine)) } }
                }
                p {
                    @match overview.machines.len() {
                        0 if total == 0 => "No machine has asked for its config yet.",
                        0 => "No machine fits the filter.",
                        n if n > MAX_ROWS => { "The first " (MAX_ROWS) " of " (n) " machines. Filter to see others." }
                        n => { (n) " of " (total) " machines." }
                    }
                    " " a href="v1/fleet" { "JSON" } " · " a href="metrics" { "Metrics" }
                }
            }
    };
    document("Muster fleet", body)
}

fn document(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { (title) }
            style { (PreEscaped(include_str!("page.css"))) }
            (body)
        }
    };
    page.into_string()
}

/// More than one machine may report a name.
pub(super) fn machine(name: &str, rows: &[Row], history: &[Event]) -> String {
    let body = html! {
        header { h1 { (name) } a href="./" { "All machines" } }
        main {
            @for row in rows { (facts(row)) }
            @if rows.is_empty() { p { "No machine of this name has reported since the service started." } }
            h2 { "History" }
            table #history {
                thead { tr { @for heading in ["Time", "Reason", "Revision", "Message"] { th { (heading) } } } }
                tbody { @for event in history { tr {
                    td { (event.at) } td { (event.reason) } td { (event.revision.as_deref().unwrap_or_default()) } td { (event.message) }
                } } }
            }
            p { a href={ "v1/machine?name=" (in_query(name)) } { "JSON" } }
        }
    };
    document(&format!("{name} · Muster"), body)
}

fn facts(row: &Row) -> Markup {
    let own = [
        ("reason", Some(format!("{}: {}", row.reason, row.message))),
        ("next", Some(row.next.clone())),
        ("role", row.role.clone()),
        ("address", row.address.map(|address| address.to_string())),
        ("MAC", row.mac.clone()),
        ("serial", row.serial.clone()),
        ("identity", row.identity.as_ref().map(ToString::to_string)),
        ("last seen", Some(row.last_seen())),
        ("boot", row.boot.as_ref().map(|boot| format!("from {}: {boot}", boot.began))),
        ("withheld", Some(row.withheld.join(", "))),
    ];
    let own =
        own.into_iter().filter_map(|(heading, text)| Some((heading, text.filter(|text| !text.is_empty())?)));
    html! {
        table .facts { tbody {
            tr { th scope="row" { "state" } td { span class=(row.state) { (label(row.state)) } } }
            @for (heading, text) in own.chain(row.details.rows()) { tr { th scope="row" { (heading) } td { (text) } } }
            @for pending in &row.details.pending { tr { th scope="row" { "pending" } td { code { (pending) } } } }
        } }
    }
}

fn in_query(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

fn tile(state: Option<State>, count: usize, filter: &Filter) -> Markup {
    let name = state.map(|state| state.to_string()).unwrap_or_default();
    let words = in_query(&filter.words);
    html! {
        a class=(if count == 0 { "none" } else { &name }) aria-current=(filter.state == state)
            href={ "?state=" (name) "&q=" (words) } { b { (count) } " " (state.map_or("all".to_owned(), label)) }
    }
}

fn row(row: &Row) -> Markup {
    let Details { revision, since, kubelet_version, change, .. } = &row.details;
    html! {
        tr {
            th scope="row" {
                a href={ "machine?name=" (in_query(&row.name)) } { (row.name) }
                small { (row.serial.as_deref().unwrap_or_default()) }
            }
            td { span class=(row.state) { (label(row.state)) } @for note in row.notes() { small { (note) } } }
            td { (row.role.as_deref().unwrap_or_default()) }
            td { @if let Some(address) = row.address { (address) } small { (row.mac.as_deref().unwrap_or_default()) } }
            td { (row.last_seen()) }
            td { (revision.as_deref().unwrap_or_default()) small { (kubelet_version.as_deref().unwrap_or_default()) } }
            td {
                b { (row.reason) } " " (row.message)
                @if !row.next.is_empty() { div { i { "Next:" } " " (row.next) } }
                @if let Some(change) = change { div { i { "Change:" } " " (change) } }
                @if let Some(boot) = &row.boot { div { i { "Boot:" } " " (boot) } }
                @if let Some(since) = since { small { "since " (since) } }
            }
        }
    }
}

fn label(state: State) -> String {
    state.to_string().replace('-', " ")
}
