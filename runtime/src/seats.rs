//! What a participant may reach, and the seats of a class.

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use jiff::Timestamp;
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

impl Participation {
    /// Says why not, unless its briefing is among the `briefed` teams and agents, or it names none.
    pub fn require_briefing_among(&self, briefed: &[String]) -> Result<(), String> {
        let Some(name) = &self.briefing else { return Ok(()) };
        if briefed.contains(name) {
            return Ok(());
        }
        let known = if briefed.is_empty() { "nobody".to_owned() } else { briefed.join(", ") };
        Err(format!("there is no briefing for `{name}`; the scenario briefs {known}"))
    }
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
    /// Its containers' disks together get one of this many equal parts of the host's free disk.
    #[serde(default)]
    pub disk_parts: Option<NonZeroU32>,
    /// Whether it has been given a link. That may have been revoked since.
    #[serde(default)]
    pub has_had_a_link: bool,
    /// When its last link ends. A new one ends then too, unless it is given a time of its own.
    #[serde(default)]
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
    /// When it was recorded. Earlier runs of a range with its name were somebody else's.
    #[serde(default)]
    #[schemars(with = "String")]
    pub created_at: Timestamp,
}

impl Seat {
    /// A seat that has had no link.
    pub fn new(class: RangeName, range: RangeName, name: String, allowed: Participation) -> Self {
        Self {
            class,
            range,
            name,
            id: None,
            participation: allowed,
            disk_parts: None,
            has_had_a_link: false,
            expires_at: None,
            created_at: Timestamp::now(),
        }
    }

    /// The `disk_parts` of each of some `newcomers` to a class that has the `earlier` seats.
    ///
    /// A class gets half of the free disk. Disks cannot shrink, so latecomers get at most half of what is left.
    pub fn disk_parts_for<'a>(
        newcomers: usize,
        earlier: impl IntoIterator<Item = &'a Self>,
    ) -> Option<NonZeroU32> {
        const WHOLE: u64 = 1 << 32;
        let newcomers = newcomers as u64;
        let mut seats = newcomers;
        let mut left = WHOLE;
        for seat in earlier {
            seats += 1;
            let taken = seat.disk_parts.map_or(0, |parts| WHOLE / u64::from(parts.get()));
            left = left.saturating_sub(taken);
        }
        let parts = 2 * seats.max((newcomers * WHOLE).div_ceil(left.max(1)));
        NonZeroU32::new(parts.try_into().unwrap_or(u32::MAX))
    }

    /// The name of the token in its link. No other token's name has a `:`.
    pub fn token_name(&self) -> String {
        format!("seat:{}", self.range)
    }
}

impl Runtime {
    /// Forgets a seat. Its range is left as it is.
    ///
    /// Every participant's token for it is revoked, since the next seat may get the range's name.
    pub async fn remove_seat(&self, seat: &Seat) -> Result<(), StoreError> {
        for token in self.store().tokens().await? {
            if token.participation.is_some() && token.reaches(&seat.range) {
                self.revoke_if_there(&token.name).await?;
            }
        }
        self.store().remove_seat(&seat.range).await
    }

    pub(crate) async fn disk_parts(
        &self,
        range: &RangeName,
    ) -> Result<Option<NonZeroU32>, StoreError> {
        Ok(self.store().seats(Some(range)).await?.pop().and_then(|seat| seat.disk_parts))
    }

    pub(crate) async fn revoke_if_there(&self, name: &str) -> Result<(), StoreError> {
        let entry = self.token_entry("revoke_token", name);
        self.store().remove_token(name, &entry).await.map(drop)
    }
}

impl Range {
    /// Refuses if the host has no room for this many new ranges like the one that `admitted` would build.
    pub async fn require_room(&self, admitted: &Admitted, copies: u32) -> Result<(), Error> {
        Ok(admitted.binding.backend.require_room(&self.context, &admitted.plan, copies).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The parts of each batch's seats, and the share of the disk that all have together.
    fn grown(batches: &[usize]) -> (Vec<u32>, f64) {
        let name: RangeName = "net".parse().unwrap();
        let mut seat = Seat::new(name.clone(), name, String::new(), Participation::default());
        let mut seats = Vec::new();
        let mut parts = Vec::new();
        for &batch in batches {
            seat.disk_parts = Seat::disk_parts_for(batch, &seats);
            parts.push(seat.disk_parts.unwrap().get());
            seats.extend(vec![seat.clone(); batch]);
        }
        (parts, seats.iter().map(|it| 1.0 / f64::from(it.disk_parts.unwrap().get())).sum())
    }

    #[test]
    fn a_latecomer_gets_about_as_much_disk_as_the_others() {
        assert_eq!(grown(&[30, 1, 2]).0, [60, 62, 66]);
    }

    #[test]
    fn a_class_is_never_promised_the_whole_disk_however_it_grows() {
        for batches in [&[4, 6, 20][..], &[1, 999], &[1, 2, 4, 8, 16, 32], &[1; 20]] {
            assert!(grown(batches).1 < 1.0, "{batches:?}");
        }
    }
}
