//! The closed vocabularies of an authority row.

use crate::term::vocabulary;

vocabulary! {
    /// How much a backend may choose.
    Mode {
        /// It adds nothing.
        Closed = "closed",
        /// It keeps the planned value.
        Exact = "exact",
        /// It chooses within bounds.
        Constrained = "constrained",
        /// It chooses freely.
        Open = "open",
    }
}

vocabulary! {
    /// What decided a row's mode.
    #[non_exhaustive]
    Source {
        AuthoredLeaf = "authored-leaf",
        AuthoredScope = "authored-scope",
        ApparatusDefault = "apparatus-default",
        LegacyDefault = "legacy-default",
        ProcessorDerived = "processor-derived",
    }
}

vocabulary! {
    /// Who supplied a value.
    #[derive(Default)]
    #[non_exhaustive]
    Provenance {
        #[default]
        AuthorDeclared = "author-declared",
        ProcessorDerived = "processor-derived",
        BackendRealized = "backend-realized",
        LegacyNodeTypeVm = "legacy-node-type-vm",
    }
}

vocabulary! {
    /// How much of a concern must be observed.
    #[non_exhaustive]
    VerificationScope {
        Presence = "presence",
        Configuration = "configuration",
    }
}
