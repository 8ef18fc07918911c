//! Each step of a range's life cycle, for one container.
//!
//! No engine can change a container's limits or mounts for good. So a changed instance gets a container of
//! the next generation, and the old one is kept, stopped, until the operation is settled.

use std::time::Duration;

use plumbline_contracts::observed::{BootFacts, MachineFacts, Observed, PowerState};
use plumbline_contracts::{Address, Strength};
use plumbline_guest::EntryPoint;
use plumbline_node::{
    Checkpoint, Error, ImageDraft, Machine, MachineFolder, Machines, Result, Startup, Volumes,
    blocking, files,
};
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::{NewImage, async_trait, causes};

use super::container::Container;
use super::containers::Containers;
use super::envelope::SUBSTRATE;
use super::image_draft::Draft;
use super::images::Tag;
use super::range::Mark;
use super::{checkpoints, links, loader, spec, storage};

/// What an instance starts from.
pub enum Disk {
    /// Its container, which has the planned limits and mounts.
    Own(Container),
    /// The files of its container, which has other limits or mounts.
    Inherited(Container),
    /// Its image, or a checkpoint.
    New,
}

#[async_trait]
impl Machines for Containers {
    type Machine = Container;
    type Disk = Disk;
    /// The stored image that the saved layer stands on.
    type Saved = Tag;

    async fn facts(&self, container: &Container) -> Result<MachineFacts> {
        let mut facts = MachineFacts::default();
        facts.power = Observed::by_daemon(container.power);
        if !container.is_running() {
            return Ok(facts);
        }
        let substrate = if container.confined { Some(SUBSTRATE.to_owned()) } else { None };
        facts.substrate = Observed::found(substrate, Strength::Daemon);
        facts.memory_mib = Observed::found(container.memory_mib, Strength::Daemon);
        facts.cpus = Observed::found(container.cpus, Strength::Daemon);

        let own = self.loader.inspect(&container.image).await?;
        let base = self.loader.inspect(&container.base.reference()).await?;
        let architecture = own.as_ref().and_then(|image| image.architecture.clone());
        let architecture =
            architecture.map(|name| if name == "amd64" { "x86_64".to_owned() } else { name });
        facts.architecture = Observed::found(architecture, Strength::Daemon);
        // The label only says which stored image to compare with.
        let [own, base] = [own, base].map(|image| image?.root_fs?.layers);
        let stands_on_it = own.zip(base).is_some_and(|(own, base)| own.starts_with(&base));
        let boot = container.base.digest().map_or(BootFacts::Appliance, BootFacts::Image);
        facts.boot =
            Observed::found(if stands_on_it { Some(boot) } else { None }, Strength::Daemon);

        facts.network_stack = match self.network_stack(container) {
            Ok(name) => Observed::by_daemon(name),
            Err(error) => Observed::NotObserved(causes(&error)),
        };
        let namespace = self.engine.network_namespace(container.pid);
        facts.macs = match blocking(move || links::macs(&namespace)).await {
            Ok(macs) => Observed::by_daemon(macs),
            Err(error) => Observed::NotObserved(causes(&error)),
        };
        Ok(facts)
    }

    async fn choose_disk(&self, startup: &Startup<'_, Self>) -> Result<Disk> {
        let instance = startup.instance;
        let folder = self.range.machine(&instance.name);
        folder.create(&instance.name)?;
        folder.unmark(Mark::Deleted)?;
        if startup.saved.is_some() {
            return folder.end_episode().map(|()| Disk::New);
        }
        let is_replaced = startup.plan.replaces(&instance.name);
        Ok(match startup.machine_of(&instance.name) {
            Some(old) if is_replaced || !old.can_be(instance) => Disk::New,
            Some(old) if self.has_lost_a_volume(startup) => Disk::Inherited(old.clone()),
            Some(old) if !self.is_bound_as_planned(old, instance).await? => {
                Disk::Inherited(old.clone())
            }
            Some(old) if spec::fits(old, &self.engine, &self.range, instance) => {
                Disk::Own(old.clone())
            }
            Some(old) => Disk::Inherited(old.clone()),
            None => Disk::New,
        })
    }

