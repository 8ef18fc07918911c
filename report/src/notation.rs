//! The topology in the notations of Graphviz and Mermaid. Every name in them is a number of ours.

use std::collections::HashMap;

use plumbline_admission::Verdict;
use plumbline_contracts::printable;

use crate::Topology;
use crate::topology::{Machine, Rule, RuleKind};

struct Vertex {
    id: String,
    is_switch: bool,
    lines: Vec<String>,
    verdict: Option<Verdict>,
}

struct Edge {
    ends: [String; 2],
    label: String,
    /// None for a NIC.
    kind: Option<RuleKind>,
}

impl Topology {
    /// As Graphviz's DOT.
    pub fn dot(&self) -> String {
        let quoted = |text: &str| {
            printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
        };
        let (vertices, edges) = self.graph();
        let mut lines = vec![
            format!("digraph \"{}\" {{", quoted(&self.name)),
            format!("  label=\"{}\"; rankdir=LR;", quoted(&self.caption())),
            "  node [fontname=Courier]; edge [fontname=Courier, fontsize=10];".to_owned(),
        ];
        for Vertex { id, is_switch, lines: label, verdict } in vertices {
            let label: Vec<_> = label.iter().map(|line| quoted(line)).collect();
            let style = if is_switch { "rounded,filled" } else { "solid" };
            lines.push(format!(
                "  {id} [shape=box, style=\"{style}\", fillcolor=\"#eef2f7\", color=\"{}\", label=\"{}\"];",
                colour(verdict),
                label.join("\\n")
            ));
        }
        for Edge { ends: [from, to], label, kind } in edges {
            let style = match kind {
                None => "dir=none",
                Some(RuleKind::Allow) => "color=\"#15803d\"",
                Some(RuleKind::Deny) => "color=\"#b91c1c\", style=dashed, arrowhead=tee",
                Some(RuleKind::Link) => "dir=both",
            };
            lines.push(format!("  {from} -> {to} [{style}, label=\"{}\"];", quoted(&label)));
        }
        lines.join("\n") + "\n}\n"
    }

    /// As a Mermaid flowchart.
    pub fn mermaid(&self) -> String {
        // Mermaid reads HTML and Markdown in a label, so all but plain characters go by number.
        let quoted = |text: &str| -> String {
            let is_plain = |it: char| it.is_alphanumeric() || " .,/-×–".contains(it);
            let character = |it| if is_plain(it) { it.into() } else { format!("#{};", it as u32) };
            printable(text).chars().map(character).collect()
        };
        let (vertices, edges) = self.graph();
        let mut lines = vec!["flowchart LR".to_owned(), format!("  %% {}", self.caption())];
        for Vertex { id, is_switch, lines: label, verdict } in vertices {
            let label = label.iter().map(|line| quoted(line)).collect::<Vec<_>>().join("<br>");
            let (open, close) = if is_switch { ("([", "])") } else { ("[", "]") };
            lines.push(format!("  {id}{open}\"{label}\"{close}"));
            lines.extend(verdict.map(|_| format!("  style {id} stroke:{}", colour(verdict))));
        }
        for Edge { ends: [from, to], label, kind } in edges {
            let arrow = match kind {
                None => "---",
                Some(RuleKind::Allow) => "==>",
                Some(RuleKind::Deny) => "-.-x",
                Some(RuleKind::Link) => "<==>",
            };
            lines.push(format!("  {from} {arrow}|\"{}\"| {to}", quoted(&label)));
        }
        lines.join("\n") + "\n"
    }

    fn graph(&self) -> (Vec<Vertex>, Vec<Edge>) {
        let ids: HashMap<_, _> =
            self.switches.iter().enumerate().map(|(i, it)| (&it.name, format!("s{i}"))).collect();
        let vertex = |id: &str, name: &String, facts: &[String], rules: &[Rule], verdict| {
            let named = [name].into_iter().chain(facts).cloned();
            let rules = rules.iter().filter(|rule| rule.kind != RuleKind::Link).map(Rule::text);
            let said = Option::map(verdict, |it: Verdict| it.to_string());
            let lines = named.chain(rules).chain(said).collect();
            Vertex { id: id.to_owned(), is_switch: false, lines, verdict }
        };
        let mut vertices = Vec::new();
        let mut edges = Vec::new();
        for switch in &self.switches {
            let own = &ids[&switch.name];
            let plain = vertex(own, &switch.name, &switch.facts, &switch.rules, switch.verdict);
            vertices.push(Vertex { is_switch: true, ..plain });
            edges.extend(switch.rules.iter().filter_map(|rule| {
                let peer = ids.get(rule.peer.as_ref()?)?;
                let ends = if rule.inward { [peer, own] } else { [own, peer] }.map(String::clone);
                let label = format!("{} {}", rule.kind, rule.traffic).trim_end().to_owned();
                // Both ends list a link.
                let is_repeat = rule.kind == RuleKind::Link && peer > own;
                (!is_repeat).then_some(Edge { ends, label, kind: Some(rule.kind) })
            }));
        }
        for (i, machine) in self.machines.iter().enumerate() {
            let own = format!("m{i}");
            let Machine { name, facts, rules, verdict, .. } = machine;
            vertices.push(vertex(&own, name, facts, rules, *verdict));
            edges.extend(machine.nics.iter().filter_map(|nic| {
                let ends = [ids.get(&nic.switch)?.clone(), own.clone()];
                Some(Edge { ends, label: nic.address.clone(), kind: None })
            }));
        }
        (vertices, edges)
    }
}

fn colour(verdict: Option<Verdict>) -> &'static str {
    match verdict {
        None => "#64748b",
        Some(Verdict::Verified) => "#15803d",
        Some(Verdict::Diverged) => "#b91c1c",
        Some(Verdict::Unverified) => "#b45309",
    }
}
