//! Injects and their bindings, events, scripts and stories.

use std::collections::HashMap;

use plumbline_contracts::{Address, ResourceType};
use serde_json::json;

use super::json::record;
use super::{Compiler, Result, address, all_under, distinct, prefix, texts, under};
use crate::schema::{EVENT, INJECT, SCRIPT, STORY, section};
use crate::tree::Entry;

/// The bindings of each inject, numbered in the order in which nodes list them.
type Bindings<'a> = HashMap<&'a str, Vec<(usize, Address)>>;

impl Compiler<'_> {
    pub(super) fn timetable(&mut self) -> Result<()> {
        self.each(section::INJECTS, Self::inject)?;
        let mut bindings = Bindings::new();
        let nodes = self.document.section(section::NODES).iter();
        let bound = nodes.flat_map(|node| {
            node.node.entries_of(section::INJECTS).iter().map(move |binding| (node, binding))
        });
        for (number, (node, binding)) in bound.enumerate() {
            let own = self.inject_binding(&node.key, binding)?;
            bindings.entry(&binding.key).or_default().push((number, own));
        }
        self.each(section::EVENTS, |compiler, event| compiler.event(event, &bindings))?;
        self.each(section::SCRIPTS, Self::script)?;
        self.each(section::STORIES, Self::story)
    }

    fn inject(&mut self, inject: &Entry) -> Result<()> {
        let payload = json!({"name": &*inject.key, "spec": record(&inject.node, &INJECT)});
        self.add(under(prefix::INJECT, &inject.key)?, ResourceType::Inject, &payload, Vec::new())
    }

    fn inject_binding(&mut self, node: &str, binding: &Entry) -> Result<Address> {
        self.current = binding.key_span;
        let name = &*binding.key;
        let role = binding.node.text().unwrap_or_default();
        let host = address("node", &[node])?;
        let inject = under(prefix::INJECT, name)?;
        let payload = json!({
            "inject_name": name,
            "name": name,
            "node_address": host,
            "node_name": node,
            "role_name": role,
            "spec": {"binding": {"node": node, "role": role}, "inject_address": inject},
            "template_address": format!("template.inject.{name}"),
        });
        let own = under(prefix::INJECT_BINDING, &format!("{node}.{name}"))?;
        let kind = ResourceType::InjectBinding;
        self.add_refreshed(own.clone(), kind, &payload, vec![inject.clone()], vec![host, inject])?;
        Ok(own)
    }

    fn event(&mut self, event: &Entry, bindings: &Bindings<'_>) -> Result<()> {
        let fields = &event.node;
        let guards = all_under(prefix::ASSERTION, texts(fields, "assertions"))?;
        let names = distinct(texts(fields, "injects").collect());
        let mut bound: Vec<_> = names.iter().filter_map(|it| bindings.get(it)).flatten().collect();
        bound.sort();
        let mut ordering = all_under(prefix::INJECT, names)?;
        let spec = record(fields, &EVENT);
        let payload = json!({
            "assertion_addresses": guards,
            "assertion_names": spec["assertions"],
            "inject_addresses": ordering,
            "inject_names": spec["injects"],
            "name": &*event.key,
            "spec": spec,
        });
        ordering.extend(bound.into_iter().map(|(_, binding)| binding.clone()));
        let refresh = [guards, ordering.clone()].concat();
        let own = under(prefix::EVENT, &event.key)?;
        self.add_refreshed(own, ResourceType::Event, &payload, ordering, refresh)
    }

    fn script(&mut self, script: &Entry) -> Result<()> {
        let names = script.node.entries_of("events").iter().map(|event| &*event.key);
        let events = all_under(prefix::EVENT, names)?;
        let spec = record(&script.node, &SCRIPT);
        let payload = json!({"event_addresses": events, "name": &*script.key, "spec": spec});
        self.add(under(prefix::SCRIPT, &script.key)?, ResourceType::Script, &payload, events)
    }

    fn story(&mut self, story: &Entry) -> Result<()> {
        let scripts = all_under(prefix::SCRIPT, texts(&story.node, "scripts"))?;
        let spec = record(&story.node, &STORY);
        let payload = json!({"name": &*story.key, "script_addresses": scripts, "spec": spec});
        self.add(under(prefix::STORY, &story.key)?, ResourceType::Story, &payload, scripts)
    }
}