    async fn keep(
        &self,
        startup: &Startup<'_, Self>,
        old: &Container,
        disk: &Disk,
    ) -> Result<bool> {
        let instance = startup.instance;
        if !matches!(disk, Disk::Own(_)) || !old.is_running() || startup.has_lost_a_service() {
            return Ok(false);
        }
        // A start repairs nothing, so it must not cost a container that runs its processes.
        if startup.plan.is_a_start() && startup.is_plugged && instance.network_owner.is_none() {
            return Ok(true);
        }
        Ok(startup.is_spared() || startup.is_plugged && self.has_its_nics(old, instance).await)
    }

    async fn until_ready(&self, instance: &Instance, container: &Container) -> Result<()> {
        let answer = self.until_answering(instance, &container.name, self.answer_deadline).await?;
        answer.map_err(|error| Error::unanswered(error, &self.range.name, &instance.name))
    }

    async fn entry_point(
        &self,
        instance: &Instance,
        head_start: Duration,
    ) -> Result<Option<EntryPoint>> {
        if instance.node.boot == Boot::Appliance {
            return Ok(None);
        }
        Ok(self.range.machine(&instance.name).agent().entry_point(head_start).await?)
    }

    async fn start(&self, startup: &Startup<'_, Self>, disk: Disk) -> Result<()> {
        self.require_network_owner(startup.instance).await?;
        let container = self.container_on(startup, disk).await?;
        self.start_and_plug_in(&container, startup.instance).await?;
        startup.unless_stopped(self.until_booted(startup.instance, &container.name)).await?
    }

    async fn create_stopped(&self, startup: &Startup<'_, Self>, disk: Disk) -> Result<()> {
        self.container_on(startup, disk).await.map(drop)
    }

    async fn set_aside(&self, container: &Container, cleanly: bool) -> Result<()> {
        if let Some(name) = &container.instance {
            let folder = self.range.machine(name);
            folder.create(name)?;
            if container.is_up() {
                folder.mark(Mark::SetAside)?;
            }
        }
        if container.is_up() { self.engine.stop(container, cleanly).await } else { Ok(()) }
    }

    async fn write_out(&self, instance: &Instance, container: &Container) -> Result<()> {
        for mount in instance.node.mounts() {
            self.flush_volume(&mount.volume).await?;
        }
        let Some(disk) = storage::disk_of(&self.range, container) else { return Ok(()) };
        self.blocking(move |engine, _| disk.unmount(engine)).await
    }

    async fn bring_back(
        &self,
        instance: &Instance,
        container: Option<&Container>,
        is_plugged: bool,
    ) -> Result<()> {
        let Some(container) = container else { return Ok(()) };
        let is_set_aside = self.range.machine(&instance.name).is(Mark::SetAside);
        let is_sharing = instance.network_owner.is_some() && container.is_running();
        if !is_set_aside && is_plugged && !is_sharing {
            return Ok(());
        }
        let has_its_nics = container.is_running() && self.has_its_nics(container, instance).await;
        // One that the operation did not stop needs a start only if the network was changed under it.
        if !is_set_aside && !has_its_nics && !is_sharing {
            return Ok(());
        }
        if !(is_plugged && has_its_nics) {
            self.set_aside(container, true).await?;
            self.start_and_plug_in(container, instance).await?;
        }
        self.until_booted(instance, &container.name).await
    }

    async fn remove(&self, container: &Container) -> Result<()> {
        self.engine.remove(container).await
    }

    async fn prune(&self, containers: &[Container], checkpoints: &[String]) -> Result<()> {
        let kept = containers.to_vec();
        self.blocking(move |_, range| storage::remove_other_layers(range, &kept)).await?;
        loader::remove_layers(&self.engine, &self.range.id, containers, checkpoints).await
    }

    async fn require_image(&self, instance: &Instance) -> Result<()> {
        self.loader.load(&instance.node.boot).await.map(drop)
    }

    async fn wipe(&self, instance: &Instance, container: Option<&Container>) -> Result<()> {
        if let Some(container) = container {
            self.engine.remove(container).await?;
        }
        let folder = self.range.machine(&instance.name);
        blocking(move || {
            folder.end_episode()?;
            files::remove(folder.path())
        })
        .await
    }

    async fn pause(&self, instance: &Instance, container: &Container) -> Result<()> {
        self.range.machine(&instance.name).mark(Mark::Paused)?;
        self.engine.pause(container).await
    }

