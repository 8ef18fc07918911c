//! The programs that a range's network needs.

use crate::subprocess::Program;

pub(crate) const IP: Program = Program::new("ip", "iproute2");
pub(crate) const NFT: Program = Program::new("nft", "nftables");
pub(crate) const DNSMASQ: Program = Program::new("dnsmasq", "dnsmasq-base");
pub(crate) const SH: Program = Program::new("sh", "dash");
pub(crate) const SETSID: Program = Program::new("setsid", "util-linux");
pub(crate) const SETPRIV: Program = Program::new("setpriv", "util-linux");
pub(crate) const UNSHARE: Program = Program::new("unshare", "util-linux");
pub(crate) const SLIRP: Program = Program::new("slirp4netns", "slirp4netns");
/// The library carries this one.
pub(crate) const RESOLVER: Program = Program::new("plumbline-dns", "plumbline");

/// What every range needs. Egress also needs [`SLIRP`].
pub(crate) const ALWAYS_NEEDED: [Program; 7] = [IP, NFT, DNSMASQ, SH, SETSID, SETPRIV, UNSHARE];
