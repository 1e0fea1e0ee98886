//! The fleet as one HTML page, with no script.

use super::overview::{Filter, Overview, Row, State};

/// Those that need a person come first, and the filter finds the rest.
const MOST_ROWS: usize = 1000;
const STYLE: &str = include_str!("page.css");

pub fn render(overview: &Overview, filter: &Filter) -> String {
    let total: usize = overview.counts.values().sum();
    let faults: String = overview
        .faults
        .iter()
        .map(|fault| format!("<p class=fault role=alert>{}</p>\n", escape(fault)))
        .collect();
    let by_state = overview.counts.iter().map(|(state, count)| (Some(*state), *count));
    let counts: String = [(None, total)]
        .into_iter()
        .chain(by_state)
        .map(|(state, count)| tile(state, count, filter))
        .collect();
    let rows: String = overview.machines.iter().take(MOST_ROWS).map(row).collect();
    let note = match overview.machines.len() {
        0 if total == 0 => "No machine has asked for its config yet.".to_owned(),
        0 => "No machine fits the filter.".to_owned(),
        fitting if fitting > MOST_ROWS => {
            format!("The first {MOST_ROWS} of {fitting} machines. Filter to see others.")
        }
        fitting => format!("{fitting} of {total} machines."),
    };
    let (words, state) =
        (escape(&filter.words), filter.state.map(|state| state.to_string()).unwrap_or_default());
    format!(
        r#"<!doctype html>
<html lang=en>
<meta charset=utf-8>
<meta name=viewport content="width=device-width, initial-scale=1">
<title>Muster fleet</title>
<style>{STYLE}</style>
<header><h1>Muster fleet</h1>
<form role=search><input type=hidden name=state value="{state}">
<input type=search name=q value="{words}" aria-label=Filter placeholder="Name, role, address, MAC or reason">
<button>Filter</button></form></header>
<main>{faults}<nav aria-label=States>{counts}</nav>
<table><thead><tr><th>Machine<th>State<th>Role<th>Address<th>Last seen<th>Reason and cure</thead>
<tbody>
{rows}</tbody></table>
<p>{note} <a href="v1/fleet">JSON</a> · <a href="metrics">Metrics</a></p></main>
</html>
"#
    )
}

fn tile(state: Option<State>, count: usize, filter: &Filter) -> String {
    let name = state.map(|state| state.to_string()).unwrap_or_default();
    let mut query = url::form_urlencoded::Serializer::new(String::new());
    let query = escape(&query.append_pair("state", &name).append_pair("q", &filter.words).finish());
    let (class, label) = (if count == 0 { "none" } else { &name }, state.map_or("all".to_owned(), label));
    let is_current = filter.state == state;
    format!("<a class=\"{class}\" aria-current={is_current} href=\"?{query}\"><b>{count}</b> {label}</a>\n")
}

fn row(row: &Row) -> String {
    let optional = |text: &Option<String>| escape(text.as_deref().unwrap_or_default());
    let (name, role, serial, mac) =
        (escape(&row.name), optional(&row.role), optional(&row.serial), optional(&row.mac));
    let address = row.address.map(|address| address.to_string()).unwrap_or_default();
    let (state, label, seen) = (row.state, label(row.state), row.last_seen());
    let (reason, message) = (escape(&row.reason), escape(&row.message));
    let next = if row.next.is_empty() {
        String::new()
    } else {
        format!("<div><i>Next:</i> {}</div>", escape(&row.next))
    };
    format!(
        "<tr><th scope=row>{name}<small>{serial}</small><td><span class=\"{state}\">{label}</span><td>{role}\
         <td>{address}<small>{mac}</small><td>{seen}<td><b>{reason}</b> {message}{next}\n"
    )
}

fn label(state: State) -> String {
    state.to_string().replace('-', " ")
}

/// For text, and for attributes in double quotes.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
