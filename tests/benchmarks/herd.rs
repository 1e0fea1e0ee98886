//! Many joins at once against the real API server, beside the rate at which it signs certificates.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use muster_lab::config_service::Service;
use muster_lab::runner::Scenario;
use muster_lab::{Cluster, Host, Lab, eventually, scenario, seconds};
use serde_json::json;

use crate::joins::{Tool, warm_cluster};
use crate::samples::{Samples, at_most, take_turns};
use crate::stand_ins::{self, ARRIVALS, WITHOUT_KUBELET};

pub const SCENARIOS: &[Scenario] =
    &[scenario!(of_a_hundred).alone(), scenario!(of_a_thousand).alone(), scenario!(by_identity).alone()];

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

fn of_a_hundred(lab: &Lab) -> Result<()> {
    measure(lab, 100)
}

fn of_a_thousand(lab: &Lab) -> Result<()> {
    measure(lab, 1000)
}

fn measure(lab: &Lab, count: usize) -> Result<()> {
    let cluster = warm_cluster(lab)?;
    let host = boot(lab, &cluster)?;
    let (mut round, mut per_join, mut kinds) = (0, Samples::default(), BTreeMap::new());
    let mut join = |count: usize| -> Result<(f64, Vec<_>)> {
        round += 1;
        let mark = cluster.audit_mark()?;
        let took = time_joins(&host, count, round, &Tool::Muster.command(&cluster), |_| Ok(()))?;
        Ok((took, cluster.requests_since(mark, "muster-agent/")?))
    };
    lab.figure("requests of a lone join", join(1)?.1.len());
    let [muster, floor] = take_turns([Tool::Muster, Tool::Floor], |tool| {
        cluster.api.delete(REQUESTS)?;
        // The controller manager's allowance of requests fills up again.
        std::thread::sleep(seconds(3));
        let Tool::Muster = tool else { return time_signing(&cluster, &host, count) };
        let (took, requests) = join(count)?;
        per_join.0.push(requests.len() as f64 / count as f64);
        requests.iter().for_each(|request| *kinds.entry(request.code).or_insert(0) += 1);
        Ok(took)
    })?;
    lab.figure("until the last would start its kubelet, s", &muster);
    lab.figure("signing alone, s", &floor);
    lab.figure("of the floor", at_most(muster.median() / floor.median(), 1.2));
    lab.figure("requests per join", per_join);
    lab.figure("answers in all, by status", format_args!("{kinds:?}"));
    Ok(())
}

fn by_identity(lab: &Lab) -> Result<()> {
    let cluster = warm_cluster(lab)?;
    let host = boot(lab, &cluster)?;
    let service = Service::by_identity(lab, &cluster, cluster.blank()?, "name,identity\n", "")?;
    let served = || -> Result<usize> {
        let sum =
            "curl -sf 127.0.0.1:9444/metrics | awk '/^muster_requests_total/ {sum += $2} END {print sum}'";
        Ok(service.host.sh(sum)?.parse()?)
    };
    for (round, count) in [1, 100, 1000].into_iter().enumerate() {
        let (mut mark, before) = (0, served()?);
        let took = time_joins(&host, count, round, &service.join_command(), |rows| {
            service.list(rows)?;
            cluster.audit_mark().map(|end| mark = end)
        })?;
        let requests = cluster.requests_since(mark, "muster-agent/")?;
        let own = requests.iter().filter(|request| request.address == host.address().to_string()).count();
        let [own, for_it, served] =
            [own, requests.len() - own, served()? - before].map(|all| all as f64 / count as f64);
        lab.figure(
            &format!("{count} at once, in {took:.1} s; requests per join"),
            format_args!(
                "{own:.2} to the API, {served:.2} to the service, and {for_it:.2} from that to the API"
            ),
        );
    }
    Ok(())
}

fn boot(lab: &Lab, cluster: &Cluster) -> Result<Host> {
    lab.boot(stand_ins::install(cluster.blank()?).file("/root/herd.sh", include_str!("herd.sh")))
}

/// `admit` gets each member's name and fingerprint, before they are let go.
fn time_joins(
    host: &Host,
    count: usize,
    round: usize,
    join: &str,
    admit: impl FnOnce(&str) -> Result<()>,
) -> Result<f64> {
    let herd =
        format!("sh /root/herd.sh {count} {}-{round} {WITHOUT_KUBELET} {join} --timeout 3m", host.name());
    // As a unit, so that the herd shares one host's part of the CPUs, and yields to that host's runtime.
    let unit = "systemd-run --quiet --wait --pipe --nice=19 --property=TasksMax=infinity";
    host.sh(&format!(": >{ARRIVALS}; rm -rf /run/herd; mkdir /run/herd"))?;
    let started: f64 = std::thread::scope(|scope| {
        let running = scope.spawn(|| host.sh(&format!("{unit} {herd}")));
        let rows = eventually("the herd to be ready", || {
            let rows = host.read("/run/herd/waiting")?;
            ensure!(rows.lines().count() == count, "{} are", rows.lines().count());
            Ok(rows)
        })?;
        admit(&rows)?;
        host.write("/run/herd/go", "")?;
        running.join().ok().context("the herd panicked")?
    })?
    .parse()?;
    let arrivals = Samples(host.read(ARRIVALS)?.lines().map(str::parse).collect::<Result<_, _>>()?);
    if arrivals.0.len() != count {
        let said = host.sh("cat /run/herd/*.log | grep ^error | head")?;
        bail!("{} of {count} joined:\n{said}", arrivals.0.len());
    }
    Ok(arrivals.most() - started)
}

/// Posts requests that are made beforehand, as fast as one client can.
fn time_signing(cluster: &Cluster, host: &Host, count: usize) -> Result<f64> {
    let request = host
        .sh("openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -keyout /run/key \
           -subj /O=system:nodes/CN=system:node:floor | base64 -w0")?;
    let object = json!({
        "metadata": {"generateName": "floor-"},
        "spec": {
            "request": request,
            "signerName": "kubernetes.io/kube-apiserver-client-kubelet",
            "usages": ["digital signature", "client auth"],
        },
    });
    let states = cluster.api.watch(REQUESTS, "")?;
    let started = Instant::now();
    std::thread::scope(|scope| {
        let all_signed = scope.spawn(|| {
            let mut signed = BTreeSet::new();
            for state in states {
                let state = state?;
                if state["status"]["certificate"].is_string() {
                    signed.insert(state["metadata"]["name"].to_string());
                }
                if signed.len() == count {
                    break;
                }
            }
            ensure!(signed.len() == count, "the watch ended with {} of {count} signed", signed.len());
            Ok(started.elapsed().as_secs_f64())
        });
        (0..count).try_for_each(|_| cluster.api.create(REQUESTS, &object).map(drop))?;
        all_signed.join().ok().context("the watch panicked")?
    })
}
