//! What is put into a node.

use std::collections::BTreeSet;

use plumbline_contracts::{Address, Digest, GuestPath, ResourceType, SecretId, Username};

use super::body::Body;
use super::{BindCopy, Entry};

/// One thing in a node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Placement {
    /// A mounted volume.
    Mount(Mount),
    /// A user.
    Account(Account),
    /// A distribution package.
    Package(Package),
    /// A file or a folder. Missing folders above it are made.
    File(File),
    /// A copy that stands for a bind mount.
    Bind(BindCopy),
    /// An entry of the node's inventory.
    Entry(Entry),
}

impl Placement {
    /// The resource that asks for it.
    pub fn address(&self) -> &Address {
        match self {
            Self::Mount(Mount { volume: address, .. })
            | Self::Account(Account { address, .. })
            | Self::Package(Package { address, .. })
            | Self::Bind(BindCopy { address, .. })
            | Self::Entry(Entry { address, .. })
            | Self::File(File { address, .. }) => address,
        }
    }

    /// The secrets that it needs.
    pub fn secrets(&self) -> Vec<&SecretId> {
        match self {
            Self::Account(account) => account.password.iter().chain(&account.keys).collect(),
            Self::File(file) => file.body.secret().into_iter().collect(),
            Self::Bind(bind) => bind.bodies().filter_map(Body::secret).collect(),
            _ => Vec::new(),
        }
    }
}

/// A file or a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct File {
    /// The resource that asks for it.
    pub address: Address,
    /// The type of that resource.
    pub asked_by: ResourceType,
    /// Where it stands.
    pub path: GuestPath,
    /// What it holds.
    pub body: Body,
    /// Whether not even a digest of what it holds may be shown.
    pub secret: bool,
    /// Its permission bits. A folder that the machine has already may keep its own, and its owner.
    pub mode: u32,
    /// Its owner: the account whose home holds it, and otherwise `root`.
    pub owner: Username,
}

/// A user.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Account {
    /// The resource that asks for it.
    pub address: Address,
    /// Its name.
    pub username: Username,
    /// Exactly its groups, its primary one aside. Missing groups are made.
    pub groups: BTreeSet<Username>,
    /// Its shell; the guest's default, if none.
    pub shell: Option<GuestPath>,
    /// Its home; the guest's default, if none.
    pub home: Option<GuestPath>,
    /// Whether it has expired, so that nothing logs in. Such an account has no password and no keys here.
    pub disabled: bool,
    /// Its password. Without one, the password is locked.
    pub password: Option<SecretId>,
    /// Exactly its authorized keys. Each secret holds one or more lines.
    pub keys: Vec<SecretId>,
}

/// A package from the guest's own distribution.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Package {
    /// The resource that asks for it.
    pub address: Address,
    /// Its name.
    pub name: String,
    /// How its version must start, such as `15`; any, if none.
    pub version: Option<String>,
    /// The package manager that the guest must have, such as `apt`; any, if none.
    pub manager: Option<&'static str>,
}

/// A volume in a node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mount {
    /// The volume.
    pub volume: Address,
    /// Where it is mounted.
    pub path: GuestPath,
    /// Whether it may only be read.
    pub read_only: bool,
}

impl Mount {
    /// The serial number by which the guest knows the volume's disk. It fits virtio's 20 characters.
    pub fn serial(&self) -> String {
        format!("vol-{}", &Digest::of(self.volume.as_str()).hex()[..16])
    }
}

/// A disk that outlives the machines that mount it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Volume {
    /// Its resource.
    pub address: Address,
    /// Whether it also outlives its range.
    pub retain: bool,
}

impl File {
    /// Whether it is a file whose content is a secret.
    pub fn is_secret(&self) -> bool {
        self.body.is_secret(self.secret)
    }
}
