//! An image of a virtual machine. Its guest has written the disk's blocks, so the host never mounts the copy: an
//! appliance with no network changes that. To the range it is an unplanned machine, which settling removes.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use plumbline_contracts::{Fix, InstanceName};
use plumbline_node::images::ScratchFolder;
use plumbline_node::{Context, Error, ImageDraft, MachineFolder, Result, files, programs};
use plumbline_projection::{Boot, Instance};
use plumbline_runtime::{NewImage, async_trait};
use rustix::fs::{FallocateFlags, fallocate};

use super::{Domains, Session};
use crate::domain::{Disk, domain_name};
use crate::images::{Format, Image, ImageOptions};
use crate::programs::QEMU_IMG;
use crate::range::{RootDisk, give_to_qemu, merge_into};

const SERIAL: &str = "plumbline-copy";
const EDITOR_MIB: u64 = 256;

pub(super) struct Draft<'a> {
    domains: &'a Domains,
    instance: &'a Instance,
    wanted: &'a NewImage,
    /// The image that the machine was made from.
    base: Image,
    disk: RootDisk,
    /// The appliance that changes the copy.
    editor: Instance,
    work: ScratchFolder,
}

impl<'a> Draft<'a> {
    pub(super) async fn new(
        domains: &'a Domains,
        instance: &'a Instance,
        wanted: &'a NewImage,
    ) -> Result<Self> {
        let disk = domains.with(instance, Session::own_disk).await?;
        let Some(base) = disk.image.clone() else {
            let kind =
                if disk.is_of_a_container_image() { "a container image" } else { "the appliance" };
            let problem = format!("it runs {kind}, so its disk has no kernel and could not boot");
            let remedy = "give the node a disk image, or run the range as containers and save that";
            return Err(Error::refused(problem, remedy).fixed_by(Fix::UseContainers));
        };
        let image = wanted.clone();
        let work = domains.blocking(move |it| it.installation.images.files.begin(&image)).await?;
        let editor = editor_for(instance, domains.installation.kernel()?.least_mib)?;
        Ok(Self { domains, instance, wanted, base, disk, editor, work })
    }

    /// It is raw, because qcow2 discards only whole clusters.
    fn file(&self) -> PathBuf {
        self.domains.range.machine(&self.editor.name).path().join("copy.raw")
    }
}

fn editor_for(instance: &Instance, least_mib: u64) -> Result<Instance> {
    let mut editor = instance.clone();
    let name = InstanceName::new(format!("image-{}", files::random_name()?));
    editor.name = name.map_err(std::io::Error::other).doing("name a machine")?;
    editor.nics.clear();
    let node = Arc::make_mut(&mut editor.node);
    node.boot = Boot::Appliance;
    node.placements.clear();
    node.memory_mib = EDITOR_MIB.max(least_mib);
    node.cpus = 1;
    Ok(editor)
}

#[async_trait]
impl ImageDraft for Draft<'_> {
    async fn copy(&self) -> Result<()> {
        let file = self.file();
        let disk = self.disk.clone();
        let base = self.base.clone();
        self.domains
            .with(self.instance, move |it, instance| it.copy_disk(instance, &disk, &base, file))
            .await
    }

    async fn generalize(&self, secrets: &[String]) -> Result<()> {
        let domains = self.domains;
        let editor = &self.editor;
        let file = self.file();
        let disk = domains.with(editor, move |it, editor| it.start_editor(editor, file)).await?;
        let work = async {
            domains.until_booted(editor, &disk, 0).await?;
            Ok(domains.range.machine(&editor.name).agent().generalize_disk(SERIAL, secrets).await?)
        };
        let done = tokio::select! {
            done = work => done,
            () = domains.monitor.cancelled() => Err(Error::Cancelled),
        };
        let name = domain_name(&domains.range.id, &editor.name);
        done.and(domains.discard(name).await)
    }

    async fn publish(&self, origin: String) -> Result<String> {
        let file = self.file();
        let work = self.work.path().to_owned();
        let name = self.wanted.name.clone();
        let options = ImageOptions {
            firmware: Some(self.base.firmware),
            replace: self.wanted.replace,
            ..ImageOptions::default()
        };
        let publish = move |it: &Session| {
            let packed = work.join("saved.qcow2");
            let mut convert = QEMU_IMG.command()?;
            programs::run(
                convert.args(["convert", "-f", "raw", "-O", "qcow2"]).arg(&file).arg(&packed),
            )?;
            files::remove(&file)?;
            let source = packed.to_string_lossy();
            Ok(it
                .installation
                .images
                .import(&name, &source, &origin, &work, &options, &|_| {})?
                .sha256)
        };
        self.domains.blocking(publish).await
    }
}

impl Session {
    fn copy_disk(
        &self,
        instance: &Instance,
        disk: &RootDisk,
        image: &Image,
        file: PathBuf,
    ) -> Result<()> {
        let Some(daemon) = &self.connection.embedded else {
            let problem = "on a system libvirt, a guest's disk cannot be read in safety";
            let remedy = "apply the scenario on the embedded libvirt, and save that machine";
            return Err(Error::refused(problem, remedy).fixed_by(Fix::SetLibvirt));
        };
        let machine = self.range.machine(&instance.name);
        // At the end it is on the host twice.
        let needed = 2 * ((image.file_bytes >> 20) + machine.written_mib());
        let free = files::free_mib(machine.path())?;
        if needed > free && !self.installation.settings.overcommit {
            let problem =
                format!("that may need {needed} MiB of disk, and the host has {free} MiB free");
            return Err(Error::refused(
                problem,
                "make room, or allow overcommitting to try anyway",
            )
            .fixed_by(Fix::Overcommit));
        }
        files::create_dir(file.parent().unwrap_or(&file))?;
        let copy = File::create_new(&file).at("create", &file)?;
        give_to_qemu(&file, self.range.uid())?;
        copy.set_len(image.disk_bytes).at("write", &file)?;
        // QEMU would ignore a discard that it cannot carry out.
        let punched =
            fallocate(&copy, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, 4096);
        punched.at("erase blocks of", &file)?;
        let base =
            disk.base(&machine).ok_or(std::io::ErrorKind::NotFound).doing("find its image")?;
        merge_into(&copy, &disk.file(&machine), (&base, image.format), daemon, self.range.uid())
    }

    fn start_editor(&self, editor: &Instance, copy: PathBuf) -> Result<RootDisk> {
        let disk = self.own_or_new_disk(editor, None, true)?;
        let mut spec = self.spec(editor, &disk, self.kvm()?)?;
        spec.disks.push(Disk {
            path: self.connection.view(&copy),
            format: Format::Raw,
            backing: Vec::new(),
            serial: SERIAL.to_owned(),
            read_only: false,
        });
        self.create_from(&spec)?;
        self.qemu(editor)?.resume()?;
        Ok(disk)
    }
}
