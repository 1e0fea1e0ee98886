//! A host and a cluster to decide about, which a test bends into one row's case.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use crate::decide::decide;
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
    pub standing: Standing,
    pub cluster: Result<Cluster, Problem>,
    pub name: Result<NameFacts, Problem>,
}

/// All that one pass does.
#[derive(Debug)]
pub struct Decision {
    pub steps: Vec<Step>,
    pub asked: Vec<Question>,
    pub outcome: Option<Outcome>,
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
    Problem::new(reason, "seen", "cure")
}

pub fn our_claim() -> Claim {
    Claim { id: "ours".into(), hardware: hardware("us"), address: Some(ip(5)) }
}

pub fn their_claim() -> Claim {
    Claim { id: "theirs".into(), hardware: hardware("them"), address: Some(ip(6)) }
}

pub fn lease(claim: Option<Claim>) -> Option<Lease> {
    Some(Lease { claim, ..Lease::default() })
}

pub fn our_node() -> Node {
    Node {
        uid: "uid".into(),
        internal_addresses: vec![ip(5)],
        system_uuid: "US".into(),
        boot_id: "boot".into(),
        kubelet_version: "v1.34.3".into(),
        ready: true,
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
        };
        Self {
            settings: Settings {
                servers: vec![server.clone()],
                trust: Trust::Pins(CA.pins()),
                ..Settings::default()
            },
            facts: Facts { now: NOW, machine, address: Some(address), ..Facts::default() },
            standing: Standing::OtherCa,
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
        }
    }

    /// A node that Muster joined, with nothing to do.
    pub fn healthy() -> Self {
        let mut world = Self::blank();
        let registration = Registration { node: Some(our_node()), lease: lease(Some(our_claim())) };
        world.facts.kubelet = Kubelet::Running(seconds(600));
        world.facts.state = LocalState {
            present: true,
            configured: true,
            name: Some("w1".into()),
            ca: Some(CA.clone()),
            server: world.settings.servers.first().cloned(),
            credentials: Credentials::Usable,
        };
        world.facts.record = Some(Record {
            identity: hardware("us"),
            claim_id: Some("ours".into()),
            name: Some("w1".into()),
            node_uid: Some("uid".into()),
            ca: Some(CA.clone()),
            address: Some(ip(5)),
            control_planes_at: NOW,
            ..Record::default()
        });
        world.name = Ok(NameFacts { registration: registration.clone(), ..NameFacts::default() });
        world.standing = Standing::Accepted(Box::new(registration));
        world
    }

    /// The settings name a cluster with another CA, which has never heard of this node.
    pub fn with_new_cluster(mut self) -> Self {
        self.settings.trust = Trust::Pins(OTHER_CA.pins());
        self.cluster().ca = OTHER_CA.clone();
        self.name = Ok(NameFacts::default());
        self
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
        let Standing::Accepted(registration) = &mut self.standing else { panic!("not accepted") };
        registration
    }

    pub fn node(&mut self) -> &mut Node {
        self.seen().node.as_mut().unwrap()
    }

    /// Decides as the loop does: answers each question, and lets steps change the facts.
    pub fn decide(&self) -> Decision {
        let mut facts = self.facts.clone();
        let mut decision = Decision { steps: Vec::new(), asked: Vec::new(), outcome: None };
        loop {
            let plan = decide(&self.settings, &facts);
            for step in &plan.steps {
                match step {
                    Step::SaveRecord(record) => facts.record = Some(*record.clone()),
                    Step::StopKubelet => facts.kubelet = Kubelet::Stopped,
                    _ => {}
                }
            }
            decision.steps.extend(plan.steps);
            let question = match plan.then {
                Then::Ask(question) => question,
                Then::Again => return decision,
                Then::Report(outcome) => return Decision { outcome: Some(outcome), ..decision },
            };
            assert!(!decision.asked.contains(&question), "{question:?} is asked twice");
            match question {
                Question::Standing => facts.standing = Some(self.standing.clone()),
                Question::Cluster => facts.cluster = Some(self.cluster.clone()),
                Question::Name(_) => facts.name = Some(self.name.clone()),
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

    pub fn saved(&self) -> Option<&Record> {
        self.steps
            .iter()
            .find_map(|step| if let Step::SaveRecord(record) = step { Some(&**record) } else { None })
    }

    pub fn reason(&self) -> Option<Reason> {
        self.outcome.as_ref().map(|outcome| outcome.why.reason)
    }
}
