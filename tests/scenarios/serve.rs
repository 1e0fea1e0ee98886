//! The config service: fresh tokens, admission, replicas and the fleet view.

use anyhow::{Result, ensure};
use muster_lab::config_service::*;
use muster_lab::runner::Scenario;
use muster_lab::{CONFIG_FILE, Cluster, ClusterSpec, Host, Lab, Network, eventually, runtime, scenario};
use serde_json::json;

use crate::support::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_pin_and_a_key_outlast_every_token_and_the_cluster).long(),
    scenario!(only_the_admitted_get_tokens_and_edits_are_followed),
    scenario!(a_wave_outlives_a_replica_and_a_fault_shows_its_fix).long(),
    scenario!(the_daemonset_serves_a_join).long().full_only(),
];

fn a_pin_and_a_key_outlast_every_token_and_the_cluster(lab: &Lab) -> Result<()> {
    let old = lab.own_cluster(ClusterSpec::default())?;
    let service = Service::start(old.host(), WITH_KEY)?;
    service.wait_healthy()?;
    let first_token = service.get("")?.token()?;
    let expired = expire_every_token(&old)?;
    ensure!(expired >= 2, "only {expired} tokens were there to expire");

    // The image knows no address: the site's DNS names the service.
    announce_in_dns(&old)?;
    let resolv_conf = format!("nameserver {}\nsearch lab.test\n", old.vip);
    let image = || Ok::<_, anyhow::Error>(old.blank()?.service().cni());
    let by_dns =
        image()?.file("/usr/lib/muster/config.yaml", service.trust()).file("/etc/resolv.conf", resolv_conf);
    eventually("a new token", || {
        ensure!(service.get("")?.token()? != first_token, "it serves the expired one");
        Ok(())
    })?;
    let workers = [lab.boot(by_dns)?, lab.boot(image()?.config(&service.agent_config(old.vip)))?];
    for worker in &workers {
        wait_joined(&old, worker)?;
        service.wait_row(worker.name(), "ready", "Ready")?;
    }

    // Only the service's files survive the rebuild. It starts before there is a kubeconfig.
    let identity = old.host().read(IDENTITY)?;
    old.host().power_off()?;
    let new =
        lab.prepare_cluster(ClusterSpec { network: Some(old.network().clone()), ..ClusterSpec::default() })?;
    ensure!(new.pin != old.pin, "the CA is the same");
    new.host().write(IDENTITY, identity)?;
    announce_in_dns(&new)?;
    let service = Service::start(new.host(), WITH_KEY)?;
    ensure_unavailable(&service)?;
    new.init()?;
    for worker in &workers {
        wait_joined(&new, worker)?;
        service.wait_row(worker.name(), "ready", "Ready")?;
    }

    new.host()
        .sh("mv /etc/kubernetes/manifests/kube-apiserver.yaml /root/; pkill -KILL -x kube-apiserver")?;
    eventually("503 while the API server is down", || ensure_unavailable(&service))
}

fn announce_in_dns(cluster: &Cluster) -> Result<()> {
    let records = format!(
        "--host-record=boot.lab.test,{} --srv-host=_muster-config._tcp.lab.test,boot.lab.test,9443",
        cluster.vip
    );
    cluster.host().sh(&format!("systemd-run -q dnsmasq -k -R -h --local=/lab.test/ {records}")).map(drop)
}

fn expire_every_token(cluster: &Cluster) -> Result<usize> {
    let tokens = cluster.api.list(&format!("{SECRETS}?fieldSelector=type=bootstrap.kubernetes.io/token"))?;
    for token in &tokens {
        let path = format!("{SECRETS}/{}", token["metadata"]["name"].as_str().unwrap_or_default());
        cluster.api.patch(&path, &json!({"stringData": {"expiration": "2020-01-01T00:00:00Z"}}))?;
    }
    Ok(tokens.len())
}

fn ensure_unavailable(service: &Service) -> Result<()> {
    let Answer { code, head, body } = service.get("")?;
    ensure!(code == 503 && head.contains("retry-after: 5"), "it answered {head}");
    ensure!(service.view("healthz").is_err(), "it is healthy, and answered {body}");
    Ok(())
}

