//! The benchmark's scenario: nodes that each have an account and a file, on a switch per fifty.

const NODES_PER_SWITCH: u32 = 50;

pub(super) fn name(nodes: u32) -> String {
    format!("bench-{nodes}")
}

/// How many resources an apply must leave in its snapshot.
pub(super) fn resources(nodes: u32) -> u32 {
    3 * nodes + nodes.div_ceil(NODES_PER_SWITCH)
}

pub(super) fn text(nodes: u32) -> String {
    let mut kinds = String::new();
    let mut wiring = String::new();
    let mut accounts = String::new();
    let mut files = String::new();
    for switch in 0..nodes.div_ceil(NODES_PER_SWITCH) {
        let subnet = format!("10.{}.{}", switch / 256, switch % 256);
        kinds += &format!("  lan{switch}: {{type: switch}}\n");
        wiring += &format!(
            "  lan{switch}: {{count: 1, properties: {{cidr: {subnet}.0/24, gateway: {subnet}.1}}}}\n"
        );
    }
    for node in 0..nodes {
        kinds += &format!(
            "  host{node}: {{type: compute, source: base, resources: {{ram: 256 MiB, cpu: 1}}}}\n"
        );
        wiring += &format!("  host{node}: {{count: 1, links: [lan{}]}}\n", node / NODES_PER_SWITCH);
        accounts += &format!("  owner{node}: {{username: owner{node}, node: host{node}}}\n");
        files += &format!(
            "  note{node}: {{type: file, target: host{node}, path: /srv/note.txt, text: note {node}}}\n"
        );
    }
    format!(
        "name: {}\nnodes:\n{kinds}infrastructure:\n{wiring}accounts:\n{accounts}content:\n{files}",
        name(nodes)
    )
}
