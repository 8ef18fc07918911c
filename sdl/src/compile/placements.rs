//! Content and accounts.

use plumbline_contracts::{Digest, ResourceType};
use serde_json::{Value, json};

use super::json::{object, record};
use super::nodes::controller_placements;
use super::{Compiler, Result, address, text, texts};
use crate::schema::{ACCOUNT, CONTENT, section};
use crate::tree::{Entry, Node};

impl Compiler<'_> {
    pub(super) fn account(&mut self, account: &Entry) -> Result<()> {
        let name = &*account.key;
        let node = text(&account.node, "node");
        let target = address("node", &[node])?;
        let place = self.topology.of_account.get(name);
        let payload = object([
            ("account_name", name.into()),
            ("domain_topology", self.domain_topology(place)?),
            ("name", name.into()),
            ("node_name", node.into()),
            ("spec", record(&account.node, &ACCOUNT)),
            ("target_address", target.as_str().into()),
        ]);
        let mut dependencies = vec![target];
        if let Some(domain) = place.map(|place| place.domain) {
            dependencies
                .extend(controller_placements(domain, &self.topology.controllers[&*domain.key])?);
        }
        let own = address("account", &[name])?;
        self.add(own, ResourceType::AccountPlacement, &payload, dependencies)
    }

    pub(super) fn content(&mut self, content: &Entry) -> Result<()> {
        let name = &*content.key;
        let fields = &content.node;
        let target = address("node", &[text(fields, "target")])?;
        let spec = record(fields, &CONTENT);
        let mut dependencies = vec![target.clone()];
        let mut materialization = Value::Null;
        if let Some(binding) = fields.filled("service_materialization").map(|entry| &entry.node) {
            materialization = self.materialization(binding, &spec, target.as_str())?;
            for earlier in texts(binding, "ordering_content_refs") {
                dependencies.push(address("content", &[earlier])?);
            }
        }
        if let Some(artifact) = fields.get("text_from").and_then(|source| self.artifact_of(source))
        {
            dependencies.push(address("generated-artifact", &[artifact])?);
        }
        let payload = object([
            ("content_name", name.into()),
            ("name", name.into()),
            ("service_materialization", materialization),
            ("spec", spec),
            ("target_address", target.as_str().into()),
            ("target_node", text(fields, "target").into()),
        ]);
        let own = address("content", &[name])?;
        self.add(own, ResourceType::ContentPlacement, &payload, dependencies)
    }

    /// What a backend would need to put content inside a service.
    fn materialization(&self, binding: &Node, spec: &Value, target: &str) -> Result<Value> {
        let mut content = spec.clone();
        let written = content.as_object_mut().and_then(|c| c.remove("service_materialization"));
        let written = written.unwrap_or_default();
        let service = text(binding, "target_service_ref").rsplit('.').next().unwrap_or_default();
        let addresses = |field, prefix: &str| -> Vec<String> {
            texts(binding, field).map(|name| format!("{prefix}.{name}")).collect()
        };
        let reference = "shared_service_relationship_ref";
        let sharing = self.document.follow(binding, reference, section::RELATIONSHIPS);
        let sharing =
            sharing.and_then(|edge| Some((&edge.node, &edge.node.filled("shared_service")?.node)));
        let tenant = sharing.map_or("", |(edge, _)| text(edge, "source"));
        let owner = |field| sharing.map_or("", |(_, detail)| text(detail, field));
        let requirements = &written["requirements"];
        let mut compiled = json!({
            "canonical_content_digest": Digest::of_json(&content)?,
            "conflict_policy": requirements["conflict_policy"],
            "consumer_tenant_ref": tenant.strip_prefix("deployment_tenants.").unwrap_or(tenant),
            "content_type": content["type"],
            "evidence_requirement_refs": written["evidence_requirement_refs"],
            "interface_profile": written["interface_profile"],
            "mutable_state_owner": owner("mutable_state_owner"),
            "observation_boundary_addresses":
                addresses("observation_boundary_refs", "participant.observation-boundary"),
            "operation": requirements["operation"],
            "profile_version": written["profile_version"],
            "readback": requirements["readback"],
            "readback_assertion_addresses": addresses("readback_assertion_refs", "evaluation.assertion"),
            "reset_generation_owner": owner("reset_generation_owner"),
            "shared_service_relationship_ref": written["shared_service_relationship_ref"],
            "target_service_address": format!("{target}.service.{service}"),
        });
        if let Some(semantics) = requirements.get("field_semantics") {
            let schema = json!({
                "field_semantics": semantics,
                "interface_profile": written["interface_profile"],
                "profile_version": written["profile_version"],
                "projection_scope": "declared-fields",
            });
            compiled["canonical_field_schema_digest"] = Digest::of_json(&schema)?.as_str().into();
            compiled["field_semantics"] = semantics.clone();
        }
        Ok(compiled)
    }
}
