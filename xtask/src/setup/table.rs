//! The one list of what the project needs of a machine.

use Need::{Bench, Build, Checks, Containers, Dist, Flake, Fleet, Guests, Images, Proof, Python};
use Probe::{Command, Package, Path, Program, Setting};
use Source::{Apt, Conda, Crate, Module, Rustup};

/// The work that needs a prerequisite.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Need {
    /// Compiling the workspace.
    Build,
    /// Running real guests.
    Guests,
    /// Formatting, linting and running tests.
    Checks,
    /// Evaluating the flake.
    Flake,
    /// The interop lane and the benchmark.
    Python,
    /// Building and booting a Debian image.
    Images,
    /// Running real containers.
    Containers,
    /// Opening pages and captures with other programs.
    Proof,
    /// Running a fleet.
    Fleet,
    /// Building the Debian package.
    Dist,
    /// What the benchmark compares with.
    Bench,
}

impl Need {
    pub(crate) const ALL: &[Need] =
        &[Build, Guests, Checks, Flake, Python, Images, Containers, Proof, Fleet, Dist, Bench];
}

/// How to tell that a prerequisite is there.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Probe {
    /// A program on the search path.
    Program(&'static str),
    /// A file or folder that exists.
    Path(&'static str),
    /// A command that succeeds.
    Command(&'static [&'static str]),
    /// The Debian package is installed. Under Nix, the flake vouches for it.
    Package,
    /// The file that this variable names; without the variable, the Debian package.
    Setting(&'static str),
    /// The file that `PLUMBLINE_KERNEL` names; without the variable, an unpacked kernel.
    Kernel,
}

impl Probe {
    /// The variable that may name the file.
    pub(crate) fn setting(self) -> Option<&'static str> {
        match self {
            Setting(variable) => Some(variable),
            Probe::Kernel => Some("PLUMBLINE_KERNEL"),
            Program(_) | Path(_) | Command(_) | Package => None,
        }
    }
}