    async fn resume(&self, instance: &Instance, container: &Container) -> Result<()> {
        self.engine.resume(container).await?;
        self.range.machine(&instance.name).unmark(Mark::Paused)
    }

    async fn resume_if_left_paused(&self, container: &mut Container) -> Result<()> {
        let Some(name) = &container.instance else { return Ok(()) };
        let folder = self.range.machine(name);
        if folder.is(Mark::Paused) && container.power == PowerState::Paused {
            self.engine.resume(container).await?;
            container.power = PowerState::Running;
        }
        folder.unmark(Mark::Paused)
    }

    async fn save(
        &self,
        instance: &Instance,
        container: &Container,
        to: &Checkpoint,
    ) -> Result<Tag> {
        if let Some(disk) = storage::disk_of(&self.range, container) {
            let saved = checkpoints::layer(&disk, to, &instance.name);
            self.blocking(move |engine, _| disk.flush(engine)).await?;
            checkpoints::save(vec![saved]).await?;
        } else {
            let tag = checkpoints::layer_tag(&self.range.id, to, &instance.name);
            loader::save_layer(&self.engine, container, &tag).await?;
            checkpoints::save(checkpoints::image_volumes(&self.engine, container, to)).await?;
        }
        Ok(container.base.clone())
    }

    async fn save_stopped(
        &self,
        instance: &Instance,
        container: Option<&Container>,
        to: &Checkpoint,
    ) -> Result<Tag> {
        let missing = || Error::no_machine(&self.range.name, &instance.name);
        self.save(instance, container.ok_or_else(missing)?, to).await
    }

    async fn require_saved(
        &self,
        instance: &Instance,
        from: &Checkpoint,
        base: &Tag,
    ) -> Result<()> {
        self.loader.require(base).await?;
        if !checkpoints::has_volumes(from) {
            return Err(Error::checkpoint_lost());
        }
        if checkpoints::has_layer(from, &instance.name) {
            return Ok(());
        }
        let layer =
            loader::layer_name(&checkpoints::layer_tag(&self.range.id, from, &instance.name));
        self.loader.inspect(&layer).await?.map(drop).ok_or_else(Error::checkpoint_lost)
    }

    async fn inherit(&self, instance: &Instance, of: &Checkpoint, parent: &str) -> Result<()> {
        if checkpoints::has_layer(of, &instance.name) {
            return Ok(());
        }
        let [old, new] =
            [parent, &self.range.id].map(|range| checkpoints::layer_tag(range, of, &instance.name));
        loader::tag_layer(&self.engine, &old, &new).await
    }

    async fn flush_volume(&self, volume: &Address) -> Result<()> {
        let disk = storage::volume_disk(&self.range, volume);
        if !disk.exists() {
            return Ok(());
        }
        self.blocking(move |engine, _| disk.flush(engine)).await
    }

    async fn save_volumes(&self, to: &Checkpoint) -> Result<()> {
        let volumes = Volumes::unretained(&to.blueprint);
        for volume in &volumes {
            self.flush_volume(volume).await?;
        }
        checkpoints::save(checkpoints::volumes(&self.range, to, &volumes)).await
    }

    async fn draft_image<'a>(
        &'a self,
        instance: &'a Instance,
        container: Option<&'a Container>,
        image: &'a NewImage,
    ) -> Result<Box<dyn ImageDraft + 'a>> {
        let container =
            container.ok_or_else(|| Error::no_machine(&self.range.name, &instance.name))?;
        let store = self.loader.store.files.clone();
        let wanted = image.clone();
        let work = blocking(move || store.begin(&wanted)).await?;
        Ok(Box::new(Draft { containers: self, container, image, work }))
    }

    async fn restore_volumes(&self, from: &Checkpoint, volumes: &[Address]) -> Result<()> {
        checkpoints::restore(checkpoints::volumes(&self.range, from, volumes)).await
    }
}

impl Containers {
    async fn container_on(&self, startup: &Startup<'_, Self>, disk: Disk) -> Result<Container> {
        match disk {
            Disk::Own(container) => Ok(container),
            Disk::Inherited(old) => self.create(startup, Some(&old)).await,
            Disk::New => self.create(startup, None).await,
        }
    }
}
