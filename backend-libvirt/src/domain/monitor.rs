//! What libvirt has no call for, asked of QEMU itself.
//!
//! Each call leaves the domain as libvirt believes it to be: paused or running, with the same devices.

use std::path::{Path, PathBuf};
use std::time::Duration;

use plumbline_node::{Error, Result, effect, files};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use virt::domain::Domain;

use super::{Hypervisor, failed};

/// The name of a file of memory while QEMU has it open.
const MEMORY_NODE: &str = "plumbline-memory";

/// One domain's QEMU. Every call blocks.
pub(crate) struct Qemu(Domain);

/// A disk as QEMU has it open.
#[derive(Deserialize)]
pub(crate) struct Drive {
    #[serde(rename = "node-name")]
    pub(crate) node: String,
    #[serde(rename = "ro")]
    pub(crate) read_only: bool,
    image: Image,
}

#[derive(Deserialize)]
struct Image {
    filename: PathBuf,
    #[serde(default)]
    snapshots: Vec<Named>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

/// What a running machine is doing.
#[derive(Clone, Copy)]
pub(crate) struct Activity {
    /// Whether all of its processors are asleep at this moment.
    pub(crate) halted: bool,
    /// How much it has read from its disks so far.
    pub(crate) bytes_read: u64,
}

impl Drive {
    /// Whether it is the file that the daemon knows as `path`. QEMU may give a whole JSON text for a name.
    pub(crate) fn is(&self, path: &Path) -> bool {
        let name = &self.image.filename;
        let described = name.to_str().and_then(|name| name.strip_prefix("json:"));
        let described = described.and_then(|text| serde_json::from_str::<Value>(text).ok());
        described.map_or(name == path, |it| it["file"]["filename"].as_str() == path.to_str())
    }

    pub(crate) fn snapshots(&self) -> impl Iterator<Item = &str> {
        self.image.snapshots.iter().map(|snapshot| snapshot.name.as_str())
    }
}

impl Hypervisor {
    pub(crate) fn qemu(&self, name: &str) -> Result<Qemu> {
        self.0.lookup_domain_by_name(name).map(Qemu).map_err(failed(format!("find {name}")))
    }

    pub(crate) fn libvirt_version(&self) -> Result<u32> {
        self.0.lib_version().map_err(failed("tell its version"))
    }

    /// Whether its QEMU can map a file privately that it may only read, as it can from 8.2.
    pub(crate) fn maps_read_only_files(&self) -> Result<bool> {
        Ok(self.0.hyp_version().map_err(failed("tell QEMU's version"))? >= 8_002_000)
    }
}

impl Qemu {
    pub(crate) fn pause(&self) -> Result<()> {
        effect("pause a domain", || self.0.suspend().map_err(failed("pause a domain")))
    }

    pub(crate) fn resume(&self) -> Result<()> {
        effect("resume a domain", || self.0.resume().map_err(failed("resume a domain")))
    }

    pub(crate) fn drives(&self) -> Result<Vec<Drive>> {
        #[derive(Deserialize)]
        struct Block {
            inserted: Option<Drive>,
        }
        let blocks: Vec<Block> = self.ask("query-block", json!({}))?;
        Ok(blocks.into_iter().filter_map(|block| block.inserted).collect())
    }

    pub(crate) fn activity(&self) -> Result<Activity> {
        let registers: String =
            self.ask("human-monitor-command", json!({"command-line": "info registers -a"}))?;
        let disks: Vec<Value> = self.ask("query-blockstats", json!({}))?;
        Ok(Activity {
            halted: registers.contains("HLT=1") && !registers.contains("HLT=0"),
            bytes_read: disks.iter().filter_map(|disk| disk["stats"]["rd_bytes"].as_u64()).sum(),
        })
    }

    /// Takes a snapshot in each of these qcow2 nodes. The first one also gets the machine's memory.
    pub(crate) fn save(&self, tag: &str, nodes: &[impl Serialize]) -> Result<()> {
        self.job("snapshot-save", tag, nodes)
    }

    /// Undoes all that has happened since [`Self::save`]. After a failure the machine must not run.
    pub(crate) fn load(&self, tag: &str, nodes: &[impl Serialize]) -> Result<()> {
        self.job("snapshot-load", tag, nodes)
    }

    pub(crate) fn delete_snapshot(&self, drive: &Drive, tag: &str) -> Result<()> {
        let which = json!({"device": drive.node, "name": tag});
        self.tell("blockdev-snapshot-delete-internal-sync", which)
    }

    /// Does `work` with a scratch qcow2 file, which the guest does not see, open under the name that it is given.
    pub(crate) fn with_file(
        &self,
        path: &Path,
        work: impl FnOnce(&str) -> Result<()>,
    ) -> Result<()> {
        let cache = json!({"no-flush": true});
        let file = json!({"driver": "file", "filename": path, "cache": cache});
        let node =
            json!({"driver": "qcow2", "node-name": MEMORY_NODE, "file": file, "backing": null});
        self.tell("blockdev-add", node)?;
        let worked = work(MEMORY_NODE);
        worked.and(self.tell("blockdev-del", json!({"node-name": MEMORY_NODE})))
    }

    fn job(&self, command: &str, tag: &str, nodes: &[impl Serialize]) -> Result<()> {
        #[derive(Deserialize)]
        struct Job {
            id: String,
            status: String,
            error: Option<String>,
        }
        // One that a dead process never dismissed keeps its id.
        let id = format!("plumbline-{}", files::random_name()?);
        let arguments =
            json!({"job-id": id, "tag": tag, "vmstate": nodes.first(), "devices": nodes});
        self.tell(command, arguments)?;
        loop {
            let jobs: Vec<Job> = self.ask("query-jobs", json!({}))?;
            let job = jobs.into_iter().find(|job| job.id == id);
            let job = job.ok_or_else(|| refusal(command, "QEMU has lost the job"))?;
            if job.status == "concluded" {
                self.tell("job-dismiss", json!({"id": id}))?;
                return job.error.map_or(Ok(()), |error| Err(refusal(command, error)));
            }
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    pub(super) fn tell(&self, command: &str, arguments: Value) -> Result<()> {
        self.ask::<Value>(command, arguments).map(drop)
    }

    pub(super) fn ask<T: DeserializeOwned>(&self, command: &str, arguments: Value) -> Result<T> {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        let answer = self.0.qemu_monitor_command(&request, 0);
        let answer = answer.map_err(failed(format!("have QEMU run {command}")))?;
        let mut answer: Value = serde_json::from_str(&answer).map_err(|it| refusal(command, it))?;
        match answer["error"]["desc"].as_str() {
            Some(reason) => Err(refusal(command, reason)),
            None => {
                serde_json::from_value(answer["return"].take()).map_err(|it| refusal(command, it))
            }
        }
    }
}

pub(super) fn refusal(command: &str, reason: impl ToString) -> Error {
    Error::Daemon { daemon: "QEMU", action: format!("run {command}"), message: reason.to_string() }
}
