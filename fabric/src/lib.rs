//! A range's network namespace: bridges, gateways, DHCP, DNS and rules.
