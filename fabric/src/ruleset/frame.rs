//! The fixed part of the ruleset: what every range has, whatever its rules are.

use std::collections::BTreeSet;

use plumbline_projection::Blueprint;

use super::mark::{
    GATEWAY, OUTSIDE, RECEIVER, ROUTED, SENDER, TO_BE_ROUTED, receiver, sender, set_receiver,
};
use super::script::{HOST_SET, Table, quoted};
use crate::dns::FORWARDER_PORT;
use crate::egress::{self, Uplink};
use crate::wiring::{UPLINK, Wiring};

/// The map by which a packet on a switch with routers gets here.
pub(super) const NEAR_ROUTERS: &str = "near_routers";

const NEIGHBOUR_DISCOVERY: &str =
    "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } ip6 hoplimit 255";

/// A source address that does not belong on the link that it came in by.
const FORGED: &str = "fib saddr . iif oif missing";

/// The end of the way for a packet that every list has let through.
pub(super) const NOTE_AND_ACCEPT: &str =
    "ct state new,established ct direction original ct mark set meta mark\naccept";

/// The `bridge` table: marks each frame with its ports. `guarded` are the ports that a rule closes.
pub(super) fn ports(table: &mut Table, wiring: &Wiring, guarded: &BTreeSet<&str>) {
    let switches = || wiring.routed().map(|(switch, _)| switch);
    let ports = || wiring.ports.iter();
    table.set("gateway_ports", "type ifname", switches().map(|it| quoted(it.gateway_port())));
    table.set("gateway_macs", "type ether_addr", switches().map(|it| it.gateway_mac()));
    let gateway_ports = switches().map(|it| quoted(it.gateway_port()));
    table.set("guarded", "type ifname", guarded.iter().map(quoted).chain(gateway_ports));

    let gateway = sender(GATEWAY);
    let outside = receiver(OUTSIDE);
    for port in ports() {
        let own_answer = u32::from(OUTSIDE) << 16 | u32::from(port.number);
        let rules = format!(
            "# An answer from outside goes to the port that asked, and to no other.
            meta mark {own_answer:#x} meta mark set {gateway}
            {RECEIVER} != {outside} {} accept
            drop",
            set_receiver(port.number)
        );
        table.chain(&format!("to_{}", port.link), &rules);
    }
    let senders = ports().map(|port| format!("{} : {}", quoted(&port.link), sender(port.number)));
    table.map("senders", "type ifname : mark", senders);
    let receivers = ports().map(|port| format!("{} : goto to_{}", quoted(&port.link), port.link));
    table.map("receivers", "type ifname : verdict", receivers);

    let routed = set_receiver(ROUTED);
    let to_be_routed = set_receiver(TO_BE_ROUTED);
    let prerouting = format!(
        "type filter hook prerouting priority -300; policy drop;
        iifname @gateway_ports {RECEIVER} == {outside} accept
        iifname @gateway_ports {routed} accept
        ether daddr @gateway_macs meta mark set iifname map @senders {to_be_routed} accept
        meta mark set iifname map @senders accept"
    );
    table.chain("prerouting", &prerouting);
    let forward = format!(
        "type filter hook forward priority -200; policy drop;
        # Rules cannot see into other frames, and a guest would accept IP inside a VLAN tag.
        ether type != {{ ip, ip6, arp }} iifname @guarded drop
        ether type != {{ ip, ip6, arp }} oifname @guarded drop
        oifname @gateway_ports {} accept
        oifname vmap @receivers",
        set_receiver(GATEWAY)
    );
    table.chain("forward", &forward);
    table.chain("input", "type filter hook input priority -200; policy drop;");
    table.chain("output", "type filter hook output priority -200; policy drop;");
}

/// Tracks connections, and brings each packet between guests before the lists.
pub(super) fn forwarding(table: &mut Table, wiring: &Wiring, has_routers: bool) {
    let switches = || wiring.switches.iter();
    table.set("bridges", "type ifname", switches().map(|switch| quoted(switch.bridge())));
    let gateways = wiring.routed().map(|(switch, _)| quoted(switch.gateway_link()));
    table.set("gateways", "type ifname", gateways);
    let zones = switches().map(|switch| format!("{} : {}", quoted(switch.bridge()), switch.number));
    table.map("zones", "typeof iifname : ct zone", zones);
    // nft cannot compare two values, but it can look a pair up.
    let numbers = wiring.ports.iter().map(|port| port.number);
    let mirror = numbers.map(|number| format!("{} . {}", sender(number), receiver(number)));
    table.set("mirror", "type mark . mark", mirror);
    table.counter("forged");

    let gateway = sender(GATEWAY);
    let outside = receiver(OUTSIDE);
    let to_gateway = receiver(GATEWAY);
    let routed = receiver(ROUTED);
    let to_be_routed = receiver(TO_BE_ROUTED);
    let track = format!(
        "type filter hook prerouting priority -300;
        # A routed connection is noted where it is judged, so that a denied one leaves no trace.
        {RECEIVER} == {to_be_routed} notrack accept
        {RECEIVER} == {outside} notrack accept
        {RECEIVER} == {routed} ct zone set {ROUTED} accept
        # Switches may share addresses, and a guest may pass one packet from switch to switch.
        ct zone set iifname map @zones"
    );
    table.chain("track", &track);
    let routers = if has_routers { &format!("\n{RECEIVER} vmap @{NEAR_ROUTERS}") } else { "" };
    let judge = format!(
        "# A reply passes only between the two ports whose connection was allowed.
        ct direction reply {SENDER} . ct mark & 0xffff0000 @mirror \
            ct mark & 0xffff . {RECEIVER} @mirror accept
        # Everything else is judged by its own headers, so a new rule binds old connections too.
        {SENDER} == 0 drop{routers}
        {SENDER} vmap @leaving_node
        {SENDER} vmap @leaving_switch
        {RECEIVER} vmap @entering_node
        {NOTE_AND_ACCEPT}"
    );
    table.chain("judge", &judge);
    let switched = format!(
        "{RECEIVER} == {to_gateway} accept
        {SENDER} == {gateway} accept
        {NEIGHBOUR_DISCOVERY} accept
        goto judge"
    );
    table.chain("switched", &switched);
    let forward = format!(
        "type filter hook forward priority 0; policy drop;
        iifname @bridges goto switched
        iifname \"{UPLINK}\" ct direction reply ct mark & 0xffff0000 == {outside} \
            meta mark set ct mark accept
        iifname != @gateways drop
        {FORGED} counter name forged drop
        # It is judged on the next bridge, where the receiving port is known.
        oifname @gateways accept
        oifname \"{UPLINK}\" ct state != invalid {} goto judge",
        set_receiver(OUTSIDE)
    );
    table.chain("forward", &forward);
}

/// What the gateways themselves accept and send.
pub(super) fn gateways(table: &mut Table, wiring: &Wiring) {
    let own = |version_4: bool| {
        let gateways = wiring.routed().filter(move |(_, net)| net.addr().is_ipv4() == version_4);
        gateways.map(|(switch, net)| format!("{} . {}", quoted(switch.gateway_link()), net.addr()))
    };
    table.set("own4", "type ifname . ipv4_addr", own(true));
    table.set("own6", "type ifname . ipv6_addr", own(false));
    table.counter("gateway");

    let services = format!(
        "meta l4proto {{ icmp, ipv6-icmp }} accept
        meta l4proto {{ tcp, udp }} th dport 53 accept
        meta l4proto {{ tcp, udp }} th dport {FORWARDER_PORT} {SENDER} @forwarded \
            ct status dnat accept
        counter name gateway drop"
    );
    table.chain("services", &services);
    let input = format!(
        "type filter hook input priority 0; policy drop;
        iifname \"{UPLINK}\" ct direction reply accept
        iifname \"{UPLINK}\" {NEIGHBOUR_DISCOVERY} accept
        iifname != @gateways drop
        {NEIGHBOUR_DISCOVERY} accept
        # A request that claims to be relayed would be answered on whichever switch it names.
        udp dport 67 @th,256,32 != 0 counter name forged drop
        ip saddr 0.0.0.0 udp dport 67 accept
        {FORGED} counter name forged drop
        meta nfproto ipv4 udp dport 67 accept
        # The answers to a connection that the operator forwards, or that came by a published port.
        meta l4proto {{ tcp, udp }} ct direction reply accept
        # A guest is served by the gateway of its own switch alone.
        iifname . ip daddr @own4 goto services
        iifname . ip6 daddr @own6 goto services
        ip6 daddr fe80::/10 goto services
        counter name gateway drop"
    );
    table.chain("input", &input);
    let output = format!(
        "type filter hook output priority 0;
        # Routing comes before judging, so these would tell which addresses behind a boundary are in use.
        icmp type destination-unreachable icmp code 1 drop
        icmpv6 type destination-unreachable icmpv6 code 3 drop
        meta mark set {}",
        sender(GATEWAY)
    );
    table.chain("output", &output);
}

/// Where a switch with egress may go, and how its questions reach the forwarding resolver.
pub(super) fn way_out(table: &mut Table, blueprint: &Blueprint, uplink: &Uplink) {
    let own = blueprint.networks.values().filter_map(|network| Some(network.subnet?.net));
    let never: Vec<_> = egress::never().chain(own).chain([uplink.transit.into()]).collect();
    let private: Vec<_> = egress::private().collect();
    table.counter("outside");
    let mut rules = String::new();
    for (version, family, version_4) in [("4", "ip", true), ("6", "ip6", false)] {
        let shape = format!("type ipv{version}_addr; flags interval; auto-merge");
        let groups = [
            (HOST_SET, &[][..], "counter name outside drop"),
            ("never", &never, "counter name outside drop"),
            ("permitted", &uplink.permitted, "return"),
            ("private", &private, "counter name outside drop"),
        ];
        for (name, nets, verdict) in groups {
            let nets = ipnet::IpNet::aggregate(&nets.to_vec());
            let nets = nets.iter().filter(|net| net.addr().is_ipv4() == version_4);
            table.set(&format!("{name}{version}"), &shape, nets.map(ToString::to_string));
            rules += &format!("{family} daddr @{name}{version} {verdict}\n");
        }
    }
    table.chain(super::names::WAY_OUT, &rules);

    let redirect = format!("meta l4proto {{ tcp, udp }} th dport 53 redirect to :{FORWARDER_PORT}");
    let resolver = format!(
        "type nat hook prerouting priority -100;
        {SENDER} @forwarded iifname . ip daddr @own4 {redirect}
        {SENDER} @forwarded iifname . ip6 daddr @own6 {redirect}"
    );
    table.chain("resolver", &resolver);
    let translate = format!(
        "type nat hook postrouting priority 100;
        oifname \"{UPLINK}\" masquerade"
    );
    table.chain("translate", &translate);
}
