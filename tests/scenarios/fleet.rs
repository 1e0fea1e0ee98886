//! Reports, the fleet view in a browser, and the config service under a large fleet.

use anyhow::{Context, Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::{Scenario, Unavailable};
use muster_lab::{CONFIG_FILE, HostSpec, Lab, SimulatedFleet, Token, eventually, scenario};
use serde_json::json;

use crate::support::WRONG_PIN;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_report_carries_the_key_only_to_a_pinned_server),
    scenario!(the_page_works_in_chromium).full_only(),
    scenario!(the_page_holds_five_thousand_machines).alone().full_only(),
];

const MARKUP: &str = r#""><img src=x onerror="document.title='run'"><script>document.title='run'</script>"#;

fn a_report_carries_the_key_only_to_a_pinned_server(lab: &Lab) -> Result<()> {
    let host = lab.boot(HostSpec::new(&lab.network()?)?.service())?;
    host.sh(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=site -out /root/crt \\
           -keyout /root/key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE
         mkdir -p /etc/muster; cat /root/crt /root/key >{IDENTITY}"
    ))?;
    let service = Service::start(&host, WITH_KEY)?;
    let config = format!(
        "server: 127.0.0.1:1\nca-cert-hash: {WRONG_PIN}\ntoken: {}\nreport-url: https://127.0.0.1:9443/v1/report\n{}",
        Token::random()?,
        service.trust()
    );
    host.write(CONFIG_FILE, config.replace(&service.pin, WRONG_PIN))?;
    eventually("a post to fail", || {
        host.journal("muster-agent")?.contains("could not be posted").then_some(()).context("none has")
    })?;
    ensure!(service.fleet()?["machines"] == json!([]), "a server that nothing vouches for got a request");

    host.sh("cat /root/crt >>/etc/ssl/certs/ca-certificates.crt")?;
    let row = service.wait_row(host.name(), "refused", "KeyRejected")?;
    ensure!(row["message"] == "it sent no key", "the row is {row}");
    host.write(CONFIG_FILE, config)?;
    service.wait_row(host.name(), "failed", "ServerUnreachable").map(drop)
}

fn chromium() -> Result<&'static str> {
    let installed = |name: &&str| std::process::Command::new(name).arg("--version").output().is_ok();
    let chromium = ["chromium", "chromium-browser", "google-chrome"].into_iter().find(installed);
    Ok(chromium.ok_or_else(|| Unavailable("there is no chromium on PATH".to_owned()))?)
}

/// The page as Chromium has parsed it and run it.
fn open(chromium: &str, service: &Service, path: &str) -> Result<String> {
    let quiet = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-sync \
                 --disable-background-networking --disable-component-update --no-proxy-server --dump-dom";
    let url = format!("http://127.0.0.1:9444/{path}");
    service.host.run_outside_program(chromium, quiet.split_whitespace().chain([url.as_str()]))?.text()
}

fn names(page: &str) -> Vec<&str> {
    let cells = page.split("<th scope=\"row\"><a ").skip(1);
    cells.filter_map(|cell| Some(cell.split_once('>')?.1.split_once('<')?.0)).collect()
}

fn the_page_works_in_chromium(lab: &Lab) -> Result<()> {
    let chromium = chromium()?;
    let cluster = lab.shared_cluster()?;
    let spec = cluster.blank()?.file(INVENTORY, "name,serial\nabsent,7XK2Q93\n");
    let service = Service::boot(lab, &cluster, spec, &format!("{WITH_KEY}inventory: nodes.csv\n"))?;
    for (name, reason, message) in [("a-sound", "Ready", "fine"), ("z-broken", "ClockSkew", MARKUP)] {
        let status = json!({"version": 1, "node": name, "registered": false, "ready": false, "schedulable": false,
            "reason": reason, "message": format!("\x1b[2J{message}"), "next": "set the clock", "attempts": 1,
            "revision": "r1", "change": {"state": "failed", "revision": "r2", "message": message},
            "pending": [{"setting": message, "current": 50, "wanted": message, "needs": "drain"}]});
        service.host.write("/root/status.json", status.to_string())?;
        let posted =
            service.ask(KEY, &format!("report?hostname={name}"), "--data-binary @/root/status.json")?;
        ensure!(posted.code == 200, "the report got {}", posted.body);
    }

    let open = |path: &str| open(chromium, &service, path);
    let page = open("")?;
    ensure!(names(&page) == ["z-broken", "absent", "a-sound"] && page.contains("set the clock"), "{page}");
    ensure!(page.contains("&lt;script&gt;") && page.contains("<title>Muster fleet<"), "{page}");
    ensure!(!page.contains("<img") && !page.contains("<script"), "reported text became markup: {page}");
    let tile = page.split("<a class=\"never-seen\"").nth(1).and_then(|tile| tile.split("href=\"").nth(1));
    let link =
        tile.and_then(|rest| rest.split('"').next()).context("there is no tile")?.replace("&amp;", "&");
    ensure!(names(&open(&link)?) == ["absent"], "the tile {link} does not filter");
    ensure!(names(&open("?q=clockskew")?) == ["z-broken"], "the words do not filter");

    let link = page.split("<th scope=\"row\"><a href=\"").nth(1).and_then(|rest| rest.split('"').next());
    let page = open(link.context("no name is a link")?)?;
    ensure!(page.contains("<title>z-broken · Muster<") && page.contains("(needs a drain)"), "{page}");
    ensure!(page.split("id=\"history\"").nth(1).is_some_and(|rest| rest.contains("ClockSkew")), "{page}");
    ensure!(!page.contains("<img") && !page.contains("<script"), "reported text became markup: {page}");

    let printed = service.host.agent("fleet broken")?.text()?;
    ensure!(
        printed.contains(MARKUP) && !printed.contains('\x1b') && !printed.contains("\na-sound"),
        "{printed}"
    );
    Ok(())
}

fn the_page_holds_five_thousand_machines(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, "name,identity\n", "")?;
    SimulatedFleet::start(&service, 5000)?.run(5000, "fetch report")?;
    let counts = service.fleet()?["counts"].take();
    ensure!(counts["ready"] == 5000, "the view has {counts}");

    let (chromium, began) = (chromium()?, std::time::Instant::now());
    let page = open(chromium, &service, "")?;
    lab.figure("Chromium's start and the page", format_args!("{:.1?}", began.elapsed()));
    ensure!(names(&page).len() == 1000 && page.contains("of 5000 machines"), "the page is not whole");
    ensure!(
        names(&open(chromium, &service, "?q=sim4999")?) == ["sim4999"],
        "the filter misses a late machine"
    );
    ensure!(
        open(chromium, &service, "machine?name=sim4999")?.contains("the node is ready"),
        "it has no page"
    );
    Ok(())
}
