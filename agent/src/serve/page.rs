//! The fleet as one HTML page, with no script.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::overview::{Filter, Overview, Row, State};

/// Those that need a person come first, and the filter finds the rest.
const MAX_ROWS: usize = 1000;

pub fn render(overview: &Overview, filter: &Filter) -> String {
    let total: usize = overview.counts.values().sum();
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            title { "Muster fleet" }
            style { (PreEscaped(include_str!("page.css"))) }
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
                nav aria-label="States" {
                    (tile(None, total, filter))
                    @for (state, count) in &overview.counts { (tile(Some(*state), *count, filter)) }
                }
                table {
                    thead { tr {
                        @for heading in ["Machine", "State", "Role", "Address", "Last seen", "Reason and next step"] {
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
        }
    };
    page.into_string()
}

fn tile(state: Option<State>, count: usize, filter: &Filter) -> Markup {
    let name = state.map(|state| state.to_string()).unwrap_or_default();
    let words: String = url::form_urlencoded::byte_serialize(filter.words.as_bytes()).collect();
    html! {
        a class=(if count == 0 { "none" } else { &name }) aria-current=(filter.state == state)
            href={ "?state=" (name) "&q=" (words) } { b { (count) } " " (state.map_or("all".to_owned(), label)) }
    }
}

fn row(row: &Row) -> Markup {
    html! {
        tr {
            th scope="row" { (row.name) small { (row.serial.as_deref().unwrap_or_default()) } }
            td { span class=(row.state) { (label(row.state)) } }
            td { (row.role.as_deref().unwrap_or_default()) }
            td { @if let Some(address) = row.address { (address) } small { (row.mac.as_deref().unwrap_or_default()) } }
            td { (row.last_seen()) }
            td { b { (row.reason) } " " (row.message) @if !row.next.is_empty() { div { i { "Next:" } " " (row.next) } } }
        }
    }
}

fn label(state: State) -> String {
    state.to_string().replace('-', " ")
}
