//! What each machine has reported, kept across restarts: a diskless node's journal goes with its power.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::fleet::{MAX_MACHINES, Report};
use super::one_line;
use crate::host::Host;
use crate::model::{ChangeState, timestamp};

pub const MOST_EVENTS: usize = 30;
/// With many machines each gets fewer, since the oldest of the longest history go.
const MOST_IN_ALL: usize = 50_000;
const LONGEST_MESSAGE: usize = 400;
const FILE: &str = "history.jsonl";

/// One line of the file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    version: u32,
    name: String,
    /// By the service's clock.
    pub at: String,
    pub reason: String,
    pub message: String,
    pub revision: Option<String>,
    pub change: Option<ChangeState>,
}

#[derive(Default)]
pub struct History {
    machines: IndexMap<String, VecDeque<Event>>,
    count: usize,
    /// With the lines that it has.
    file: Option<(Host, PathBuf, usize)>,
    /// Why events are kept in memory alone, if so.
    pub fault: Option<String>,
}

impl History {
    pub fn open(host: &Host, directory: &Path) -> Self {
        let (mut history, path) = (Self::default(), directory.join(FILE));
        let read = std::path::absolute(&path).and_then(|path| {
            history.load(&host.path(&path))?;
            history.file = Some((host.clone(), path, 0));
            history.compact()
        });
        history.note(read);
        history
    }

    fn load(&mut self, path: &Path) -> io::Result<()> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        for line in BufReader::new(file).split(b'\n') {
            // A power cut may have left half a line.
            match serde_json::from_slice::<Event>(&line?) {
                Ok(event) if event.version > 1 => {
                    return Err(io::Error::other(format!("{} is a newer service's", path.display())));
                }
                Ok(event) => self.keep(event),
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn note(&mut self, stored: io::Result<()>) {
        let fault = stored
            .err()
            .map(|error| format!("the history will not outlast a restart: {error}; see state-directory"));
        if let Some(fault) = fault.as_ref().filter(|_| self.fault.is_none()) {
            tracing::warn!("warning: {fault}");
        }
        self.fault = fault;
    }

    /// The latest first.
    pub fn of(&self, name: &str) -> Vec<Event> {
        self.machines.get(name).into_iter().flatten().rev().cloned().collect()
    }

    /// Gives the event, if the report is news.
    pub fn add(&mut self, name: &str, report: &Report, now: u64) -> Option<Event> {
        let change = report.details.change.as_ref();
        let message = change
            .filter(|_| report.ready)
            .map_or(report.message.clone(), |change| format!("change {change}"));
        let (reason, revision, change) =
            (report.reason.clone(), report.details.revision.clone(), change.map(|it| it.state));
        let last = self.machines.get(name).and_then(VecDeque::back);
        if last
            .is_some_and(|last| (&last.reason, &last.revision, last.change) == (&reason, &revision, change))
        {
            return None;
        }
        let message = one_line(&message, LONGEST_MESSAGE);
        let event = Event {
            version: 1,
            name: name.to_owned(),
            at: timestamp(now),
            reason,
            message,
            revision,
            change,
        };
        self.keep(event.clone());
        if self.file.is_some() {
            let stored = self.append(&event);
            self.note(stored);
        }
        Some(event)
    }

    fn keep(&mut self, event: Event) {
        let most = MOST_EVENTS.min(MOST_IN_ALL / self.machines.len().max(1));
        let events = self.machines.entry(event.name.clone()).or_default();
        events.push_back(event);
        self.count = self.count + 1 - events.drain(..events.len().saturating_sub(most)).count();
        let last_heard = |events: &VecDeque<Event>| events.back().map(|event| event.at.clone());
        while self.machines.len() > MAX_MACHINES || self.count > 2 * MOST_IN_ALL {
            let oldest = self.machines.values().enumerate().min_by_key(|(_, events)| last_heard(events));
            let gone =
                oldest.map(|(index, _)| index).and_then(|index| self.machines.swap_remove_index(index));
            self.count -= gone.map_or(self.count, |(_, events)| events.len());
        }
    }

    fn append(&mut self, event: &Event) -> io::Result<()> {
        let Some((host, path, lines)) = &mut self.file else { return Ok(()) };
        *lines += 1;
        if *lines > 2 * self.count + 1000 {
            return self.compact();
        }
        // It begins with a line end too, in case the last write was cut short.
        let line =
            format!("{}{}\n", if self.fault.is_some() { "\n" } else { "" }, serde_json::to_string(event)?);
        OpenOptions::new()
            .create(true)
            .append(true)
            .mode(0o600)
            .open(host.path(path))?
            .write_all(line.as_bytes())
    }

    fn compact(&mut self) -> io::Result<()> {
        let Some((host, path, lines)) = &mut self.file else { return Ok(()) };
        *lines = self.count;
        let events = self.machines.values().flatten().map(|event| Ok(serde_json::to_string(event)? + "\n"));
        host.write(path, events.collect::<io::Result<String>>()?, 0o600)
    }
}
