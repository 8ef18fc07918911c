//! Identity domains: which nodes control or join each, and which accounts live in it.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use super::Rules;
use crate::report::quoted;
use crate::schema::section;
use crate::tree::{Entry, Node, Span};

const AUTHORITY: &str = "authority_account_ref";

/// A node's place in a domain.
#[derive(Clone)]
pub(crate) struct Membership<'a> {
    pub domain: &'a Entry,
    pub is_controller: bool,
    /// All of the domain's controllers, or for a member those that it names.
    pub controllers: Rc<[&'a str]>,
    pub span: Span,
}

/// The lists are in the order of RAES's authority rows.
#[derive(Default)]
pub(crate) struct DomainTopology<'a> {
    pub nodes: Vec<&'a str>,
    pub accounts: Vec<&'a str>,
    pub of_node: HashMap<&'a str, Membership<'a>>,
    /// An account's is that of its node.
    pub of_account: HashMap<&'a str, Membership<'a>>,
    pub controllers: HashMap<&'a str, Rc<[&'a str]>>,
}

/// A relationship between a node and a domain.
struct Edge<'a> {
    node: &'a str,
    domain: &'a Entry,
    fields: &'a Node,
}

impl<'a> Rules<'a, '_> {
    pub(super) fn domains(&mut self) -> DomainTopology<'a> {
        let mut topology = DomainTopology::default();
        self.misplaced_details();
        let controls = self.edges("domain_controller_for");
        let joins = self.edges("joins_domain");
        // Half a topology would give errors that only follow from the first.
        let (Some(controls), Some(joins)) = (controls, joins) else { return topology };
        self.controllers(&controls, &mut topology);
        self.members(joins, &mut topology);
        self.domain_accounts(&mut topology);
        self.authorities(&mut topology);
        self.members_reach_the_authority(&topology);
        topology
    }

    fn misplaced_details(&mut self) {
        for edge in self.document.section(section::RELATIONSHIPS) {
            let Some(kind) = edge.node.text_of("type") else { continue };
            for (detail, owner) in
                [("domain_controller", "domain_controller_for"), ("domain_join", "joins_domain")]
            {
                if let Some(entry) =
                    edge.node.entry(detail).filter(|e| kind != owner && !e.node.is_null())
                {
                    let message = format!("only a `{owner}` relationship has `{detail}`");
                    self.conflict(entry.key_span, message, "change the `type`, or remove this");
                }
            }
        }
    }

    /// The relationships of one type, or None if some relationship could not be read.
    fn edges(&mut self, kind: &str) -> Option<Vec<Edge<'a>>> {
        let document = self.document;
        if document.is_unread(section::RELATIONSHIPS, "") {
            return None;
        }
        let mut edges = Vec::new();
        for Entry { node: fields, .. } in document.section(section::RELATIONSHIPS) {
            if fields.text_of("type")? == kind {
                self.expect_compute(fields, "source");
                let node = &document.follow(fields, "source", section::NODES)?.key;
                let domain = document.follow(fields, "target", section::DOMAINS)?;
                edges.push(Edge { node, domain, fields });
            }
        }
        Some(edges)
    }

    fn controllers(&mut self, edges: &[Edge<'a>], topology: &mut DomainTopology<'a>) {
        let mut by_domain: HashMap<&str, Vec<&Edge<'a>>> = HashMap::new();
        for edge in edges {
            by_domain.entry(&edge.domain.key).or_default().push(edge);
        }
        for domain in self.document.section(section::DOMAINS) {
            let Some(edges) = by_domain.get(&*domain.key) else {
                let message = format!("{} has no controller", quoted(&domain.key));
                let hint = "add a `domain_controller_for` relationship";
                self.missing(domain.key_span, message, hint);
                continue;
            };
            let controllers: Rc<[&str]> = edges.iter().map(|edge| edge.node).collect();
            for edge in edges {
                self.admit(edge, true, controllers.clone(), topology);
            }
            topology.controllers.insert(&domain.key, controllers);
        }
    }

    fn members(&mut self, mut edges: Vec<Edge<'a>>, topology: &mut DomainTopology<'a>) {
        let mut first_seen: HashMap<&str, usize> = HashMap::new();
        for (position, edge) in edges.iter().enumerate() {
            first_seen.entry(&edge.domain.key).or_insert(position);
        }
        edges.sort_by_key(|edge| first_seen[&*edge.domain.key]);
        for edge in &edges {
            let mut named = Vec::new();
            let mut seen = HashSet::new();
            for reference in edge.fields.items_at(["domain_join", "controller_refs"]) {
                let Some(node) = self.document.target_of(reference, section::NODES) else {
                    continue;
                };
                if !seen.insert(&node.key) {
                    self.conflict(reference.span, "this controller is listed twice", "remove one");
                } else if topology.controls(&node.key, edge.domain) {
                    named.push(&*node.key);
                } else {
                    let domain = quoted(&edge.domain.key);
                    let message = format!("{} is not a controller of {domain}", quoted(&node.key));
                    self.conflict(reference.span, message, "name one of the domain's controllers");
                }
            }
            self.admit(edge, false, named.into(), topology);
        }
    }

    fn admit(
        &mut self,
        edge: &Edge<'a>,
        is_controller: bool,
        controllers: Rc<[&'a str]>,
        topology: &mut DomainTopology<'a>,
    ) {
        let span = edge.fields.span_of("source");
        if let Some(earlier) = topology.of_node.get(edge.node) {
            let message =
                format!("{} already belongs to {}", quoted(edge.node), quoted(&earlier.domain.key));
            return self.conflict(span, message, "a node controls or joins one domain, once");
        }
        topology.nodes.push(edge.node);
        let membership = Membership { domain: edge.domain, is_controller, controllers, span };
        topology.of_node.insert(edge.node, membership);
    }

    fn domain_accounts(&mut self, topology: &mut DomainTopology<'a>) {
        for account in self.document.section(section::ACCOUNTS) {
            let fields = &account.node;
            if let Some(spn) = fields.filled("spn")
                && fields.get("domain_ref").is_none()
            {
                let hint = "name the account's identity domain";
                self.missing(spn.key_span, "`spn` needs `domain_ref`", hint);
            }
            let domain = self.document.follow(fields, "domain_ref", section::DOMAINS);
            let Some((domain, node)) = domain.zip(fields.text_of("node")) else { continue };
            if topology.of_node.get(node).is_some_and(|place| place.domain.key == domain.key) {
                topology.enrol(&account.key, node);
            } else {
                let message =
                    format!("{} does not belong to {}", quoted(node), quoted(&domain.key));
                let hint = "add a `joins_domain` relationship for the account's node";
                self.conflict(fields.span_of("domain_ref"), message, hint);
            }
        }
    }

    fn members_reach_the_authority(&mut self, topology: &DomainTopology<'a>) {
        for place in topology.nodes.iter().map(|node| &topology.of_node[node]) {
            let account = self.document.follow(&place.domain.node, AUTHORITY, section::ACCOUNTS);
            let Some(node) = account.and_then(|account| account.node.text_of("node")) else {
                continue;
            };
            let is_known = !place.is_controller && !place.controllers.is_empty();
            if is_known
                && topology.controls(node, place.domain)
                && !place.controllers.contains(&node)
            {
                let message = format!(
                    "a member must name {}, which has the domain's authority account",
                    quoted(node)
                );
                self.conflict(place.span, message, "add it to `controller_refs`");
            }
        }
    }

    fn authorities(&mut self, topology: &mut DomainTopology<'a>) {
        for domain in self.document.section(section::DOMAINS) {
            let Some(account) = self.document.follow(&domain.node, AUTHORITY, section::ACCOUNTS)
            else {
                continue;
            };
            let Some(node) = account.node.text_of("node") else { continue };
            if topology.controls(node, domain) {
                topology.enrol(&account.key, node);
            } else if topology.controllers.contains_key(&*domain.key) {
                let message =
                    format!("{} is not on one of the domain's controllers", quoted(&account.key));
                let hint = "change the account's `node`";
                self.conflict(domain.node.span_of(AUTHORITY), message, hint);
            }
        }
    }
}

impl<'a> DomainTopology<'a> {
    /// Each controller, with its place.
    pub(crate) fn controlling(&self) -> impl Iterator<Item = (&'a str, &Membership<'a>)> {
        let places = self.nodes.iter().map(|node| (*node, &self.of_node[node]));
        places.filter(|(_, place)| place.is_controller)
    }

    fn controls(&self, node: &str, domain: &Entry) -> bool {
        self.of_node
            .get(node)
            .is_some_and(|place| place.is_controller && place.domain.key == domain.key)
    }

    fn enrol(&mut self, account: &'a str, node: &str) {
        let Some(place) = self.of_node.get(node) else { return };
        if self.of_account.insert(account, place.clone()).is_none() {
            self.accounts.push(account);
        }
    }
}
