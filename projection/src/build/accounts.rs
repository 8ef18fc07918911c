//! Accounts and their credentials.

use std::collections::{HashMap, HashSet};

use plumbline_contracts::{Address, Concern, GuestPath, Part, SecretId, Username};

use super::Builder;
use crate::spec::{AccountPayload, Binding};
use crate::{Account, Body, NoteKind, Placement};

/// The account's home, or where it is by default.
pub(crate) fn home(account: &Account) -> Option<GuestPath> {
    let usual = || match account.username.as_str() {
        "root" => GuestPath::new("/root").ok(),
        name => GuestPath::new(format!("/home/{name}")).ok(),
    };
    account.home.clone().or_else(usual)
}

impl Builder<'_> {
    /// An account owns its `authorized_keys`, so a generated key that is placed there becomes one of its keys.
    pub(super) fn take_authorized_keys(&mut self, placements: &mut Vec<Placement>) {
        let accounts = placements.iter().enumerate().filter_map(|(i, placement)| match placement {
            Placement::Account(account) => {
                Some((format!("{}/.ssh/authorized_keys", home(account)?), i))
            }
            _ => None,
        });
        let accounts: HashMap<_, _> = accounts.collect();
        let is_keys = |placement: &mut Placement| matches!(placement, Placement::File(file) if accounts.contains_key(file.path.as_str()));
        // Accounts stand before files, so taking a file out moves none of them.
        for taken in placements.extract_if(.., is_keys).collect::<Vec<_>>() {
            let Placement::File(file) = taken else { continue };
            match (file.body, &mut placements[accounts[file.path.as_str()]]) {
                (Body::Secret(key), Placement::Account(account)) if !account.disabled => {
                    account.keys.push(key);
                    let text = "it is placed, and checked, as a key of the account";
                    self.note(NoteKind::Substituted, &file.address, text);
                    // The only substitution noted of an account is that it is locked, which no longer holds.
                    self.blueprint.notes.retain(|note| {
                        note.address != account.address || note.kind != NoteKind::Substituted
                    });
                }
                _ => {
                    let hint = "give the account a credential with `auth_method: key`";
                    let message = format_args!("{} belongs to an account", file.path);
                    self.refuse::<()>(&file.address, "/spec", message, hint);
                }
            }
        }
    }

    pub(super) fn account(
        &mut self,
        address: &Address,
        payload: &AccountPayload,
    ) -> Option<(Address, Placement)> {
        let spec = &payload.spec;
        // Checked even when the account is only described, or a secret in an odd place would be stored.
        self.check_bindings(address, &spec.credential_bindings)?;
        let target = &payload.target_address;
        let node = self.target(address, target, Concern::AccountPlacement, "the account")?;
        let in_a_domain = payload.domain_topology.is_some() || spec.username.contains('@');
        let mut names = spec.groups.iter().chain([&spec.username]);
        if in_a_domain && names.any(|name| Username::new(name).is_err()) {
            let what = "the account, whose name or groups a local user cannot have";
            self.describe(address, "/spec", what, Part::IdentityDomain);
            return None;
        }
        if !spec.mail.is_empty() || !spec.spn.is_empty() || payload.domain_topology.is_some() {
            self.note(NoteKind::OnlyDescribed, address, "its `mail`, `spn` or identity domain");
        }
        let username = self.name(address, "/spec/username", &spec.username);
        let mut groups = Vec::new();
        for (i, group) in spec.groups.iter().enumerate() {
            groups.push(self.name(address, &format!("/spec/groups/{i}"), group));
        }
        let mut path = |pointer: &str, text: &str| match text {
            "" => Some(None),
            // A colon would end the field in /etc/passwd.
            _ if text.contains(':') => {
                let message = format_args!("`{text}` holds a colon");
                self.refuse(address, pointer, message, "use a path with no colon")
            }
            _ => self.path(address, pointer, text).map(Some),
        };
        let shell = path("/spec/shell", &spec.shell);
        let home = path("/spec/home", &spec.home);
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
            let is_known = |key: &String| FIELDS.contains(&key.as_str());
            let known = binding.material.as_object().is_some_and(|it| it.keys().all(is_known));
            if !known || !ids.insert(&binding.credential_id) {
                let hint = "give each an id of its own, and a `material` with a `value` or a `reference_id`";
                let pointer = format!("/spec/credential_bindings/{i}");
                return self.refuse(address, &pointer, "a credential is malformed", hint);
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
            let secret = SecretId::of(address, &binding.credential_id);
            let pointer = format!("/spec/credential_bindings/{i}");
            match binding.auth_method.as_str() {
                "password" if account.password.is_none() => account.password = Some(secret),
                "password" => {
                    let message = "a Linux account has one password";
                    return self.lack(address, &pointer, message, "keep one");
                }
                "key" => account.keys.push(secret),
                other => {
                    let message = format_args!("logging in by `{other}` is not supported");
                    let hint = "use `password` or `key`";
                    let concern = Concern::AccountPlacement;
                    return self.unsupported(address, &pointer, message, hint, concern);
                }
            }
        }
        Some(())
    }
}
