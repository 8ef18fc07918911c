//! What a participant may reach, and the seats of a class.

use std::collections::BTreeSet;

use plumbline_contracts::{InstanceName, RangeName};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Admitted, Error, Range, Runtime, StoreError};

/// What a participant may do in their one range.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Participation {
    /// The machines in which they may run programs.
    pub instances: BTreeSet<InstanceName>,
    /// Who they are there. With none it is root, or the user that a container's image states.
    #[serde(default)]
    pub user: Option<String>,
    /// Whether they may reset the range.
    #[serde(default)]
    pub may_reset: bool,
    /// The team or agent whose briefing they may read. With none, it is the range's only one.
    #[serde(default)]
    pub briefing: Option<String>,
}

/// The range of one student or team in a class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Seat {
    /// Its class.
    pub class: RangeName,
    /// Its range, which may have yet to be built.
    pub range: RangeName,
    /// Whose it is, as the roster has it. It may be any text.
    pub name: String,
    /// What tells them from a namesake, such as an email address.
    #[serde(default)]
    pub id: Option<String>,
    /// What its link allows.
    pub participation: Participation,
    /// Whether it has been given a link. That may have been revoked since.
    #[serde(default)]
    pub has_had_a_link: bool,
}

impl Seat {
    /// A seat that has had no link.
    pub fn new(class: RangeName, range: RangeName, name: String, allowed: Participation) -> Self {
        Self { class, range, name, id: None, participation: allowed, has_had_a_link: false }
    }

    /// The name of the token in its link. No other token's name has a `:`.
    pub fn token_name(&self) -> String {
        format!("seat:{}", self.range)
    }
}

impl Runtime {
    /// Forgets a seat, and revokes its link. Its range is left as it is.
    pub async fn remove_seat(&self, seat: &Seat) -> Result<(), StoreError> {
        self.revoke_link(seat).await?;
        self.store().remove_seat(&seat.range).await
    }

    pub(crate) async fn revoke_link(&self, seat: &Seat) -> Result<(), StoreError> {
        let name = seat.token_name();
        let entry = self.token_entry("revoke_token", &name);
        self.store().remove_token(&name, &entry).await.map(drop)
    }
}

impl Range {
    /// Refuses if the host has no room for this many new ranges like the one that `admitted` would build.
    pub async fn require_room(&self, admitted: &Admitted, copies: u32) -> Result<(), Error> {
        Ok(admitted.binding.backend.require_room(&self.context, &admitted.plan, copies).await?)
    }
}
