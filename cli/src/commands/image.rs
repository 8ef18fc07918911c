//! `image add`, `build`, `list` and `remove`.

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use plumbline_backend_libvirt::{DebianRecipe, Firmware, Image, ImageOptions, ImageStore};
use plumbline_backend_reference::{ContainerImageOptions, ContainerImages};
use plumbline_node::images::{ContainerImage, Reference, StoredImage};
use plumbline_node::{Error, ImageProgress};
use serde::Serialize;

use crate::args::{ImageFlags, StoreCommand};
use crate::choice::Kind;
use crate::failure::{DONE, Failure, Result};
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, backends, show, terminal};

/// What comes before the name of an image in a registry.
const REGISTRY: &str = "docker://";

/// An image of either store. One name may be in both, so that a scenario runs on either backend.
#[derive(Serialize)]
#[serde(untagged)]
enum Stored {
    Disk(Image),
    Container(ContainerImage),
}

pub(super) fn run(settings: &Settings, command: StoreCommand) -> Result<u8> {
    let store = ImageStore::new(&settings.state);
    let containers = ContainerImages::new(&settings.state);
    let for_containers = settings.choose(None).is(Kind::Oci);
    let style = ProgressStyle::with_template("[{bar:40}] {bytes} of {total_bytes}, {eta} left")
        .expect("a valid template");
    let bar = ProgressBar::no_length().with_style(style.progress_chars("=> "));
    let progress = |progress: ImageProgress<'_>| match progress {
        ImageProgress::Copied { done, total } => {
            bar.set_length(total.unwrap_or(done));
            bar.set_position(done);
        }
        ImageProgress::Step(step) => bar.suspend(|| terminal::tell(step)),
        _ => {}
    };
    if matches!(command, StoreCommand::Add { .. } | StoreCommand::Build { .. }) {
        app::make_state_folder(&settings.state).map_err(|error| {
            Failure::failed(format!("cannot make {}: {error}", settings.state.display()))
        })?;
    }
    let listing = matches!(command, StoreCommand::List);
    let images = match command {
        StoreCommand::Add { name, origin, sha256, options }
            if for_containers
                || origin.starts_with(REGISTRY)
                || ContainerImages::recognizes(&origin) =>
        {
            if options.firmware.is_some() || options.disk_gib.is_some() {
                return Err(Failure::usage(
                    "a container image has no firmware and no disk; leave `--firmware` and `--disk-gib` out",
                ));
            }
            let mut given = ContainerImageOptions::default();
            given.sha256 = sha256;
            given.replace = options.replace;
            let added = match origin.strip_prefix(REGISTRY) {
                Some(reference) => pull(settings, &name, reference, &given),
                None => containers.add(&name, &origin, &given, &progress),
            };
            added.map(|image| vec![Stored::Container(image)])
        }
        StoreCommand::Build { .. } if for_containers => {
            return Err(Failure::usage(
                "`image build` makes disk images, which containers cannot use; add a container image with `image add`",
            ));
        }
        StoreCommand::Add { name, origin, sha256, options } => {
            let mut options = options_of(&options);
            options.sha256 = sha256;
            store.add(&name, &origin, &options, &progress).map(|image| vec![Stored::Disk(image)])
        }
        StoreCommand::Build { distribution, name, suite, mirror, packages, options } => {
            let mut recipe = DebianRecipe::default();
            recipe.suite = suite.unwrap_or(recipe.suite);
            recipe.mirror = mirror;
            recipe.packages = packages;
            store
                .build_debian(
                    &name.unwrap_or(distribution),
                    &recipe,
                    &options_of(&options),
                    &progress,
                )
                .map(|image| vec![Stored::Disk(image)])
        }
        StoreCommand::List => list(&store, &containers),
        StoreCommand::Remove { name } => remove(&store, &containers, &name, for_containers)
            .map(|image| vec![image])
            .inspect(|_| terminal::tell("removed:")),
    };
    bar.finish_and_clear();
    let images = images.map_err(|error| Failure::of(&error))?;
    if settings.json && !listing {
        return terminal::json(&images[0]).map(|()| DONE);
    }
    let if_none = "there is no image; `plumbline image build debian` makes one";
    let header = ["IMAGE", "SHA-256", "FORMAT", "FIRMWARE", "FILE", "DISK", "ORIGIN"];
    show::list(settings, &images, if_none, header, row)
}

fn pull(
    settings: &Settings,
    name: &str,
    reference: &str,
    options: &ContainerImageOptions,
) -> std::result::Result<ContainerImage, Error> {
    if options.sha256.is_some() {
        let problem = "only a file is pinned by its SHA-256, and a registry has digests of its own";
        return Err(Error::refused(problem, "pin the image as docker://NAME@sha256:DIGEST"));
    }
    let watcher = Watcher::new();
    watcher.catch_signals();
    let builder = backends::builder(&settings.state);
    builder.pull(name, &Reference::parse(reference)?, options.replace, &watcher.monitor)
}

fn list(
    disks: &ImageStore,
    containers: &ContainerImages,
) -> std::result::Result<Vec<Stored>, Error> {
    let disks = disks.list()?.into_iter().map(Stored::Disk);
    Ok(disks.chain(containers.list()?.into_iter().map(Stored::Container)).collect())
}

/// The backend decides only when both stores have the name.
fn remove(
    disks: &ImageStore,
    containers: &ContainerImages,
    name: &str,
    for_containers: bool,
) -> std::result::Result<Stored, Error> {
    let is_container = containers.list()?.iter().any(|image| image.answers_to(name));
    if is_container && (for_containers || disks.list()?.iter().all(|image| image.name != name)) {
        containers.remove(name, |sha256| disks.ranges_using(sha256)).map(Stored::Container)
    } else {
        disks.remove(name).map(Stored::Disk)
    }
}

fn options_of(flags: &ImageFlags) -> ImageOptions {
    let mut options = ImageOptions::default();
    options.firmware = flags
        .firmware
        .as_deref()
        .map(|name| if name == "uefi" { Firmware::Uefi } else { Firmware::Bios });
    options.disk_bytes = flags.disk_gib.map(|gib| u64::from(gib) << 30);
    options.replace = flags.replace;
    options
}

fn row(image: &Stored) -> [String; 7] {
    let (name, sha256, format, file_bytes, origin) = match image {
        Stored::Disk(it) => {
            (&it.name, &it.sha256, it.format.to_string(), it.file_bytes, &it.origin)
        }
        Stored::Container(it) => {
            (&it.name, &it.sha256, it.format.as_str().to_owned(), it.file_bytes, &it.origin)
        }
    };
    let (firmware, disk) = match image {
        Stored::Disk(it) => (it.firmware.to_string(), HumanBytes(it.disk_bytes).to_string()),
        Stored::Container(_) => ("-".to_owned(), "-".to_owned()),
    };
    [
        name.clone(),
        sha256.chars().take(12).collect(),
        format,
        firmware,
        HumanBytes(file_bytes).to_string(),
        disk,
        origin.clone(),
    ]
}
