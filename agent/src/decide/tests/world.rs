//! A host and a cluster to decide about, which a test bends into one row's case.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use crate::decide::{decide, present_name};
use crate::model::*;
use crate::testing::TestCa;

pub static CA: LazyLock<CaBundle> = LazyLock::new(|| TestCa::new().bundle());
pub static OTHER_CA: LazyLock<CaBundle> = LazyLock::new(|| TestCa::new().bundle());
pub const NOW: u64 = 1_000_000;

/// The facts, and the answers that questions would get.
#[derive(Clone, Debug)]
pub struct World {
    pub settings: Settings,
    pub facts: Facts,
    pub standing: Access,
    pub cluster: Result<Cluster, Problem>,
    pub name: Result<NameFacts, Problem>,
    pub pods: Pods,
    pub inputs: Inputs,
    pub drift: Result<Drift, Problem>,
    pub slot: SlotAnswer,
    pub workloads: Result<Vec<Pod>, Problem>,
}

/// All that one pass does.
#[derive(Debug)]
pub struct Decision {
    pub steps: Vec<Step>,
    pub asked: Vec<Question>,
    pub outcome: Option<Outcome>,
    pub rows: Vec<u8>,
    /// With the answers.
    pub facts: Facts,
}

pub fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn ip(last: u8) -> IpAddr {
    IpAddr::from([10, 0, 0, last])
}

pub fn hardware(uuid: &str) -> Identity {
    Identity::new(Some(uuid), None, &[])
}

pub fn problem(reason: Reason) -> Problem {
    Problem::new(reason, "seen", "fix")
}

pub fn our_claim() -> Claim {
    Claim { id: "ours".into(), hardware: hardware("us"), address: Some(ip(5)), at: Some(NOW - 600) }
}

pub fn their_claim() -> Claim {
    Claim { id: "theirs".into(), hardware: hardware("them"), address: Some(ip(6)), at: Some(NOW - 60) }
}

pub fn lease(claim: Option<Claim>) -> Option<Lease> {
    Some(Lease { claim, ..Lease::default() })
}

/// A Lease's time, this many milliseconds ago.
pub fn ago(millis: u64) -> Option<String> {
    let time = std::time::UNIX_EPOCH + seconds(NOW) - Duration::from_millis(millis);
    Some(humantime::format_rfc3339_micros(time).to_string())
}

pub fn retirement(name: &str) -> Retirement {
    Retirement { name: name.into(), pins: vec![CA.pins()[0].to_string()], at: Some(NOW) }
}

pub fn datastore() -> Datastore {
    Datastore::Possible("etcd".into())
}

pub fn silent(lasted: u64) -> Access {
    Access::Silent(seconds(lasted), problem(Reason::ServerUnreachable))
}

pub fn our_node() -> Node {
    Node {
        uid: "uid".into(),
        internal_addresses: vec![ip(5)],
        system_uuid: "US".into(),
        boot_id: "boot".into(),
        kubelet_version: "v1.34.3".into(),
        ready: true,
        heartbeat: NOW - 100,
        ..Node::default()
    }
}

pub fn their_node() -> Node {
    Node {
        internal_addresses: vec![ip(6)],
        system_uuid: "them".into(),
        boot_id: "other".into(),
        ..our_node()
    }
}

impl World {
    /// A blank host, and a cluster in which its name is free.
    pub fn blank() -> Self {
        let server: Endpoint = "10.0.0.100".parse().unwrap();
        let address = NodeAddress { ip: ip(5), interface: "eth0".into() };
        let machine = Machine {
            identity: hardware("us"),
            system_uuid: Some("us".into()),
            boot_id: Some("boot".into()),
            hostname: Some("w1".into()),
            addresses: vec![address.clone()],
            spare_claim_id: "spare".into(),
            single_addresses: Vec::new(),
        };
        Self {
            settings: Settings {
                servers: vec![server.clone()],
                trust: Trust::Pins(CA.pins()),
                ..Settings::default()
            },
            facts: Facts {
                now: NOW,
                clock: seconds(NOW),
                machine,
                address: Some(address),
                ..Facts::default()
            },
            standing: Access::OtherCa,
            cluster: Ok(Cluster {
                ca: CA.clone(),
                server,
                detour: false,
                peers: Vec::new(),
                answering_for: seconds(600),
                lasting_token: None,
                obstacle: None,
            }),
            name: Ok(NameFacts::default()),
            pods: Pods::None,
            inputs: Inputs::default(),
            drift: Ok(Drift::default()),
            slot: SlotAnswer { granted: true, message: String::new(), retry_seconds: 5 },
            workloads: Ok(Vec::new()),
        }
    }

