//! Three blank hosts join a real cluster by themselves, and one comes back from a re-image.

use std::time::Instant;

use anyhow::{Result, ensure};
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Host, Lab, Sandbox};

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    ensure!(arguments.iter().all(|argument| argument == "--hold"), "usage: tests/demo [--hold]");
    let lab = Lab::new(&Sandbox::enter()?);
    demonstrate(&lab).inspect_err(|_| eprintln!("{}", lab.report()))?;
    if !arguments.is_empty() {
        say("The cluster stays up until Ctrl-C. For a shell on a host:");
        lab.hosts()
            .iter()
            .filter(|host| host.is_on())
            .for_each(|host| println!("  {}", host.enter_command()));
        loop {
            std::thread::park();
        }
    }
    say("Removing the cluster. To keep it and look around: tests/demo --hold");
    Ok(())
}

fn demonstrate(lab: &Lab) -> Result<()> {
    say("Starting a control plane with kubeadm.");
    let cluster = lab.own_cluster(ClusterSpec::default())?;

    say(&format!(
        "Booting three blank hosts. Each has a kubelet, containerd, muster-agent and {CONFIG_FILE}:"
    ));
    indent(&cluster.config().replace(&cluster.token.secret, "****************"));
    let boot = |name: &str| lab.boot(cluster.worker()?.hostname(name));
    let hosts = [boot("w1")?, boot("w2")?, boot("w3")?];
    for host in &hosts {
        cluster.wait_ready(host)?;
        host.wait_reason("Ready")?;
    }

    say("Nobody logged in, and they have joined.");
    show(&hosts[0], "journalctl -u muster-agent -o cat")?;
    show(&hosts[0], "muster-agent status")?;
    show_kubectl(&cluster, "get nodes")?;

    say("A pod runs on w2.");
    let pod = cluster.run_pod(&hosts[1])?;
    show_kubectl(&cluster, "get pods -o wide")?;

    say("Re-imaging w2. Its old Node still reads Ready, so `kubeadm join` would refuse the name.");
    hosts[1].power_off()?;
    let again = lab.boot(hosts[1].spec().reimaged().cni())?;
    again.write(CONFIG_FILE, cluster.config())?;
    let started = Instant::now();
    show(&again, "muster-agent join --wait ready")?;
    cluster.wait_ready(&again)?;
    let took = started.elapsed();
    cluster.wait_pod(&again, &pod)?;
    say(&format!("w2 was Ready after {:.1} s, and its pod is back.", took.as_secs_f64()));
    show(&again, "ps -o etime,args -C sh | grep lab-[p]od")
}

fn say(text: &str) {
    println!("\n== {text}");
}

fn indent(text: &str) {
    text.lines().for_each(|line| println!("  {line}"));
}

fn show(host: &Host, command: &str) -> Result<()> {
    println!("\n  {}# {command}", host.name());
    indent(&host.sh(&format!("exec 2>&1; {command}"))?);
    Ok(())
}

fn show_kubectl(cluster: &Cluster, arguments: &str) -> Result<()> {
    println!("\n  $ kubectl {arguments}");
    indent(&cluster.kubectl(arguments)?);
    Ok(())
}
