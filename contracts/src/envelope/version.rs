//! The version and the id of the envelope contract.

use crate::term::vocabulary;

vocabulary! {
    /// The version of this contract.
    #[derive(Default)]
    EnvelopeVersion {
        #[default]
        V1 = "realization-envelope/v1",
    }
}

vocabulary! {
    /// The id of this contract.
    #[derive(Default)]
    EnvelopeContract {
        #[default]
        V1 = "realization-envelope-v1",
    }
}
