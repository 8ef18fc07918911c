//! The range's one nftables ruleset.
//!
//! Every packet from a guest is judged once, as it leaves a bridge for another
//! guest or the namespace for the outside. A gateway hangs on its bridge by a
//! veth pair, so routed packets leave by a bridge port just as switched ones do.
//!
//! Only the `bridge` family sees ports, and only `inet` tracks connections. So
//! the `bridge` table writes the two ports into the packet's mark ([`mark`]),
//! and the `inet` table judges by that mark and never by an address,
//! but for what the range's own [`routers`] pass on.

mod decode;
mod frame;
mod listing;
mod lists;
mod mark;
mod names;
mod routers;
mod script;
mod transit;

use plumbline_projection::Blueprint;

pub(crate) use decode::Decoder;
pub(crate) use listing::{Listing, Outline};
pub(crate) use script::{HOST_SET, TABLE};

use crate::error::{Context, Result};
use crate::programs::NFT;
use crate::subprocess::{new_network, on_own_thread};
use crate::wiring::Wiring;
use script::Table;

/// The whole ruleset. It names links that need not exist yet.
pub(crate) fn render(blueprint: &Blueprint, wiring: &Wiring) -> String {
    let mut bridge = Table::default();
    let mut inet = Table::default();
    names::domain_sets(&mut inet, wiring);
    let mut guarded = lists::render(&mut inet, blueprint, wiring);
    guarded.extend(routers::render(&mut inet, blueprint, wiring));
    frame::ports(&mut bridge, wiring, &guarded);
    frame::forwarding(&mut inet, wiring, routers::has_any(blueprint));
    transit::render(&mut inet, blueprint, wiring);
    frame::gateways(&mut inet, wiring);
    names::views(&mut inet, wiring);
    if let Some(uplink) = &wiring.uplink {
        frame::way_out(&mut inet, blueprint, uplink);
    }
    format!("flush ruleset\n{}{}", bridge.script("bridge"), inet.script("inet"))
}

/// Runs `script` in the calling thread's namespace, as one transaction.
pub(crate) fn load(script: &str) -> Result<()> {
    NFT.run("load the rules", &["--file", "-"], script).map(drop)
}

/// The outline that `script` has in a namespace of its own, which ends with the call.
pub(crate) fn rehearse(script: &str) -> Result<Outline> {
    on_own_thread(|| {
        new_network().doing("make a network namespace")?;
        load(script)?;
        Ok(Listing::read()?.outline())
    })
}
