//! Makes a container, from its image, from another container's files, or from a checkpoint.

use std::collections::BTreeSet;

use plumbline_node::{Error, Result, Startup, blocking};
use plumbline_projection::Instance;
use plumbline_runtime::Progress;

use super::container::{self, Container};
use super::containers::Containers;
use super::first_contents::is_lost;
use super::ids::IdBlock;
use super::images::Tag;
use super::range::{Mark, Record};
use super::spec::{Origin, has_volume, spec};
use super::{checkpoints, disk, loader, storage};

/// Where a new container's own files are, on top of its image.
enum Files {
    /// On the disk that was made with this generation.
    Disk(u64),
    /// In a layer that the engine has saved under this name.
    Layer(String),
    /// It has none yet, and the engine is to hold them.
    None,
}

impl Containers {
    /// Makes the instance's container of the next generation. Its files are those of the checkpoint that is
    /// being restored, or else those of the stopped container `inherited`, or else its image's.
    pub(super) async fn create(
        &self,
        startup: &Startup<'_, Self>,
        inherited: Option<&Container>,
    ) -> Result<Container> {
        let instance = startup.instance;
        let ids = self.ids_for(startup).await?;
        let newest = startup.machine_of(&instance.name);
        let generation = newest.map_or(1, |it| it.generation.saturating_add(1));
        let name = container::name(&self.range.id, &instance.name, generation);
        let disk_mib = self.disk_mib(startup)?;
        let (base, files) = self.files_for(startup, inherited, generation, disk_mib).await?;
        self.open_volumes(startup, disk_mib).await?;

        let (image, disk) = match files {
            Files::Disk(made) => (base.reference(), Some(made)),
            Files::Layer(layer) => (layer, None),
            Files::None => (base.reference(), None),
        };
        let settings = self.loader.settings(&base).await?;
        let volumes = inherited.map_or(&[][..], |old| &old.image_volumes);
        let origin = Origin { base: &base, settings, image, volumes, ids, disk };
        let mut spec = spec(&self.config, &self.engine, &self.range, instance, generation, origin)?;
        let disk = disk.map(|made| storage::layer_disk(&self.range, &instance.name, made));
        self.fill_new_volumes(startup, &name, &spec, ids, disk).await?;
        if let Some(owner) = self.network_owner(instance).await? {
            let host = spec.host_config.get_or_insert_default();
            host.network_mode = Some(format!("container:{}", owner.id));
            host.userns_mode.clone_from(&host.network_mode);
        }
        self.engine.create(&name, spec).await?;
        let Some(made) = self.engine.inspect(&name).await? else {
            return Err(Error::no_boot("its container has gone", self.log_tail(&name).await));
        };
        if let Some((checkpoint, _)) = startup.saved
            && made.disk.is_none()
        {
            checkpoints::restore(checkpoints::image_volumes(&self.engine, &made, checkpoint))
                .await?;
        }
        Ok(made)
    }

    /// The size of the instance's new disks, if it gets any. One that the host's lack of room makes small is told.
    fn disk_mib(&self, startup: &Startup<'_, Self>) -> Result<Option<u64>> {
        if self.config.disk_limit_mib == Some(0) || !self.engine.takes_disks()? {
            return Ok(None);
        }
        let (parts, whose) = match startup.disk_parts {
            Some(parts) => {
                let of_a_seat = disks_of(startup.plan.blueprint().instances.values());
                (of_a_seat * u64::from(parts.get()), "a seat".to_owned())
            }
            None => (2 * disks_of([startup.instance]), startup.instance.name.to_string()),
        };
        let size = disk::size_mib(&self.config, &self.range.folder, parts)?;
        if size < 1024 && self.config.disk_limit_mib.is_none() {
            self.monitor.report(Progress::Message(format!(
                "the host has little room, so a new layer or volume of {whose} holds only {size} MiB"
            )));
        }
        Ok(Some(size))
    }

    /// The stored image that the new container stands on, and its own files.
    async fn files_for(
        &self,
        startup: &Startup<'_, Self>,
        inherited: Option<&Container>,
        generation: u64,
        disk_mib: Option<u64>,
    ) -> Result<(Tag, Files)> {
        let name = &startup.instance.name;
        let disk = storage::layer_disk(&self.range, name, generation);
        if let Some((checkpoint, base)) = startup.saved {
            if checkpoints::has_layer(checkpoint, name) {
                checkpoints::restore(vec![checkpoints::layer(&disk, checkpoint, name)]).await?;
                return Ok((base.clone(), Files::Disk(generation)));
            }
            let tag = checkpoints::layer_tag(&self.range.id, checkpoint, name);
            return Ok((base.clone(), Files::Layer(loader::layer_name(&tag))));
        }
        if let Some(old) = inherited {
            self.range.machine(name).mark(Mark::SetAside)?;
            let tag = container::name(&self.range.id, name, generation);
            let files = match old.disk {
                Some(made) => Files::Disk(made),
                None => Files::Layer(loader::save_layer(&self.engine, old, &tag).await?),
            };
            return Ok((old.base.clone(), files));
        }
        let load = self.loader.load(&startup.instance.node.boot);
        let Some(size) = disk_mib else { return Ok((load.await?, Files::None)) };
        let (base, created) = tokio::join!(load, blocking(move || disk.create(size)));
        created?;
        Ok((base?, Files::Disk(generation)))
    }

    /// Mounts the instance's volumes. One that is new and that no other container has first gets a disk.
    async fn open_volumes(&self, startup: &Startup<'_, Self>, disk_mib: Option<u64>) -> Result<()> {
        for volume in startup.instance.node.mounts().map(|mount| mount.volume.clone()) {
            let is_free = is_lost(startup.plan, &volume)
                || !startup.found.iter().any(|it| has_volume(it, &self.range, &volume));
            self.blocking(move |engine, range| {
                if is_free && let Some(size) = disk_mib {
                    storage::bound_volume(range, &volume, size)?;
                }
                storage::open_volume(engine, range, &volume)
            })
            .await?;
        }
        Ok(())
    }

    /// The range's block of ids, unless the instance's new container cannot have it. That is then said.
    async fn ids_for(&self, startup: &Startup<'_, Self>) -> Result<IdBlock> {
        let instance = startup.instance;
        let ids = Record::ids_of(&self.range)?;
        let others = startup.plan.blueprint().instances.keys().filter(|it| **it != instance.name);
        let mut others = others.filter_map(|name| startup.machine_of(name));
        let shares_a_volume = |other: &Container| {
            instance.node.mounts().any(|mount| has_volume(other, &self.range, &mount.volume))
        };
        let reason = if !self.engine.maps_ids().await? {
            "only podman gives a container a user namespace of its own"
        } else if others.any(|it| it.ids != ids && shares_a_volume(it)) {
            "it shares a volume with a container that an earlier release made; a reset gives both a user namespace"
        } else {
            return Ok(ids);
        };
        let warning = format!("root in {} is the host's root: {reason}", instance.name);
        self.monitor.report(Progress::Message(warning));
        Ok(IdBlock::HOSTS_OWN)
    }
}

/// A layer for each, and their volumes.
fn disks_of<'a>(instances: impl IntoIterator<Item = &'a Instance>) -> u64 {
    let mut layers = 0;
    let mut volumes = BTreeSet::new();
    for instance in instances {
        layers += 1;
        volumes.extend(instance.node.mounts().map(|mount| &mount.volume));
    }
    layers + volumes.len() as u64
}
