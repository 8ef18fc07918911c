//! The one list of what the project needs of a machine.

use Need::{
    Bench, Build, Checks, Compose, Containers, Dist, Flake, Fleet, Guests, History, Images, Proof,
    Python,
};
use Nix::{Absent, Base, Full, Host, Unusable};
use Probe::{Busybox, Command, Package, Path, Program};
use Source::{Apt, Conda, CondaFolder, Crate, Module, Rustup, Unpacked};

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
    /// Comparing with Docker Compose.
    Compose,
    /// Opening pages and captures with other programs.
    Proof,
    /// Running a fleet.
    Fleet,
    /// Reading the last release from the repository.
    History,
    /// Building the Debian package.
    Dist,
    /// What the benchmark compares with.
    Bench,
}

/// How to tell that a prerequisite is there.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Probe {
    /// A program on the search path, or in the folders of [`DEFAULT_PATH`].
    Program(&'static str),
    /// A file or folder that exists.
    Path(&'static str),
    /// A command that succeeds.
    Command(&'static [&'static str]),
    /// The Debian package is installed, or this is a Nix shell that holds the prerequisite.
    Package,
    /// The file that one of its [variables](Probe::variables) names, or else the Debian package.
    Busybox,
    /// The file that one of its [variables](Probe::variables) names, or else an unpacked kernel.
    Kernel,
}

/// Read when the product is compiled: the folders that it searches after `PATH`.
pub(crate) const DEFAULT_PATH: &str = "PLUMBLINE_DEFAULT_PATH";

/// The variables that may name a file.
#[derive(Clone, Copy)]
pub(crate) struct Variables {
    /// Read when the product runs.
    pub(crate) setting: &'static str,
    /// Read when the product is compiled, and used if there is no setting.
    pub(crate) default: &'static str,
}

impl Probe {
    pub(crate) fn variables(self) -> Option<Variables> {
        let (setting, default) = match self {
            Busybox => ("PLUMBLINE_BUSYBOX", "PLUMBLINE_DEFAULT_BUSYBOX"),
            Probe::Kernel => ("PLUMBLINE_KERNEL", "PLUMBLINE_DEFAULT_KERNEL"),
            Program(_) | Path(_) | Command(_) | Package => return None,
        };
        Some(Variables { setting, default })
    }
}

