//! What a call answers with, whether it ran in this process or on a server.
//!
//! A view is plain data for showing. Admitted plans and snapshots cannot be decoded, and nothing
//! here can become one.

mod evidence;
mod failure;
mod forks;
mod images;
mod outcome;
mod plan;
mod pool;
mod progress;
mod range;
mod remote;
mod runs;
mod seats;
mod summary;

pub use evidence::{Evidence, ImageEvidence};
pub use failure::{Failure, FaultView};
pub use forks::{FailedFork, Forked};
pub use images::{FoundImages, ImageState};
pub use outcome::{CheckView, Outcome};
pub use plan::{ChangedInput, NoteView, PlanView, Step};
pub use pool::{CopyState, CopyView, PoolView};
pub use progress::ProgressView;
pub use range::{InstanceView, NicView, OperationView, RangeView, Standing, StatusView};
pub use remote::{Authorized, PlanAnswer};
pub use runs::{How, RunStart, RunView};
pub use seats::{Availability, ParticipantView, SeatLink, SeatView, Section};
pub use summary::Summary;
