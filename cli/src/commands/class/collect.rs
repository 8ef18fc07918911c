//! `class collect`: the same path from every seat, each in a folder of its own.

use std::fs;
use std::path::Path;
use std::sync::mpsc;

use plumbline_contracts::InstanceName;
use plumbline_runtime::{Monitor, Progress, Seat};
use plumbline_service::request::Machine;

use super::Class;
use crate::commands::each;
use crate::failure::{Failure, Result};
use crate::settings::Settings;

/// So that a folder's name fits in 255 bytes.
const MOST_LETTERS: usize = 40;

pub(super) async fn collect(
    settings: &Settings,
    class: &Class,
    (instance, path): &(InstanceName, String),
    to: &Path,
) -> Result<u8> {
    let cannot_make = |folder: &Path, error| {
        Failure::failed(format!("cannot make {}: {error}", folder.display()))
    };
    let mut folders = class.seats.iter().map(|seat| to.join(folder_name(seat)));
    if let Some(earlier) = folders.find(|folder| folder.symlink_metadata().is_ok()) {
        let earlier = earlier.display();
        return Err(Failure::failed(format!(
            "{earlier} is there already, and is not overwritten; name another folder, or the missing seats with `--seat`"
        )));
    }
    fs::create_dir_all(to).map_err(|error| cannot_make(to, error))?;
    let copy = async |seat: &Seat, _: &Monitor| {
        let folder = to.join(folder_name(seat));
        fs::create_dir(&folder).map_err(|error| cannot_make(&folder, error))?;
        let machine =
            Machine { range: seat.range.clone(), instance: instance.clone(), lease: None };
        let (tell, told) = mpsc::channel();
        let monitor = Monitor::new(move |progress| {
            if let Progress::Message(skipped) = progress {
                // The receiver outlives the copy.
                let _ = tell.send(skipped);
            }
        });
        let copied = class.service.copy_out(&machine, path, &folder, &monitor).await;
        // An empty folder would pass for work that was handed in.
        copied.inspect_err(|_| drop(fs::remove_dir(&folder)))?;
        let skipped: String = told.try_iter().map(|entry| format!("\n  {entry}")).collect();
        Ok(format!("copied to {}{skipped}", folder.display()))
    };
    each::show(settings, &class.each(copy).await)
}

fn folder_name(seat: &Seat) -> String {
    let words = seat.name.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty());
    let name: String =
        words.flat_map(|word| ["_", word]).flat_map(str::chars).take(MOST_LETTERS).collect();
    format!("{}{name}", seat.range)
}
