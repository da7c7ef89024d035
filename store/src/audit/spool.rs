//! Records that wait on disk while the store fails. A crash between writing them there and emptying the file repeats them.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::{AuditKey, Event, EventKind};

const MAX_BYTES: usize = 64 << 20;

pub(super) struct Spool {
    path: PathBuf,
    key: AuditKey,
    /// All that the file has, oldest first.
    events: Vec<Event>,
    bytes: usize,
}

impl Spool {
    /// Each line is sealed, so that nobody gets a record into the chain by way of the file.
    pub fn open(path: PathBuf, key: AuditKey) -> Self {
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap_or_default()).into_owned();
        let read = |line: &str| {
            let (seal, json) = line.split_once(' ')?;
            serde_json::from_str(json).ok().filter(|_| seal == seal_of(&key, json))
        };
        let mut events: Vec<Event> = text.lines().filter_map(read).collect();
        if let count @ 1.. = text.lines().count() - events.len() {
            events.push(Event::new(EventKind::Gap, format!("{count} records in the spool were damaged")));
        }
        let spool = Self { path, key, events, bytes: text.len() };
        spool.publish();
        spool
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Returns how many found no room. If the disk fails too, they wait in memory.
    pub fn add(&mut self, events: Vec<Event>) -> usize {
        let (mut lines, mut dropped) = (String::new(), 0);
        for event in events {
            match serde_json::to_string(&event) {
                Ok(json) if self.bytes + lines.len() < MAX_BYTES => {
                    lines += &format!("{} {json}\n", seal_of(&self.key, &json));
                    self.events.push(event);
                }
                _ => dropped += 1,
            }
        }
        self.bytes += lines.len();
        if !lines.is_empty()
            && let Err(error) = self.append(&lines)
        {
            tracing::warn!(%error, "could not write to {}", self.path.display());
        }
        self.publish();
        dropped
    }

    /// The oldest `count` are in the chain now.
    pub fn forget(&mut self, count: usize) {
        let rest = std::mem::take(&mut self.events).split_off(count);
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != ErrorKind::NotFound => {
                tracing::warn!(%error, "could not empty {}", self.path.display())
            }
            _ => {}
        }
        self.bytes = 0;
        self.add(rest);
    }

    fn append(&self, lines: &str) -> io::Result<()> {
        let mut file = File::options().create(true).append(true).mode(0o600).open(&self.path)?;
        file.write_all(lines.as_bytes()).and_then(|()| file.sync_data())
    }

    fn publish(&self) {
        metrics::gauge!("icepilot_audit_spooled").set(self.events.len() as f64);
    }
}

fn seal_of(key: &AuditKey, json: &str) -> String {
    key.digest("spool", &[Some(json.as_bytes())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_outlast_the_process_and_an_altered_one_leaves_a_gap() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Spool::open(folder.path().join("audit.spool"), AuditKey::new(b"key"));
        let events = ["first", "second", "third"].map(|detail| Event::new(EventKind::Login, detail));
        open().add(events.to_vec());
        open().forget(1);
        assert_eq!(open().events(), &events[1..]);

        fs::write(open().path, fs::read_to_string(open().path).unwrap().replace("third", "other")).unwrap();
        let details: Vec<_> = open().events.into_iter().map(|event| event.detail).collect();
        assert_eq!(details, ["second", "1 records in the spool were damaged"]);
    }
}