/// Where a missing prerequisite comes from on Debian and Ubuntu.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Source {
    /// A distribution package.
    Apt(&'static str),
    /// The distribution's kernel for virtual machines, unpacked and never installed.
    Kernel,
    /// xterm.js, from npm's registry.
    Xterm,
    /// A module of the host's kernel, loaded until the next boot.
    Module(&'static str),
    /// A component of the Rust toolchain.
    Rustup(&'static str),
    /// A crate that neither distribution packages, and its version.
    Crate(&'static str, &'static str),
    /// A package of conda-forge that neither distribution has, and the one static program that is taken from it.
    Conda(&'static str, &'static str),
    /// A package of conda-forge, and the folder that it is installed in, which is not on the search path.
    CondaFolder(&'static str, &'static str),
    /// A distribution package that would start a service. Only its program of the same name is taken.
    Unpacked(&'static str),
}

/// Where a prerequisite comes from under Nix. An attribute must be in `nix/attributes.json`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Nix {
    /// An attribute of nixpkgs, in both shells.
    Base(&'static str),
    /// An attribute of nixpkgs, in the full shell alone.
    Full(&'static str),
    /// A part of the host, which no shell can bring.
    Host,
    /// It is not in nixpkgs. The host may have it.
    Absent,
    /// It cannot do its work under Nix, for this reason.
    Unusable(&'static str),
}

impl Nix {
    pub(crate) fn attribute(self) -> Option<&'static str> {
        match self {
            Base(attribute) | Full(attribute) => Some(attribute),
            Host | Absent | Unusable(_) => None,
        }
    }
}

/// One thing that the project needs of a machine.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prerequisite {
    pub(crate) need: Need,
    pub(crate) purpose: &'static str,
    pub(crate) probe: Probe,
    pub(crate) source: Source,
    pub(crate) nix: Nix,
}

const fn row(
    need: Need,
    purpose: &'static str,
    probe: Probe,
    source: Source,
    nix: Nix,
) -> Prerequisite {
    Prerequisite { need, purpose, probe, source, nix }
}

const NEWER_BUILDAH: &str = "/opt/plumbline-tests/buildah";

#[rustfmt::skip]
pub(crate) const PREREQUISITES: &[Prerequisite] = &[
    row(Build,  "finds libvirt",                    Program("pkg-config"),                           Apt("pkg-config"),                 Base("pkg-config")),
    row(Build,  "libvirt's client library",         Command(&["pkg-config", "--exists", "libvirt"]), Apt("libvirt-dev"),                Base("libvirt")),
    row(Build,  "links the agent statically",       Package,                                         Apt("libc6-dev"),                  Base("glibc.static")),
    row(Guests, "the embedded libvirt daemon",      Program("libvirtd"),                             Apt("libvirt-daemon"),             Base("libvirt")),
    row(Guests, "libvirt's driver for QEMU",        Package,                                         Apt("libvirt-daemon-driver-qemu"), Base("libvirt")),
    row(Guests, "keeps guests' console logs",       Program("virtlogd"),                             Apt("libvirt-daemon-log"),         Base("libvirt")),
    row(Guests, "runs guests",                      Program("qemu-system-x86_64"),                   Apt("qemu-system-x86"),            Base("qemu_kvm")),
    row(Guests, "makes guests' disks",              Program("qemu-img"),                             Apt("qemu-utils"),                 Base("qemu_kvm")),
    row(Guests, "formats guests' disks",            Program("mke2fs"),                               Apt("e2fsprogs"),                  Base("e2fsprogs")),
    row(Guests, "makes a range's links",            Program("ip"),                                   Apt("iproute2"),                   Base("iproute2")),
    row(Guests, "loads a range's rules",            Program("nft"),                                  Apt("nftables"),                   Base("nftables")),
    row(Guests, "names the protocols in rules",     Path("/etc/protocols"),                          Apt("netbase"),                    Host),
    row(Guests, "serves a range's DHCP and DNS",    Program("dnsmasq"),                              Apt("dnsmasq-base"),               Base("dnsmasq")),
    row(Guests, "gives a range its way out",        Program("slirp4netns"),                          Apt("slirp4netns"),                Base("slirp4netns")),
    row(Guests, "makes and enters namespaces",      Program("unshare"),                              Apt("util-linux"),                 Base("util-linux")),
    row(Guests, "loads the bridge filter module",   Program("modprobe"),                             Apt("kmod"),                       Base("kmod")),
    row(Guests, "applies rules inside a switch",    Path("/proc/sys/net/bridge"),                    Module("br_netfilter"),            Host),
    row(Guests, "the appliance's shell and tools",  Busybox,                                         Apt("busybox-static"),             Base("pkgsStatic.busybox")),
    row(Guests, "the appliance's kernel",           Probe::Kernel,                                   Source::Kernel,                    Base("linux")),
    row(Checks, "checks formatting",                Command(&["cargo", "fmt", "--version"]),         Rustup("rustfmt"),                 Base("rustfmt")),
    row(Checks, "lints",                            Command(&["cargo", "clippy", "--version"]),      Rustup("clippy"),                  Base("clippy")),
    row(Checks, "runs the tests",                   Command(&["cargo", "nextest", "--version"]),     Crate("cargo-nextest", "0.9.143"), Base("cargo-nextest")),
    row(Checks, "partitions test disks",            Program("sfdisk"),                               Apt("fdisk"),                      Base("util-linux")),
    row(Flake,  "evaluates the flake",              Program("nix"),                                  Apt("nix-bin"),                    Host),
    row(Python, "runs RAES, ruff and mypy",         Command(&["python3", "-c", "import ensurepip"]), Apt("python3-venv"),               Full("python3")),
    row(Images, "builds the Debian test image",     Program("mmdebstrap"),                           Apt("mmdebstrap"),                 Absent),
    row(Images, "checks that image's packages",     Package,                                         Apt("debian-archive-keyring"),     Absent),
    row(Images, "boots UEFI images",                Package,                                         Apt("ovmf"),                       Base("qemu_kvm")),
    row(Containers, "runs containers",                  Program("podman"),                               Apt("podman"),                     Full("podman")),
    row(Containers, "podman's runtime",                 Program("runc"),                                 Apt("runc"),                       Full("runc")),
    row(Containers, "podman's other runtime",           Program("crun"),                                 Apt("crun"),                       Full("crun")),
    row(Containers, "builds test images",               Program("buildah"),                              Apt("buildah"),                    Absent),
    row(Containers, "converts test images",             Program("skopeo"),                               Apt("skopeo"),                     Absent),
    row(Containers, "builds heredocs",                  Path(NEWER_BUILDAH),                             CondaFolder("buildah", NEWER_BUILDAH), Absent),
    row(Containers, "serves test images",               Program("docker-registry"),                      Unpacked("docker-registry"),       Absent),
    row(Compose, "says what a Compose file means",  Program("docker-compose"),                       Conda("docker-compose", "docker-compose"), Absent),
    row(Proof,  "opens the pages",                  Program("chromium"),                             Apt("chromium"),                   Full("chromium")),
    row(Proof,  "reads captures",                   Program("tcpdump"),                              Apt("tcpdump"),                    Full("tcpdump")),
    row(History, "reads the release's sources",     Program("git"),                                  Apt("git"),                        Host),
    row(Fleet,  "holds a fleet's state",            Package,                                         Apt("postgresql"),                 Full("postgresql")),
    row(Fleet,  "pools connections to PostgreSQL",  Program("pgbouncer"),                            Apt("pgbouncer"),                  Full("pgbouncer")),
    row(Fleet,  "carries a fleet's work",           Program("temporal"),                             Conda("temporalio-cli", "temporal"), Full("temporal-cli")),
    row(Dist,   "finds the binary's libraries",     Program("dpkg-shlibdeps"),                       Apt("dpkg-dev"),                   Unusable("a Debian package cannot depend on Nix's libraries")),
    row(Dist,   "fetches xterm.js and ESLint",      Program("npm"),                                  Apt("npm"),                        Absent),
    row(Dist,   "draws the pages' terminals",       Path(super::xterm::LAST),                        Source::Xterm,                     Absent),
    row(Bench,  "restores guests by hand",          Program("virsh"),                                Apt("libvirt-clients"),            Base("libvirt")),
    row(Bench,  "bare podman's networks",           Package,                                         Apt("netavark"),                   Full("podman")),
    row(Bench,  "bare podman's names",              Package,                                         Apt("aardvark-dns"),               Full("podman")),
    row(Bench,  "bare podman's firewall",           Program("iptables"),                             Apt("iptables"),                   Full("iptables")),
];