/// Where a missing prerequisite comes from on Debian and Ubuntu.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    /// A distribution package.
    Apt(&'static str),
    /// The distribution's kernel for virtual machines, unpacked and never installed.
    Kernel,
    /// A module of the host's kernel, loaded until the next boot.
    Module(&'static str),
    /// A component of the Rust toolchain.
    Rustup(&'static str),
    /// A crate that neither distribution packages, and its version.
    Crate(&'static str, &'static str),
    /// A package of conda-forge that neither distribution has, and the one static program that is taken from it.
    Conda(&'static str, &'static str),
}

/// One thing that the project needs of a machine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prerequisite {
    pub(crate) need: Need,
    pub(crate) purpose: &'static str,
    pub(crate) probe: Probe,
    pub(crate) source: Source,
    /// The attribute of nixpkgs that provides it.
    pub(crate) nixpkgs: &'static str,
}

const fn row(
    need: Need,
    purpose: &'static str,
    probe: Probe,
    source: Source,
    nixpkgs: &'static str,
) -> Prerequisite {
    Prerequisite { need, purpose, probe, source, nixpkgs }
}

#[rustfmt::skip]
pub(crate) const PREREQUISITES: &[Prerequisite] = &[
    row(Build,  "finds libvirt",                    Program("pkg-config"),                           Apt("pkg-config"),                 "pkg-config"),
    row(Build,  "libvirt's client library",         Command(&["pkg-config", "--exists", "libvirt"]), Apt("libvirt-dev"),                "libvirt"),
    row(Build,  "links the agent statically",       Package,                                         Apt("libc6-dev"),                  "glibc.static"),
    row(Guests, "the embedded libvirt daemon",      Program("libvirtd"),                             Apt("libvirt-daemon"),             "libvirt"),
    row(Guests, "libvirt's driver for QEMU",        Package,                                         Apt("libvirt-daemon-driver-qemu"), "libvirt"),
    row(Guests, "keeps guests' console logs",       Program("virtlogd"),                             Apt("libvirt-daemon-log"),         "libvirt"),
    row(Guests, "runs guests",                      Program("qemu-system-x86_64"),                   Apt("qemu-system-x86"),            "qemu_kvm"),
    row(Guests, "makes guests' disks",              Program("qemu-img"),                             Apt("qemu-utils"),                 "qemu_kvm"),
    row(Guests, "formats guests' disks",            Program("mke2fs"),                               Apt("e2fsprogs"),                  "e2fsprogs"),
    row(Guests, "makes a range's links",            Program("ip"),                                   Apt("iproute2"),                   "iproute2"),
    row(Guests, "loads a range's rules",            Program("nft"),                                  Apt("nftables"),                   "nftables"),
    row(Guests, "names the protocols in rules",     Path("/etc/protocols"),                          Apt("netbase"),                    "iana-etc"),
    row(Guests, "serves a range's DHCP and DNS",    Program("dnsmasq"),                              Apt("dnsmasq-base"),               "dnsmasq"),
    row(Guests, "gives a range its way out",        Program("slirp4netns"),                          Apt("slirp4netns"),                "slirp4netns"),
    row(Guests, "makes and enters namespaces",      Program("unshare"),                              Apt("util-linux"),                 "util-linux"),
    row(Guests, "loads the bridge filter module",   Program("modprobe"),                             Apt("kmod"),                       "kmod"),
    row(Guests, "applies rules inside a switch",    Path("/proc/sys/net/bridge"),                    Module("br_netfilter"),            "kmod"),
    row(Guests, "the appliance's shell and tools",  Setting("PLUMBLINE_BUSYBOX"),                    Apt("busybox-static"),             "pkgsStatic.busybox"),
    row(Guests, "the appliance's kernel",           Probe::Kernel,                                   Source::Kernel,                    "linux"),
    row(Checks, "checks formatting",                Command(&["cargo", "fmt", "--version"]),         Rustup("rustfmt"),                 "rustfmt"),
    row(Checks, "lints",                            Command(&["cargo", "clippy", "--version"]),      Rustup("clippy"),                  "clippy"),
    row(Checks, "runs the tests",                   Command(&["cargo", "nextest", "--version"]),     Crate("cargo-nextest", "0.9.143"), "cargo-nextest"),
    row(Flake,  "evaluates the flake",              Program("nix"),                                  Apt("nix-bin"),                    "nix"),
    row(Python, "runs RAES, ruff and mypy",         Command(&["python3", "-c", "import ensurepip"]), Apt("python3-venv"),               "python3"),
    row(Images, "builds the Debian test image",     Program("mmdebstrap"),                           Apt("mmdebstrap"),                 "mmdebstrap"),
    row(Images, "checks that image's packages",     Package,                                         Apt("debian-archive-keyring"),     "debian-archive-keyring"),
    row(Images, "boots UEFI images",                Package,                                         Apt("ovmf"),                       "qemu_kvm"),
    row(Containers, "runs containers",                  Program("podman"),                               Apt("podman"),                     "podman"),
    row(Containers, "podman's runtime",                 Program("runc"),                                 Apt("runc"),                       "runc"),
    row(Proof,  "opens the pages",                  Program("chromium"),                             Apt("chromium"),                   "chromium"),
    row(Proof,  "reads captures",                   Program("tcpdump"),                              Apt("tcpdump"),                    "tcpdump"),
    row(Fleet,  "holds a fleet's state",            Package,                                         Apt("postgresql"),                 "postgresql"),
    row(Fleet,  "carries a fleet's work",           Program("temporal"),                             Conda("temporalio-cli", "temporal"), "temporal-cli"),
    row(Dist,   "finds the binary's libraries",     Program("dpkg-shlibdeps"),                       Apt("dpkg-dev"),                   "dpkg"),
    row(Bench,  "restores guests by hand",          Program("virsh"),                                Apt("libvirt-clients"),            "libvirt"),
    row(Bench,  "bare podman's networks",           Package,                                         Apt("netavark"),                   "podman"),
    row(Bench,  "bare podman's firewall",           Program("iptables"),                             Apt("iptables"),                   "iptables"),
];

/// What the flake takes from nixpkgs besides: the toolchain, and the parts that it is put together with.
pub(crate) const NIX_ONLY: &[&str] = &[
    "cargo",
    "glibc",
    "linux.modules",
    "makeWrapper",
    "mkShell",
    "rustPlatform.buildRustPackage",
    "rustc",
    "symlinkJoin",
];