fn only_the_admitted_get_tokens_and_edits_are_followed(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let spec = cluster.blank()?;
    let own = spec.address;
    let rules = format!("{WITH_KEY}allow-from: [{own}, 127.0.0.2]\ninventory: nodes.csv\n");
    let table =
        format!("SERVICE_TAG;HOSTNAME;ADMIN_MAC;ADMIN_IP\r\n7XK2Q93;Node001;52-54-00-AA-00-01;{own}\r\n");
    let service = Service::boot(lab, &cluster, spec.file(INVENTORY, &table), &rules)?;
    let (host, started) = (&service.host, service.host.unit(UNIT, "InvocationID")?);
    host.write("/root/open.yaml", "listen: 9000\n")?;
    host.agent("serve --config /root/open.yaml")?.fails_with(2, "no admission rule")?;
    let verified = host.try_sh(&format!("systemd-analyze verify --man=no {UNIT}.service"))?.exits(0)?;
    ensure!(verified.stderr.is_empty(), "there are warnings: {verified}");

    let granted = service.get("serial=7xk2q93")?;
    ensure!(granted.document()?["node-name"] == "node001", "it served {}", granted.body);
    let forged = format!("-H 'X-Forwarded-For: {own}' -H 'Forwarded: for={own}' -H 'X-Real-IP: {own}'");
    for (key, query, options, reason) in [
        ("not-the-key-of-this-site", "hostname=a", String::new(), "KeyRejected"),
        ("", "hostname=b", String::new(), "KeyRejected"),
        (KEY, "hostname=c", "--interface 127.0.0.3".to_owned(), "AddressNotAllowed"),
        (KEY, "hostname=d", format!("--interface 127.0.0.3 {forged}"), "AddressNotAllowed"),
        (KEY, "hostname=e&serial=7XK2Q93", format!("--interface 127.0.0.2 {forged}"), "AddressMismatch"),
    ] {
        let Answer { code, body, .. } = service.ask(key, &format!("config?{query}"), &options)?;
        ensure!(code == 403 && !body.contains("token"), "{query} got {code}: {body}");
        service.wait_row(&query["hostname=".len()..][..1], "refused", reason)?;
    }
    host.sh("head -c 70000 /dev/zero >/root/large")?;
    ensure!(service.ask(KEY, "report", "--data-binary @/root/large")?.code == 413, "a large report was read");

    host.write(INVENTORY, format!("{table};node002;525400aa0001;\r\n"))?;
    service.wait_fault("nodes.csv:3: the mac 52:54:00:aa:00:01 is also on line 2")?;
    host.write(SERVE_CONFIG, "allow-form: [0.0.0.0/0]\n")?;
    service.wait_fault("did you mean allow-from?")?;
    host.write(SERVE_KUBECONFIG, "clusters: [")?;
    service.wait_fault("serve.kubeconfig")?;
    ensure!(service.get("mac=5254.00aa.0001")?.body == granted.body, "the last good files are not in force");
    host.write(INVENTORY, table.replace("Node001", "node009"))?;
    let at_own_address = format!("{}:6443", cluster.host().address());
    host.write(SERVE_KUBECONFIG, least_kubeconfig(&cluster)?.replace(&cluster.endpoint(), &at_own_address))?;

    let mut secrets = vec![KEY.to_owned(), "not-the-key-of-this-site".to_owned()];
    for (distribution, group, signing, port) in [
        ("talos", "nodes", "", 6443),
        ("k3s", "k3s:default-node-token", "true", 6443),
        ("rke2", "rke2:default-node-token", "true", 9345),
        ("kubeadm", "kubeadm:default-node-token", "true", 6443),
    ] {
        service.configure(&format!("{rules}node: {{distribution: {distribution}}}\n"))?;
        let server = format!("https://{}:{port}", cluster.host().address());
        let token = eventually(&format!("a token for {distribution}"), || {
            let answer = service.get("serial=7XK2Q93")?;
            let (document, token) = (answer.document()?, answer.token()?);
            ensure!(document["node-name"] == "node009" && document["server"] == server, "it is {document}");
            let found = token_entry(&cluster, &token, "auth-extra-groups")?;
            ensure!(found == format!("system:bootstrappers:{group}"), "its group is {found}");
            Ok(token)
        })?;
        let entry = |key| token_entry(&cluster, &token, key);
        let usages = [entry("usage-bootstrap-authentication")?, entry("usage-bootstrap-signing")?];
        ensure!(usages == ["true", signing], "the usages for {distribution} are {usages:?}");
        let left: u64 =
            host.sh(&format!("echo $(($(date -d {} +%s) - $(date +%s)))", entry("expiration")?))?.parse()?;
        ensure!((25 * 60..=30 * 60).contains(&left), "the token lasts for {left} s");
        secrets.push(token[7..].to_owned());
    }
    ensure!(service.fleet()?["faults"] == json!([]), "the mended files are still reported");
    ensure!(host.unit(UNIT, "InvocationID")? == started, "the service was restarted");

    let journal = host.journal(UNIT)?;
    ensure!(
        journal.matches("refused 1").count() == 5 && journal.contains(" as node001"),
        "the log is {journal}"
    );
    let told = journal + &service.view("")? + &service.view("v1/fleet")? + &service.view("metrics")?;
    ensure!(!secrets.iter().any(|secret| told.contains(secret)), "a secret is in {told}");
    Ok(())
}

