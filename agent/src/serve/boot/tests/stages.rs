use super::super::progress::Stage;
use super::*;
use crate::serve::tests::status;

impl Rack {
    /// Takes the first machine from its first packet to `last`, with 10 s for each stage.
    fn boot_to(&mut self, last: Stage) {
        assert!(self.is_offered_to(1));
        for stage in [Stage::Loader, Stage::Kernel, Stage::Root].into_iter().filter(|stage| *stage <= last) {
            self.wait(10);
            match stage {
                Stage::Loader => drop(self.script(1).unwrap()),
                _ => self.has_fetched(stage),
            }
        }
    }

    fn has_fetched(&self, stage: Stage) {
        self.running.shared.lock().boot.progress.fetches(MAC, Some(stage), self.now);
    }
}

#[test]
fn a_machine_that_stops_is_shown_with_the_usual_causes() {
    for (stage, patience, cause) in [
        (Stage::Asked, 120, "gives it a lease"),
        (Stage::Loader, 120, "MTU"),
        (Stage::Kernel, 300, "its card's driver"),
        (Stage::Root, 300, "2 GiB"),
    ] {
        let mut rack = Rack::new("");
        rack.boot_to(stage);
        rack.wait(patience);
        assert_has(&rack.shown("w1"), "joining Booting");
        rack.wait(1);
        [cause, "failed BootStopped"].iter().for_each(|words| assert_has(&rack.shown("w1"), words));
    }
}

#[test]
fn a_loop_and_a_root_that_fails_its_check_are_no_progress() {
    let mut rack = Rack::new("");
    (0..2).for_each(|_| rack.boot_to(Stage::Kernel));
    assert_has(&rack.shown("w1"), "joining Booting");
    rack.boot_to(Stage::Loader);
    assert_has(&rack.shown("w1"), "BootStopped: it has fetched the kernel, and began again, 2 times");

    rack.boot_to(Stage::Root);
    assert_has(&rack.shown("w1"), "Boot: asked 0 s, loader 10 s, kernel 20 s, root 30 s");
    assert_has(&rack.shown("w1"), "joining Booting");
    rack.has_fetched(Stage::Root);
    assert_has(&rack.shown("w1"), "the root fails its check");
}

#[tokio::test]
async fn the_agent_takes_over_from_the_boot() {
    let mut rack = Rack::new("");
    rack.boot_to(Stage::Root);
    let stage = || {
        let view: serde_json::Value = serde_json::from_str(&rack.running.view("/v1/fleet?q=w1")).unwrap();
        format!("{} {}", view["machines"][0]["state"], view["machines"][0]["boot"]["stage"])
    };
    rack.running.ask("10.0.0.7", "", &format!("/v1/config?mac={MAC}"), "").await;
    assert_eq!(stage(), r#""joining" "agent""#);
    let ready = status("Ready", "w1").replace("false", "true");
    rack.running.ask("10.0.0.7", "", &format!("/v1/report?mac={MAC}"), &ready).await;
    assert_eq!(stage(), r#""ready" "ready""#);
    assert_has(&rack.running.view("/"), "root 30 s");
}

#[test]
fn an_unlisted_machine_is_shown_by_its_mac_for_an_hour_and_a_retired_one_stays_retired() {
    let mut rack = Rack::new("");
    assert!(!rack.is_offered_to(4) && !rack.is_offered_to(3));
    assert_has(&rack.shown("52:54:00:00:00:04"), "refused Unlisted");
    assert_has(&rack.shown("old"), "retired");
    rack.wait(3600);
    assert_eq!(rack.shown("52:54:00:00:00:04"), "");
}

#[test]
fn another_processor_is_told_apart() {
    let rack = Rack::new("");
    for (architecture, words) in
        [(11, "it has an arm64 processor, and its image is for amd64"), (6, "no UEFI")]
    {
        assert!(rack.reply(&packet(1, &[DISCOVER, PXE, (93, &[0, architecture])]), 67).is_none());
        assert_has(&rack.shown("w1"), words);
    }
}
