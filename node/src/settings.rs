//! The settings that every driver has.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use plumbline_fabric::Egress;

/// What a [`Host`](crate::Host) needs to know of its driver's configuration.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The state folder, as an absolute path.
    pub state: PathBuf,
    /// The address of the system's daemon, if that is used in place of the embedded one.
    pub address: Option<String>,
    /// Whether switches that are not `internal` get a way out.
    pub egress: bool,
    /// Where that way out leads.
    pub egress_policy: Egress,
    /// Whether a range may ask for more than the host has.
    pub overcommit: bool,
    /// How many machines may be booting at once.
    pub parallel_boots: usize,
    /// How long an appliance may take to answer.
    pub appliance_deadline: Duration,
    /// How long a machine with an image may take to answer.
    pub image_deadline: Duration,
    /// How long a machine that is being observed may take to answer, as it may be rebooting.
    pub observe_deadline: Duration,
    /// How long an image's services then get to listen.
    pub listen_deadline: Duration,
}

impl Settings {
    /// The deadline that the user `asked` for, or else the default.
    pub fn deadline(asked: Option<NonZero<u64>>, default_seconds: u64) -> Duration {
        // Capped at a year, so that adding it to the time of day cannot overflow.
        Duration::from_secs(asked.map_or(default_seconds, NonZero::get).min(365 * 24 * 3600))
    }

    /// How long a machine may take to answer.
    pub fn boot_deadline(&self, has_image: bool) -> Duration {
        if has_image { self.image_deadline } else { self.appliance_deadline }
    }
}
