//! The `rollout` key of the service's config.

use std::collections::BTreeMap;

use crate::config::tree::Node;
use crate::config::{switch, unknown_among};

#[derive(Clone, Copy, Default)]
enum Budget {
    #[default]
    One,
    Machines(usize),
    Percent(usize),
}

#[derive(Clone, Copy, Default)]
pub struct Pace {
    budget: Budget,
    pub is_paused: bool,
}

#[derive(Clone, Default)]
pub struct Policy {
    usual: Pace,
    pub roles: BTreeMap<String, Pace>,
}

impl Policy {
    pub fn read(node: &Node) -> Result<Self, String> {
        let usual = Pace::default().with(node, &["roles"])?;
        let Some(roles) = node.get("roles") else { return Ok(Self { usual, ..Self::default() }) };
        let map = roles
            .map()
            .ok_or_else(|| roles.origin.fault("roles", "expected a map from each role's name to its pace"))?;
        let roles = map
            .iter()
            .map(|(role, node)| Ok((role.clone(), usual.with(node, &[])?)))
            .collect::<Result<_, String>>()?;
        Ok(Self { usual, roles })
    }

    pub fn of(&self, role: &str) -> Pace {
        self.roles.get(role).copied().unwrap_or(self.usual)
    }
}

impl Pace {
    fn with(mut self, node: &Node, others: &[&str]) -> Result<Self, String> {
        let map = node
            .map()
            .ok_or_else(|| node.origin.fault("rollout", "expected a map, such as {max-unavailable: 1}"))?;
        for (key, node) in map.iter().filter(|(key, _)| !others.contains(&key.as_str())) {
            let (text, fault) =
                (node.text().unwrap_or_default().trim(), |fix: &str| node.origin.fault(key, fix));
            match key.as_str() {
                "paused" => self.is_paused = switch(text).map_err(|fix| fault(&fix))?,
                "max-unavailable" => {
                    self.budget = match text
                        .strip_suffix('%')
                        .map_or((text.parse(), false), |share| (share.trim().parse(), true))
                    {
                        (Ok(share @ 1..=100), true) => Budget::Percent(share),
                        (Ok(count @ 1..), false) => Budget::Machines(count),
                        _ => {
                            return Err(fault(
                                "write a number from 1, or a share such as 10%; to stop, write `paused: true`",
                            ));
                        }
                    }
                }
                _ => {
                    let known = [&["max-unavailable", "paused"], others].concat();
                    return Err(node.origin.fault("rollout", unknown_among(key, &known)));
                }
            }
        }
        Ok(self)
    }

    /// How many of this many machines may change at once.
    pub fn budget(self, machines: usize) -> usize {
        match self.budget {
            Budget::One => 1,
            Budget::Machines(count) => count,
            Budget::Percent(share) => (machines * share / 100).max(1),
        }
    }
}
