//! Holds the keys of accounts against their secrets, which a blueprint only names.

use plumbline_contracts::{Concern, Secrets, authorized_keys};

use crate::{Blueprint, Fault, FaultKind, Placement};

impl Blueprint {
    /// Anything but a public key in `authorized_keys` would let nobody in, and a private key there would be given away.
    pub fn check_keys(&self, secrets: &Secrets) -> Result<(), Fault> {
        let is_key = |line: &str| {
            line.split_whitespace()
                .any(|word| ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| word.starts_with(kind)))
        };
        for placement in self.instances.values().flat_map(|instance| &instance.node.placements) {
            let Placement::Account(account) = placement else { continue };
            for (id, secret) in account.keys.iter().filter_map(|id| secrets.get_key_value(id)) {
                let mut lines = authorized_keys(secret.expose()).peekable();
                if lines.peek().is_none() || !lines.all(is_key) {
                    return Err(Fault::new(
                        FaultKind::Unavailable,
                        &account.address,
                        "/spec/credential_bindings",
                        format_args!("{id} is not an SSH public key"),
                        format_args!(
                            "give it the line from a `.pub` file, or make `{}` describe-only",
                            Concern::AccountPlacement
                        ),
                    ));
                }
            }
        }
        Ok(())
    }
}
