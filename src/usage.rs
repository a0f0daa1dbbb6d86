//! What a ggml host did with the library: the record that `geist-vk run` asks each process to keep.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Seek as _, Write as _};
use std::path::Path;

use crate::os::resources;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Why the host's ggml cannot be served.
    pub refusal: Option<String>,
    /// Why it is offered no device.
    pub no_device: Option<String>,
    /// The first error of a graph or a device.
    pub failure: Option<String>,
    pub graphs: u64,
    /// The count at each site that has any.
    pub fallbacks: BTreeMap<String, u64>,
}

impl Usage {
    /// Overwrites the record in `file` with one write, so that a process that is killed leaves a whole one. It has a
    /// name and a value on each line, up to an empty line, which the end of a longer record may follow.
    pub fn write(&self, mut file: &File) -> io::Result<()> {
        let texts = [("refusal", &self.refusal), ("no-device", &self.no_device), ("failure", &self.failure)];
        let texts = texts
            .into_iter()
            .filter_map(|(name, text)| Some(format!("{name} {}\n", text.as_ref()?.replace('\n', " "))));
        let counts = self.fallbacks.iter().map(|(site, count)| format!("{site} {count}\n"));
        let lines: String = texts.chain(counts).collect();
        let record = format!("graphs {}\n{lines}\n", self.graphs);
        resources::check_file_size(record.len())?;
        file.rewind()?;
        file.write_all(record.as_bytes())
    }

    fn add(mut self, record: &str) -> Self {
        for (name, value) in record.lines().map_while(|line| line.split_once(' ')) {
            let count = value.parse().unwrap_or(0_u64);
            match name {
                "refusal" => self.refusal = Some(value.into()),
                "no-device" => self.no_device = Some(value.into()),
                "failure" => self.failure = Some(value.into()),
                "graphs" => self.graphs += count,
                site => *self.fallbacks.entry(site.into()).or_default() += count,
            }
        }
        self
    }

    /// The sum of the records in `folder`, or None if no process left one.
    pub fn total(folder: &Path) -> Option<Self> {
        let records = fs::read_dir(folder).ok()?.filter_map(|entry| fs::read(entry.ok()?.path()).ok());
        records.fold(None, |sum: Option<Self>, record| {
            Some(sum.unwrap_or_default().add(&String::from_utf8_lossy(&record)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_records_of_all_processes_add_up() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(Usage::total(folder.path()), None);
        let of = |graphs| Usage { graphs, fallbacks: [("op".into(), graphs)].into(), ..Usage::default() };
        for (name, graphs) in [("a", 2), ("b", 3)] {
            let file = File::create(folder.path().join(name)).unwrap();
            Usage { failure: Some("gone".into()), ..of(1_000_000) }
                .write(&file)
                .and_then(|()| of(graphs).write(&file))
                .unwrap();
        }
        assert_eq!(Usage::total(folder.path()), Some(of(5)));
    }
}
