//! The flake's shells: what each holds, and what to do about something that one lacks.

use std::env;

use super::table::Nix;

/// The variable in which each of the flake's shells gives its name.
pub(crate) const SHELL_VARIABLE: &str = "XTASK_NIX_SHELL";

#[derive(Clone, Copy, Eq, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Shell {
    /// What the demo and the main lane need.
    Default,
    /// Also the tools of the other lanes.
    Full,
}

impl Shell {
    pub(crate) const ALL: [Self; 2] = [Self::Default, Self::Full];

    /// The one that this process runs in.
    pub(super) fn entered() -> Option<Self> {
        env::var(SHELL_VARIABLE).ok()?.parse().ok()
    }

    pub(crate) fn holds(self, origin: Nix) -> bool {
        match origin {
            Nix::Base(_) => true,
            Nix::Full(_) => self == Self::Full,
            Nix::Host | Nix::Absent | Nix::Unusable(_) => false,
        }
    }
}

/// Whether this is a Nix shell or build, the project's or any other.
pub(super) fn is_in_use() -> bool {
    ["IN_NIX_SHELL", "NIX_BUILD_TOP"].iter().any(|name| env::var_os(name).is_some())
}

pub(super) fn remedy(origin: Nix) -> String {
    match origin {
        Nix::Base(_) => "enter `nix develop`".to_owned(),
        Nix::Full(_) => "enter `nix develop .#full`".to_owned(),
        Nix::Host => "the host must have it".to_owned(),
        Nix::Absent => "not in nixpkgs; install it on a Debian or Ubuntu host".to_owned(),
        Nix::Unusable(reason) => format!("{reason}; run this task outside Nix"),
    }
}