    /// A node that Muster joined, with nothing to do.
    pub fn healthy() -> Self {
        let mut world = Self::blank();
        let registration = Registration {
            node: Some(our_node()),
            lease: lease(Some(our_claim())),
            ..Registration::default()
        };
        world.run_kubelet(seconds(600));
        world.pods = Pods::Running;
        world.facts.state = LocalState {
            present: true,
            configured: true,
            name: Some("w1".into()),
            ca: Some(CA.clone()),
            server: world.settings.servers.first().cloned(),
            credentials: Credentials::Usable,
            ..LocalState::default()
        };
        world.facts.record = Some(Record {
            identity: hardware("us"),
            claim_id: Some("ours".into()),
            name: Some("w1".into()),
            node_uid: Some("uid".into()),
            ca: Some(CA.clone()),
            address: Some(ip(5)),
            control_planes_at: NOW,
            claimed_at: our_claim().at,
            ready_at_boot: Some("boot".into()),
            server: world.facts.state.server.clone(),
            assignment: Assignment { hostname: Some("w1".into()), ..Assignment::default() },
            ..Record::default()
        });
        world.name = Ok(NameFacts { registration: registration.clone(), ..NameFacts::default() });
        world.standing = Access::Accepted(Box::new(registration));
        world
    }

    /// The settings name a cluster with another CA and address, which has never heard of this node.
    pub fn with_new_cluster(mut self) -> Self {
        self.settings.trust = Trust::Pins(OTHER_CA.pins());
        if let Ok(cluster) = &mut self.cluster {
            (cluster.ca, cluster.server) = (OTHER_CA.clone(), "10.0.0.200".parse().unwrap());
        }
        self.name = Ok(NameFacts::default());
        self
    }

    pub fn run_kubelet(&mut self, age: Duration) {
        (self.facts.kubelet, self.facts.kubelet_process) = (Kubelet::Running(age), Some(age));
    }

    /// The config service gives the node its name, the role gpu and its label, and the node has all three.
    pub fn with_row(mut self) -> Self {
        self.settings.node_name = Some("w1".into());
        self.settings.role = Some("gpu".into());
        self.settings.labels = [("pool".to_owned(), "gpu".to_owned())].into();
        let fetched = |key: &str| (key.to_owned(), Origins::FETCHED.to_owned());
        let keys = ["node-name", "role", "labels.pool"].map(fetched).into();
        self.settings.origins =
            Origins { keys, sources: [Origins::FETCHED.to_owned()].into(), ..Origins::default() };
        self.record().assignment = crate::decide::assignment(&self.settings, &self.facts);
        self.record().applied_sources = self.settings.origins.lasting();
        self.node().labels = self.settings.labels.clone();
        self.node().annotations.insert("muster.dev/labels".into(), "pool".into());
        self
    }