fn a_wave_outlives_a_replica_and_a_fault_shows_its_fix(lab: &Lab) -> Result<()> {
    let cluster = lab.shared_cluster()?;
    let vip = Network::address(108);
    let workers = (0..3).map(|_| lab.boot(cluster.blank()?.service().cni())).collect::<Result<Vec<_>>>()?;
    let name = |worker: &Host| format!("{}-gpu", worker.name());
    let rows: String =
        workers.iter().map(|w| format!("{},{},GPU\n", name(w), w.spec().hardware.mac)).collect();
    let table = format!("name,mac,role\n{rows}absent,52:54:00:aa:00:09,\n");
    let config = format!(
        "{WITH_KEY}listen: {vip}:9443\ninventory: nodes.csv\nnode: {{roles: {{gpu: {{labels: {{pool: gpu}}}}}}}}"
    );
    let first = Service::boot(lab, &cluster, cluster.blank()?.also_at(vip).file(INVENTORY, &table), &config)?;
    let same_files = cluster.blank()?.file(INVENTORY, &table).file(IDENTITY, first.host.read(IDENTITY)?);
    let second = Service::boot(lab, &cluster, same_files, &config)?;

    // Each has had the first replica's answer, and none can finish before that replica is dead.
    for worker in &workers {
        disconnect(worker, "reject")?;
        worker.write(CONFIG_FILE, first.agent_config(vip))?;
    }
    workers
        .iter()
        .try_for_each(|worker| first.wait_row(&name(worker), "failed", "ServerUnreachable").map(drop))?;
    first.host.power_off()?;
    let (faulty, sound) = (&workers[0], &workers[1..]);
    faulty.sh(&format!("systemctl mask -q --runtime --now {}", runtime::name()))?;
    workers.iter().try_for_each(reconnect)?;
    second
        .host
        .sh(&format!("ip address add {vip}/24 dev eth0; ip link set eth0 address 52:54:00:77:01:08"))?;
    for worker in sound {
        let node = cluster.wait_ready_as(worker, &name(worker))?;
        ensure!(node.label("pool") == Some("gpu"), "the Node is {node:?}");
        second.wait_row(&name(worker), "ready", "Ready")?;
    }

    let status = faulty.wait_reason("RuntimeUnavailable")?;
    second.wait_row(&name(faulty), "failed", "RuntimeUnavailable")?;
    let printed = second.host.agent("fleet")?.text()?;
    let lines: Vec<_> = printed.lines().collect();
    ensure!(lines[0].starts_with("1 failed, 0 refused, 0 silent, 1 never-seen"), "it printed:\n{printed}");
    let has_fix = status.text("next").contains("containerd") && lines[5].ends_with(status.text("next"));
    ensure!(lines[3].starts_with(&name(faulty)) && has_fix, "for {status} it printed:\n{printed}");
    let metrics = second.view("metrics")?;
    ensure!(metrics.contains("muster_failed_machines{reason=\"RuntimeUnavailable\"} 1\n"), "{metrics}");

    // From here on every post hangs, and the join must not notice.
    faulty.sh("nft 'add table ip lab; add chain ip lab out { type filter hook output priority 0; }'
               nft 'add rule ip lab out tcp dport 9555 counter drop'")?;
    faulty.write(CONFIG_FILE, first.agent_config(vip) + &format!("report-url: https://{vip}:9555/\n"))?;
    faulty.sh(&format!("systemctl unmask -q --runtime {0}; systemctl start {0}", runtime::name()))?;
    cluster.wait_ready_as(faulty, &name(faulty))?;
    ensure!(!faulty.sh("nft list table ip lab")?.contains("packets 0 "), "it never tried to post");
    Ok(())
}

fn the_daemonset_serves_a_join(lab: &Lab) -> Result<()> {
    let cluster = lab.own_cluster(ClusterSpec::default())?;
    let host = cluster.host();
    least_kubeconfig(&cluster)?;
    host.write("/root/files/key", KEY)?;
    host.write("/root/files/serve.yaml", WITH_KEY)?;
    let pin = host.agent("serve --config /root/files/serve.yaml --print-pin")?.text()?;
    cluster.kubectl("-n kube-system create secret generic muster-serve --from-file /root/files")?;
    // The lab has no registry, so the binary is mounted into an image that it has.
    let manifest = include_str!("../../docs/examples/serve/daemonset.yaml")
        .replace("registry.example.net/muster-agent:0.2.0", muster_lab::PAUSE)
        .replace("volumeMounts: [", "volumeMounts: [{name: agent, mountPath: /muster-agent}, ")
        + "        - {name: agent, hostPath: {path: /usr/bin/muster-agent}}\n";
    host.write("/root/daemonset.yaml", manifest)?;
    cluster.kubectl("apply -f /root/daemonset.yaml")?;
    cluster.kubectl("-n kube-system rollout status daemonset/muster-serve --timeout 2m")?;
    let service = Service { host: host.clone(), pin };
    let worker = boot_joined(
        lab,
        &cluster,
        cluster.blank()?.service().cni().config(&service.agent_config(cluster.vip)),
    )?;
    service.wait_row(worker.name(), "ready", "Ready")?;
    // A new pod remembers nobody, until a status that has not changed is posted again.
    cluster.kubectl("-n kube-system delete pods -l app.kubernetes.io/name=muster-serve")?;
    service.wait_row(worker.name(), "ready", "Ready").map(drop)
}
