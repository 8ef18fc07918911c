//! `image save`.

use plumbline_contracts::printable;
use plumbline_runtime::NewImage;

use crate::args::Machine;
use crate::failure::Result;
use crate::progress::Watcher;
use crate::settings::Settings;
use crate::{app, show};

pub(super) async fn run(
    settings: &Settings,
    Machine { range, instance }: &Machine,
    name: String,
    replace: bool,
) -> Result<u8> {
    let service = app::service(settings).await?;
    let image = NewImage::new(name, replace);
    let saved =
        Watcher::watch(async |monitor| service.save_image(range, instance, &image, monitor).await)
            .await?;
    let short: String = saved.sha256.chars().take(12).collect();
    let name = &saved.name;
    let mut lines =
        vec![format!("{instance} is saved as `{name}` ({short}); use it with `source: {name}`.")];
    for (what, paths) in
        [("Secret files", &saved.secrets_left_out), ("Volumes", &saved.volumes_left_out)]
    {
        if !paths.is_empty() {
            lines.push(printable(&format!("{what} that it lacks: {}", paths.join(", "))));
        }
    }
    show::done(settings, &saved, &lines.join("\n"))
}
