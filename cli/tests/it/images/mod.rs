//! Ranges on Debian images, which are built from the archive's packages.

mod office;
mod unusable;
mod vendors;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::careless::Careless;
use crate::user::{Ran, User, files_below};

/// The file of the image that `image build debian OPTIONS` makes. Each is built once for the whole lane;
/// delete its folder to try a change of the recipe.
fn built(user: &User, folder: &str, options: &str) -> PathBuf {
    let shared = Path::new(env!("CARGO_TARGET_TMPDIR")).join(folder);
    let turn = fs::File::create(shared.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    let file = || files_below(&shared.join("images/sha256")).pop();
    if file().is_none() {
        let programs = Careless::new(&["mmdebstrap"]);
        let mut build = user.command(&format!("image build debian {options} --state"));
        programs.run(build.arg(&shared)).exits(0);
        programs.all_ran_and_none_changed_the_host();
    }
    file().unwrap()
}

fn debian(user: &User) -> PathBuf {
    built(user, "debian", "")
}

fn add(user: &User, name: &str, file: &Path, options: &str) {
    let mut add = user.command(&format!("image add {options} {name}"));
    Ran::from(add.arg(file).output().unwrap()).exits(0);
}

/// A copy of an image, with these files written into it and these commands of debugfs run on it.
fn edited(user: &User, image: &Path, files: &[(&str, &str)], commands: &str) -> PathBuf {
    let copy = user.path("edited.raw");
    let mut convert = Command::new("qemu-img");
    Ran::from(convert.args(["convert", "-O", "raw"]).args([image, &copy]).output().unwrap())
        .exits(0);
    let mut script = String::new();
    for (number, (path, text)) in files.iter().enumerate() {
        user.write(&number.to_string(), text);
        script += &format!("rm {path}\nwrite {number} {path}\n");
    }
    fs::write(user.path("edits"), script + commands).unwrap();
    let mut debugfs = Command::new("debugfs");
    debugfs.args(["-w", "-f", "edits", &format!("edited.raw?offset={}", 9 << 20)]);
    Ran::from(debugfs.current_dir(user.path("")).output().unwrap()).exits(0);
    copy
}

/// GRUB's settings, with more words for the kernel.
fn booting_with(words: &str) -> String {
    format!(
        "linux /vmlinuz root=LABEL=root rw console=ttyS0 quiet cryptomgr.notests {words}\n\
         initrd /initrd.img\nboot\n"
    )
}
