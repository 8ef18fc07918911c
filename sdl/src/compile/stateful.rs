//! Generated artifacts and persistent volumes.

use std::collections::HashMap;

use plumbline_contracts::{Address, Payload, Resource, ResourceType};
use serde_json::{Value, json};

use super::json::{object, record};
use super::{Compiler, Result, address, text};
use crate::rules::environment_sources;
use crate::schema::{ARTIFACT, Record, Target, VOLUME, section};
use crate::tree::{Entry, Node};

/// What uses single values of each artifact.
type Consumers<'a> = HashMap<&'a str, Vec<Value>>;

impl<'a> Compiler<'a> {
    pub(super) fn artifacts(&mut self) -> Result<()> {
        let mut environments = self.environment_consumers()?;
        let mut files = self.content_consumers()?;
        self.each(section::ARTIFACTS, |this, artifact| {
            let mut spec = this.spec(&artifact.node, &ARTIFACT)?;
            for consumer in spec["consumers"].as_array_mut().into_iter().flatten() {
                consumer["delivery_mode"] = "mount".into();
            }
            spec["environment_consumers"] =
                environments.remove(&*artifact.key).unwrap_or_default().into();
            if let Some(files) = files.remove(&*artifact.key) {
                spec["content_consumers"] = files.into();
            }
            this.stateful(artifact, ResourceType::GeneratedArtifact, spec)
        })
    }

    pub(super) fn volume(&mut self, volume: &Entry) -> Result<()> {
        let spec = self.spec(&volume.node, &VOLUME)?;
        self.stateful(volume, ResourceType::PersistentVolume, spec)
    }

    /// The name of the artifact that a `text_from` or a `value_from` takes its value from.
    pub(super) fn artifact_of(&self, source: &Node) -> Option<&'a str> {
        Some(&self.document.follow(source, "generated_artifact", section::ARTIFACTS)?.key)
    }

    fn spec(&self, fields: &Node, shape: &Record) -> Result<Value> {
        let mut spec = record(fields, shape);
        let written = spec["consumers"].as_array_mut().into_iter().flatten();
        for (json, consumer) in written.zip(fields.items_of("consumers")) {
            let Some(node) = self.document.follow(consumer, "node", section::NODES) else {
                continue;
            };
            json["node"] = (*node.key).into();
            json["target_address"] = address("node", &[&node.key])?.as_str().into();
        }
        Ok(spec)
    }

    fn stateful(&mut self, declaration: &Entry, kind: ResourceType, spec: Value) -> Result<()> {
        let payload = Payload::new(&object([("name", (*declaration.key).into()), ("spec", spec)]))?;
        let mut resource =
            Resource::new(address(kind.as_str(), &[&declaration.key])?, kind, payload);
        resource.ordering_dependencies =
            self.dependencies(&declaration.node, "ordering_dependencies")?;
        resource.refresh_dependencies =
            self.dependencies(&declaration.node, "refresh_dependencies")?;
        self.push(resource)
    }

    fn dependencies(&self, fields: &Node, list: &str) -> Result<Vec<Address>> {
        let references = fields.items_of(list).iter();
        let named = references.filter_map(|r| self.document.resolve(Target::Stateful, r));
        let kind = |section| match section {
            section::ARTIFACTS => "generated-artifact",
            _ => "persistent-volume",
        };
        named.map(|(section, entry)| address(kind(section), &[&entry.key])).collect()
    }

    fn environment_consumers(&self) -> Result<Consumers<'a>> {
        let mut consumers = Consumers::new();
        for node in self.document.section(section::NODES) {
            for (list, item) in environment_sources(&node.node) {
                let Some(source) = item.get("value_from") else { continue };
                let Some(artifact) = self.artifact_of(source) else { continue };
                let (mode, key) = match list {
                    "environment" => ("environment", "environment_variable"),
                    _ => ("env_file", "environment_file"),
                };
                consumers.entry(artifact).or_default().push(json!({
                    "delivery_mode": mode,
                    key: text(item, "name"),
                    "node": &*node.key,
                    "output": text(source, "output"),
                    "target_address": address("node", &[&node.key])?,
                }));
            }
        }
        Ok(consumers)
    }

    fn content_consumers(&self) -> Result<Consumers<'a>> {
        let mut consumers = Consumers::new();
        for content in self.document.section(section::CONTENT) {
            let Some(source) = content.node.get("text_from") else { continue };
            let Some(artifact) = self.artifact_of(source) else { continue };
            consumers.entry(artifact).or_default().push(json!({
                "content": &*content.key,
                "delivery_mode": "content_text",
                "output": text(source, "output"),
                "target_address": address("content", &[&content.key])?,
            }));
        }
        Ok(consumers)
    }
}
