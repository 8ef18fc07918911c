//! `image add`, `build`, `list` and `remove`.

use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use plumbline_backend_libvirt::{
    DebianRecipe, Firmware, Image, ImageOptions, ImageProgress, ImageStore,
};

use crate::args::{ImageCommand, ImageFlags};
use crate::failure::{DONE, Failure, Result};
use crate::settings::Settings;
use crate::show::table;
use crate::terminal;

pub(super) fn run(settings: &Settings, command: ImageCommand) -> Result<u8> {
    let store = ImageStore::new(&settings.state);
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
    let listing = matches!(command, ImageCommand::List);
    let images = match command {
        ImageCommand::Add { name, origin, sha256, options } => {
            let mut options = options_of(&options);
            options.sha256 = sha256;
            store.add(&name, &origin, &options, &progress).map(|image| vec![image])
        }
        ImageCommand::Build { distribution, name, suite, mirror, packages, options } => {
            let mut recipe = DebianRecipe::default();
            (recipe.suite, recipe.mirror, recipe.packages) =
                (suite.unwrap_or(recipe.suite), mirror, packages);
            store
                .build_debian(
                    &name.unwrap_or(distribution),
                    &recipe,
                    &options_of(&options),
                    &progress,
                )
                .map(|image| vec![image])
        }
        ImageCommand::List => store.list(),
        ImageCommand::Remove { name } => {
            store.remove(&name).map(|image| vec![image]).inspect(|_| terminal::tell("removed:"))
        }
    };
    bar.finish_and_clear();
    match (images.map_err(|error| Failure::of(&error))?.as_slice(), settings.json) {
        ([image], true) if !listing => terminal::json(image)?,
        (images, true) => terminal::json(&images)?,
        ([], false) => {
            terminal::tell("there is no image; `plumbline image build debian` makes one")
        }
        (images, false) => terminal::print(&table(
            ["IMAGE", "SHA-256", "FORMAT", "FIRMWARE", "FILE", "DISK", "ORIGIN"],
            images.iter().map(row),
        ))?,
    }
    Ok(DONE)
}

fn options_of(flags: &ImageFlags) -> ImageOptions {
    let mut options = ImageOptions::default();
    options.firmware = flags
        .firmware
        .as_deref()
        .map(|name| if name == "uefi" { Firmware::Uefi } else { Firmware::Bios });
    (options.disk_bytes, options.replace) =
        (flags.disk_gib.map(|gib| u64::from(gib) << 30), flags.replace);
    options
}

fn row(image: &Image) -> [String; 7] {
    [
        image.name.clone(),
        image.sha256.chars().take(12).collect(),
        image.format.as_str().to_owned(),
        image.firmware.as_str().to_owned(),
        HumanBytes(image.file_bytes).to_string(),
        HumanBytes(image.disk_bytes).to_string(),
        image.origin.clone(),
    ]
}
