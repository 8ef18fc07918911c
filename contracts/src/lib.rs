//! RAES wire types, typed ids, envelopes and digests.
