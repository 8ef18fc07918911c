//! The agent inside each node, its protocol and its host-side client.
