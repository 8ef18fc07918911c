//! A class's seats as their teacher sees them, and a range as its participant does.

use std::collections::BTreeSet;

use jiff::Timestamp;
use plumbline_contracts::{InstanceName, RangeName};
use plumbline_exercise::Briefing;
use plumbline_runtime::Seat;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RangeView, Standing};

/// A seat, and how its range stands.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SeatView {
    /// The seat.
    pub seat: Seat,
    /// Its range, unless that has yet to be built or was destroyed.
    pub range: Option<RangeView>,
}

/// A seat's new token. It cannot be had again.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SeatLink {
    /// The token's text.
    pub token: String,
}

/// All that a participant is told of their range.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ParticipantView {
    /// The range.
    pub range: RangeName,
    /// Who they are.
    pub name: String,
    /// Whether they can work in it now.
    pub state: Availability,
    /// Their machines.
    pub instances: BTreeSet<InstanceName>,
    /// Who they are there, if not each machine's usual user.
    pub user: Option<String>,
    /// Whether they may reset the range.
    pub may_reset: bool,
    /// From when their token is refused.
    #[schemars(with = "Option<String>")]
    pub expires_at: Option<Timestamp>,
    /// Their briefing. It is empty if they have none.
    pub briefing: Vec<Section>,
}

/// How a range stands, without any verdict: that could give away what an exercise has done to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Availability {
    /// It was started.
    Running,
    /// An operation runs.
    Busy,
    /// It was stopped.
    Stopped,
    /// It does not exist, or its host is away.
    Unavailable,
}

/// One part of a briefing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Section {
    /// Such as `Mission`.
    pub heading: String,
    /// The scenario's text, as it is.
    pub items: Vec<String>,
}

impl From<Standing> for Availability {
    fn from(standing: Standing) -> Self {
        match standing {
            Standing::Busy => Self::Busy,
            Standing::Stopped => Self::Stopped,
            Standing::Unreachable => Self::Unavailable,
            _ => Self::Running,
        }
    }
}

impl Section {
    pub(crate) fn all_of(briefing: &Briefing) -> Vec<Self> {
        let sections = briefing.sections().into_iter();
        sections.map(|(heading, items)| Self { heading: heading.to_owned(), items }).collect()
    }
}
