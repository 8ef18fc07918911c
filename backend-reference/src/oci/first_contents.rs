//! Fills new volumes. A container cannot see the folder that a volume hides, so the agent copies it in
//! another container, which has the same files and the volume in another place.

use std::time::Duration;

use bollard::models::ContainerCreateBody;
use plumbline_admission::{AdmittedPlan, Verdict};
use plumbline_contracts::Address;
use plumbline_node::{Error, Machine, Result, Startup, blocking, files};
use plumbline_projection::{Blueprint, Mount};

use super::containers::Containers;
use super::disk::Disk;
use super::ids::IdBlock;
use super::range;
use super::spec::OURS;
use super::storage::{self, is_new};

/// A volume that some machine writes to takes after that machine's folder, and not after a reader's.
fn may_fill(mount: &Mount, blueprint: &Blueprint) -> bool {
    let mut all = blueprint.instances.values().flat_map(|instance| instance.node.mounts());
    !mount.read_only || !all.any(|other| other.volume == mount.volume && !other.read_only)
}

/// Whether the plan makes `volume` anew because it has gone.
pub(super) fn is_lost(plan: &AdmittedPlan, volume: &Address) -> bool {
    plan.repairs().iter().any(|it| it.verdict == Verdict::Diverged && it.address == *volume)
}

impl Containers {
    /// Whether a volume of the instance has been lost and made anew. Only a new container gets it filled and mounted.
    pub(super) fn has_lost_a_volume(&self, startup: &Startup<'_, Self>) -> bool {
        let instance = startup.instance;
        instance.node.mounts().any(|mount| {
            let is_bare = is_new(&self.range.volumes.content(&mount.volume))
                && !storage::volume_disk(&self.range, &mount.volume).exists();
            is_lost(startup.plan, &mount.volume)
                || is_bare && may_fill(mount, startup.plan.blueprint())
        })
    }

    /// Fills the new volumes of the container `name`, which is about to be made from `spec`.
    pub(super) async fn fill_new_volumes(
        &self,
        startup: &Startup<'_, Self>,
        name: &str,
        spec: &ContainerCreateBody,
        ids: IdBlock,
        disk: Option<Disk>,
    ) -> Result<()> {
        let programs = self.engine.view(&range::programs(&self.range));
        let mut binds = vec![format!("{}:{OURS}/bin:ro,z", programs.display())];
        let mut command = vec!["fill".to_owned()];
        let mut folders = Vec::new();
        let mut contents = Vec::new();
        for (index, mount) in startup.instance.node.mounts().enumerate() {
            let content = self.range.volumes.content(&mount.volume);
            if is_new(&content) && may_fill(mount, startup.plan.blueprint()) {
                let volume = mount.volume.clone();
                let folder = self
                    .blocking(move |engine, range| storage::open_volume(engine, range, &volume))
                    .await?;
                let place = format!("{OURS}/new/{index}");
                let source = self.engine.view(&storage::volume_folder(&self.range, &mount.volume));
                binds.push(format!("{}:{place}:rw,z", source.display()));
                command.extend([mount.path.to_string(), place]);
                folders.push(folder);
                contents.push(content);
            }
        }
        if folders.is_empty() {
            return Ok(());
        }
        let adopted = folders.clone();
        blocking(move || adopted.iter().try_for_each(|folder| ids.adopt(folder))).await?;
        let mut spec = ContainerCreateBody { cmd: Some(command), ..spec.clone() };
        spec.host_config.get_or_insert_default().binds = Some(binds);
        // With this name it is a stray, so settling removes it if the operation is cut short.
        let said = self.run_to_its_end(startup, &format!("{name}-fill"), spec, disk).await?;
        if folders.iter().any(|folder| is_new(folder)) {
            return Err(Error::no_boot("its new volume could not be filled", said));
        }
        // Beside a disk, this folder is out of a guest's reach, so none can have its volume filled again.
        contents.iter().filter(|it| is_new(it)).try_for_each(|it| files::set_mode(it, 0o755))
    }

    /// Returns the end of the container's log.
    async fn run_to_its_end(
        &self,
        startup: &Startup<'_, Self>,
        name: &str,
        spec: ContainerCreateBody,
        disk: Option<Disk>,
    ) -> Result<String> {
        self.engine.create(name, spec).await?;
        if let Some(mut made) = self.engine.inspect(name).await? {
            // These stay with the engine, which gives them their owners before the agent copies them.
            made.image_volumes.clear();
            self.blocking(move |engine, _| storage::attach(engine, disk, &made)).await?;
        }
        self.engine.start(name).await?;
        while let Some(container) = self.engine.inspect(name).await? {
            if !container.is_up() {
                let said = self.log_tail(name).await;
                self.engine.remove(&container).await?;
                return Ok(said);
            }
            startup.unless_stopped(tokio::time::sleep(Duration::from_millis(25))).await?;
        }
        Ok(String::new())
    }
}
