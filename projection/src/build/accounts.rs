//! Accounts and their credentials.

use std::collections::HashSet;

use plumbline_contracts::{Address, Concern, SecretId, Username};

use super::Builder;
use crate::spec::{AccountPayload, Binding};
use crate::{Account, NoteKind, Placement};

impl Builder<'_> {
    pub(super) fn account(
        &mut self,
        address: &Address,
        payload: &AccountPayload,
    ) -> Option<(Address, Placement)> {
        let spec = &payload.spec;
        // Checked even when the account is only described, or a secret in an odd place would be stored.
        self.check_bindings(address, &spec.credential_bindings)?;
        let node = self.target(
            address,
            &payload.target_address,
            Concern::AccountPlacement,
            "the account",
        )?;
        if !spec.mail.is_empty() || !spec.spn.is_empty() || payload.domain_topology.is_some() {
            self.note(NoteKind::OnlyDescribed, address, "its `mail`, `spn` or identity domain");
        }
        let username = self.name(address, "/spec/username", &spec.username);
        let groups: Vec<_> = spec
            .groups
            .iter()
            .enumerate()
            .map(|(i, g)| self.name(address, &format!("/spec/groups/{i}"), g))
            .collect();
        let mut path = |pointer: &str, text: &str| match text {
            "" => Some(None),
            // A colon would end the field in /etc/passwd.
            _ if text.contains(':') => self.refuse(
                address,
                pointer,
                format_args!("`{text}` holds a colon"),
                "use a path without",
            ),
            _ => self.path(address, pointer, text).map(Some),
        };
        let (shell, home) = (path("/spec/shell", &spec.shell), path("/spec/home", &spec.home));
        let mut account = Account {
            address: address.clone(),
            username: username?,
            groups: groups.into_iter().collect::<Option<_>>()?,
            shell: shell?,
            home: home?,
            disabled: spec.disabled,
            password: None,
            keys: Vec::new(),
        };
        if !spec.disabled {
            self.credentials(&mut account, &spec.credential_bindings)?;
        }
        Some((node, Placement::Account(account)))
    }

    fn name(&mut self, address: &Address, pointer: &str, text: &str) -> Option<Username> {
        Username::new(text)
            .map_or_else(|error| self.refuse(address, pointer, error, "rename it"), Some)
    }

    fn check_bindings(&mut self, address: &Address, bindings: &[Binding]) -> Option<()> {
        const FIELDS: [&str; 5] =
            ["classification", "value", "value_present", "reference_id", "reference_present"];
        let mut ids = HashSet::new();
        for (i, binding) in bindings.iter().enumerate() {
            let known = binding
                .material
                .as_object()
                .is_some_and(|fields| fields.keys().all(|key| FIELDS.contains(&key.as_str())));
            if !known || !ids.insert(&binding.credential_id) {
                let hint = "give each an id of its own, and a `material` with a `value` or a `reference_id`";
                return self.refuse(
                    address,
                    &format!("/spec/credential_bindings/{i}"),
                    "a credential is malformed",
                    hint,
                );
            }
        }
        Some(())
    }

    fn credentials(&mut self, account: &mut Account, bindings: &[Binding]) -> Option<()> {
        let address = &account.address;
        if bindings.is_empty() {
            self.note(NoteKind::Substituted, address, "no credential, so the account is locked");
        }
        for (i, binding) in bindings.iter().enumerate() {
            let (secret, pointer) = (
                SecretId::of(address, &binding.credential_id),
                format!("/spec/credential_bindings/{i}"),
            );
            match binding.auth_method.as_str() {
                "password" if account.password.is_none() => account.password = Some(secret),
                "password" => {
                    return self.lack(
                        address,
                        &pointer,
                        "a Linux account has one password",
                        "keep one",
                    );
                }
                "key" => account.keys.push(secret),
                other => {
                    let hint =
                        "use `password` or `key`, or pass `--describe-only account-placement`";
                    return self.lack(
                        address,
                        &pointer,
                        format_args!("nothing here logs in by `{other}`"),
                        hint,
                    );
                }
            }
        }
        Some(())
    }
}
