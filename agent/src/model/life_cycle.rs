//! Where a node is in its life, and each way from one phase to the next.
//!
//! The record stores a phase as flags, which older agents can read. Only this file sets them.

use super::{Begun, Record, Repair};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// Its state is being cleared, for a join or to leave.
    Resetting,
    /// New files wait beside the record. A kubelet that works on without them may `keep_running`.
    Installing { keep_running: bool },
    /// It has joined, and has yet to be made a control-plane node.
    Promoting,
    /// It is a node, or nothing is known against its becoming one.
    Member,
    /// It stays out until a person joins it.
    Left,
    /// Another machine holds the name in its credentials.
    Displaced,
}

impl Phase {
    /// Whether the files on disk may be half the old ones and half the new.
    pub fn is_changing_files(self) -> bool {
        matches!(self, Self::Resetting | Self::Installing { .. })
    }
}

impl Record {
    pub(crate) fn phase(&self) -> Phase {
        match self.begun {
            Some(begun) if begun.install && !begun.reset => {
                Phase::Installing { keep_running: begun.keep_running }
            }
            Some(begun) if begun.replaces_credentials() => Phase::Resetting,
            _ if self.left => Phase::Left,
            _ if self.outclaimed => Phase::Displaced,
            Some(_) => Phase::Promoting,
            None => Phase::Member,
        }
    }

    /// To `Resetting` or `Installing`, and with `control_plane` later to `Promoting`.
    pub(crate) fn begin_join(self, repair: Repair, control_plane: bool) -> Self {
        let (reset, keep_running) = (repair == Repair::Reset, repair == Repair::CredentialFiles);
        let begun = Some(Begun { reset, install: true, control_plane, keep_running });
        Self { begun, left: false, outclaimed: false, ..self }
    }

    /// To `Resetting`, and later to `Left`.
    pub(crate) fn begin_leaving(self) -> Self {
        Self { begun: Some(Begun { reset: true, ..Begun::default() }), ..self.leave() }
    }

    /// From `Resetting` to `Installing` or `Left`.
    pub(crate) fn finish_reset(self) -> Self {
        let begun = self.begun.filter(|begun| begun.install).map(|begun| Begun { reset: false, ..begun });
        Self { begun, ..self }
    }

    /// From `Installing` to `Promoting` or `Member`.
    pub(crate) fn finish_install(self) -> Self {
        let promoting = Begun { control_plane: true, ..Begun::default() };
        Self { begun: self.begun.filter(|begun| begun.control_plane).map(|_| promoting), ..self }
    }

    /// From `Promoting` to `Member`.
    pub(crate) fn finish_promotion(self) -> Self {
        Self { begun: None, ..self }
    }

    /// From `Resetting` or `Installing` to a `Member` of which nothing is known. Work that only waited
    /// would go on as soon as somebody moved a datastore aside.
    pub(crate) fn abandon(self) -> Self {
        let Self { identity, distribution, node_type, runtime_socket, cni_configs_before, .. } = self;
        Self { identity, distribution, node_type, runtime_socket, cni_configs_before, ..Self::default() }
    }

    /// From `Member` to `Left`.
    pub(crate) fn leave(self) -> Self {
        Self { left: true, last_seen: None, ..self }
    }

    /// From `Left` to `Member`.
    pub(crate) fn come_back(self) -> Self {
        Self { left: false, ..self }
    }

    /// From `Member` to `Displaced`.
    pub(crate) fn displace(self) -> Self {
        Self { outclaimed: true, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_transition_leads_to_the_phase_that_it_names() {
        let installing = Phase::Installing { keep_running: false };
        let mut record = Record::default().displace();
        assert_eq!(record.phase(), Phase::Displaced);
        type Transition = fn(Record) -> Record;
        let life: [(Transition, Phase); 9] = [
            (|record| record.begin_join(Repair::Reset, true), Phase::Resetting),
            (Record::finish_reset, installing),
            (Record::finish_install, Phase::Promoting),
            (Record::finish_promotion, Phase::Member),
            (Record::begin_leaving, Phase::Resetting),
            (Record::finish_reset, Phase::Left),
            (Record::come_back, Phase::Member),
            (|record| record.begin_join(Repair::AllFiles, false), installing),
            (Record::finish_install, Phase::Member),
        ];
        for (transition, phase) in life {
            record = transition(record);
            assert_eq!(record.phase(), phase);
        }
    }
}
