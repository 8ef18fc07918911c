//! Rules for content and for accounts' credentials.

use super::Rules;
use crate::references::Reference;
use crate::report::{code, quoted};
use crate::schema::{Target, section};
use crate::tree::{Entry, Node};

impl Rules<'_, '_> {
    pub(super) fn content(&mut self) {
        for content in self.document.section(section::CONTENT) {
            self.expect_compute(&content.node, "target");
            self.fields_of_type(content);
            self.distinct(content.node.items_of("items"), "name", "items");
            if let Some(service) =
                content.node.at(["service_materialization", "target_service_ref"])
            {
                self.target_service(&content.node, service);
            }
        }
    }

    fn fields_of_type(&mut self, content: &Entry) {
        let fields = &content.node;
        let span = content.key_span;
        let lacks = |field| fields.filled(field).is_none();
        let has_data = !lacks("source") || !lacks("items");
        let kind = fields.text_of("type");
        let profile = fields.at(["service_materialization", "interface_profile"]);
        if let Some(profile) = profile.filter(|p| p.text() == Some("service-search-index-schema")) {
            if has_data || kind.is_some_and(|kind| kind != "dataset") {
                let message = "a search index's schema is a dataset with no `source` or `items`";
                self.conflict(profile.span, message, "put the data in content of its own");
            }
            return;
        }
        match kind {
            Some("file") if lacks("path") => {
                self.missing(span, "a file needs `path`", "add it, as in `path: /etc/motd`");
            }
            Some("directory") if lacks("destination") => {
                let hint = "add it, as in `destination: /srv/www`";
                self.missing(span, "a directory needs `destination`", hint);
            }
            Some("dataset") if !has_data => {
                self.missing(span, "a dataset needs `source` or `items`", "add one of them");
            }
            _ => {}
        }
        let Some(span) = fields.entry("text_from").map(|entry| entry.key_span) else { return };
        if fields.get("text").is_some_and(|text| !text.is_null()) {
            self.conflict(span, "content has `text` or `text_from`, not both", "remove one");
        } else if kind.is_some_and(|kind| kind != "file") {
            self.conflict(span, "only a file can have `text_from`", "write `type: file`");
        }
    }

    fn target_service(&mut self, content: &Node, service: &Node) {
        let reference = service.text().and_then(|text| Reference::parse(Target::Service, text));
        let Some(reference) = reference else { return };
        let Some(node) = self.document.find(section::NODES, reference.name) else { return };
        let wanted = reference.suffix.trim_start_matches(".services.");
        let names =
            || node.node.items_of("services").iter().filter_map(|s| s.filled("name")?.node.text());
        if content.text_of("target").is_some_and(|target| target != reference.name) {
            let hint = "name a service of the content's `target`";
            self.conflict(service.span, "this service is on another node than the content", hint);
        } else if !names().any(|name| name == wanted) {
            let message = format!("{} has no such service", quoted(&node.key));
            let hint = self.report.suggest(wanted, names(), "add it to the node's `services`");
            self.report.error(code::REFERENCE, service.span, message, hint);
        }
    }

    pub(super) fn accounts(&mut self) {
        for account in self.document.section(section::ACCOUNTS) {
            self.expect_compute(&account.node, "node");
            if let Some(credentials) = account.node.filled("credential_bindings") {
                self.credentials(&account.node, credentials);
            }
        }
    }

    fn credentials(&mut self, account: &Node, list: &Entry) {
        let credentials = list.node.items();
        self.distinct(credentials, "credential_id", "credentials");
        let message = "two credentials have this purpose and `auth_method`";
        self.distinct_by(credentials, "purpose", message, |credential| {
            credential.text_of("purpose").zip(credential.text_of("auth_method"))
        });
        if list.node.is_invalid() || credentials.iter().any(|c| c.text_of("purpose").is_none()) {
            return;
        }
        let is_primary = |c: &&Node| c.text_of("purpose") == Some("primary_authentication");
        let primaries: Vec<&Node> = credentials.iter().filter(is_primary).collect();
        let [primary] = primaries[..] else {
            let message =
                format!("an account needs one primary credential, and has {}", primaries.len());
            let hint = "give exactly one `purpose: primary_authentication`";
            return self.conflict(list.key_span, message, hint);
        };
        let methods =
            account.text_or("auth_method", "password").zip(primary.text_of("auth_method"));
        if let Some((own, its)) = methods.filter(|(own, its)| own != its) {
            let message = format!(
                "the account's `auth_method` is `{own}`, and its primary credential's is `{its}`"
            );
            self.conflict(primary.span_of("auth_method"), message, "make the two the same");
        }
    }
}