    pub fn lose_row(&mut self) {
        (self.settings.node_name, self.settings.role) = (None, None);
        self.settings.labels.clear();
        self.settings.origins.keys.clear();
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn record(&mut self) -> &mut Record {
        self.facts.record.as_mut().unwrap()
    }

    pub fn cluster(&mut self) -> &mut Cluster {
        self.cluster.as_mut().unwrap()
    }

    pub fn name(&mut self) -> &mut NameFacts {
        self.name.as_mut().unwrap()
    }

    pub fn seen(&mut self) -> &mut Registration {
        let Access::Accepted(registration) = &mut self.standing else { panic!("not accepted") };
        registration
    }

    pub fn node(&mut self) -> &mut Node {
        self.seen().node.as_mut().unwrap()
    }

    /// Decides as the loop does: answers each question, and lets steps change the facts.
    pub fn decide(&self) -> Decision {
        let mut facts = self.facts.clone();
        let mut decision = Decision {
            steps: Vec::new(),
            asked: Vec::new(),
            outcome: None,
            rows: Vec::new(),
            facts: Facts::default(),
        };
        loop {
            let plan = decide(&self.settings, &facts);
            for step in &plan.steps {
                match step {
                    Step::SaveRecord(record) => facts.record = Some(*record.clone()),
                    Step::StopKubelet => facts.kubelet = Kubelet::Stopped,
                    _ => {}
                }
            }
            // The question that follows stands for it.
            let is_request = |step: &Step| matches!(step, Step::RequestCertificate(name) if plan.then == Then::Ask(Question::Name(name.clone())));
            decision.steps.extend(plan.steps.iter().filter(|step| !is_request(step)).cloned());
            decision.rows.extend(plan.row.filter(|_| !matches!(plan.then, Then::Ask(_))));
            let question = match plan.then {
                Then::Ask(question) => question,
                Then::Again => return Decision { facts, ..decision },
                Then::Report(outcome) => return Decision { outcome: Some(outcome), facts, ..decision },
            };
            assert!(!decision.asked.contains(&question), "{question:?} is asked twice");
            let has_credentials =
                matches!(facts.state.credentials, Credentials::Usable | Credentials::Expired);
            match &question {
                Question::Standing if !has_credentials && matches!(self.standing, Access::Accepted(_)) => {
                    facts.standing = Some(Access::Refused(seconds(0)));
                }
                Question::Standing => facts.standing = Some(self.standing.clone()),
                Question::Inputs => facts.inputs = Some(Ok(self.inputs.clone())),
                Question::Pods => facts.pods = Some(self.pods.clone()),
                Question::Drift => facts.drift = Some(self.drift.clone()),
                Question::Slot => facts.slot = Some(self.slot.clone()),
                Question::Workloads => facts.workloads = Some(self.workloads.clone()),
                Question::Cluster => facts.cluster = Some(self.cluster.clone()),
                Question::Name(name) => {
                    // The cluster knows no other name than w1.
                    let known = |seen: NameFacts| if name == "w1" { seen } else { NameFacts::default() };
                    let answer =
                        self.name.clone().map(|seen| NameFacts { name: name.clone(), ..known(seen) });
                    if let Some(seen) = answer.as_ref().ok().filter(|_| present_name(&facts) == Some(name)) {
                        facts.present_node = Some(seen.registration.node.clone());
                    }
                    facts.name = Some(answer);
                }
            }
            decision.asked.push(question);
        }
    }

    /// The reason of a pass that changes nothing.
    #[track_caller]
    pub fn only_reports(&self) -> Reason {
        let decision = self.decide();
        assert_eq!(decision.steps, []);
        decision.outcome.unwrap().why.reason
    }
}

impl Decision {
    pub fn repair(&self) -> Option<Repair> {
        self.steps
            .iter()
            .find_map(|step| if let Step::Join { repair, .. } = step { Some(*repair) } else { None })
    }

    /// The name that a join is made under.
    pub fn joins_as(&self) -> Option<&str> {
        self.repair().and(self.facts.name.iter().flatten().map(|seen| seen.name.as_str()).next())
    }

    pub fn patch(&self) -> Option<&NodePatch> {
        self.steps.iter().find_map(|step| if let Step::PatchNode(patch) = step { Some(patch) } else { None })
    }

    pub fn removes_a_label(&self) -> bool {
        self.patch().is_some_and(|patch| patch.labels.values().any(Option::is_none))
    }

    pub fn described(&self) -> Vec<String> {
        self.steps.iter().map(ToString::to_string).collect()
    }

    pub fn saved(&self) -> Option<&Record> {
        self.steps
            .iter()
            .find_map(|step| if let Step::SaveRecord(record) = step { Some(&**record) } else { None })
    }

    pub fn reason(&self) -> Option<Reason> {
        self.outcome.as_ref().map(|outcome| outcome.why.reason)
    }
}
