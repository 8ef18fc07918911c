//! What a caller asks with. The types that can be serialized are the bodies of a server's requests.

mod change;
mod files;
mod images;
mod plans;
mod pool;
mod runs;
mod seats;
mod target;

pub use change::{Change, Input, Purpose, ScenarioFile, folder_of};
pub use files::{File, Files};
pub use images::{BuildRequest, ImageRequest};
pub use plans::{AuthorizationRequest, PlanRequest, Plans, SubmitQuery};
pub use pool::{Growth, LeaseCheckpoint, LeaseForks, LeaseRequest, LeaseReset, PoolRequest, Term};
pub use runs::{RunRequest, RunTarget};
pub use seats::LinkRequest;
pub use target::{ForkRequest, Machine, ResetTo, pool_of, require_copy};
