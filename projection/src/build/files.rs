//! Content, source trees and generated artifacts, as files.

use plumbline_contracts::{
    Address, Concern, GuestPath, ResourceType, SecretId, SourceEntry, Username,
};
use serde_json::Value;

use super::Builder;
use super::placements::Placed;
use crate::spec::{ArtifactSpec, ContentPayload, ContentSpec, TextFrom};
use crate::{Body, File, NoteKind, Placement};

impl Builder<'_> {
    /// A file that only its owner may read when it is `private`.
    fn file(
        &self,
        address: &Address,
        path: GuestPath,
        body: Body,
        executable: bool,
        private: bool,
    ) -> Placement {
        let asked_by = if self.reading.contents.contains_key(address) {
            ResourceType::ContentPlacement
        } else if self.reading.artifacts.contains_key(address) {
            ResourceType::GeneratedArtifact
        } else {
            ResourceType::FeatureBinding
        };
        let mode = if executable || body == Body::Directory { 0o755 } else { 0o644 };
        let mode = match path.as_str() {
            // The system relies on these modes, whatever is copied into them.
            "/tmp" | "/var/tmp" if body == Body::Directory => 0o1777,
            "/root" => 0o700,
            path if private && (body != Body::Directory || path.rfind('/') != Some(0)) => {
                mode & 0o700
            }
            _ => mode,
        };
        let owner = Username::new("root").expect("a valid name");
        let address = address.clone();
        Placement::File(File { address, asked_by, path, body, secret: private, mode, owner })
    }

    pub(super) fn content(
        &mut self,
        address: &Address,
        content: &ContentPayload,
    ) -> Option<Placed> {
        let spec = &content.spec;
        let target = &content.target_address;
        let node = self.target(address, target, Concern::ContentPlacement, "the content")?;
        if content.service_materialization.is_some() {
            self.note(NoteKind::OnlyDescribed, address, "content that is loaded into a service");
            return None;
        }
        if !spec.items.is_empty() {
            self.note(NoteKind::OnlyDescribed, address, "its `items`");
        }
        if let Some(bind) = self.reading.nodes[&node].0.extension.binds.get(address) {
            return Some(vec![(node, self.bind(address, spec, bind)?)]);
        }
        let inline = !spec.text.is_null() || spec.text_from.is_some();
        if inline && (spec.source.is_some() || spec.r#type == "directory") {
            let message = "only a file or a dataset with no `source` can have `text`";
            let hint = "remove the text, or place it as a file of its own";
            return self.refuse(address, "/spec/text", message, hint);
        }
        let root = match spec.r#type.as_str() {
            kind @ ("file" | "dataset")
                if spec.path.ends_with('/') && (kind == "file" || inline) =>
            {
                self.refuse(address, "/spec/path", "a file's path ends in `/`", "add its name")
            }
            "file" => self.path(address, "/spec/path", &spec.path),
            "dataset" if inline => self.dataset_file(address, content),
            "dataset" if spec.source.is_none() => None,
            _ => {
                let written =
                    if spec.destination.is_empty() { &spec.path } else { &spec.destination };
                let destination =
                    self.destination(address, written, &format!("/srv/{}", content.name));
                self.path(address, "/spec/destination", &destination)
            }
        }?;
        if let Some(source) = &spec.source {
            self.check_pinned_files(address, "/spec/source", source);
            return self.sourced(address, &node, spec, &source.name, root);
        }
        let body = self.inline_body(address, spec)?;
        let private = spec.sensitive || matches!(body, Body::Secret(_));
        Some(vec![(node, self.file(address, root, body, false, private))])
    }

    /// Where the text of a dataset goes: to its `path`, or else to a file of its name in its `destination`.
    fn dataset_file(&mut self, address: &Address, content: &ContentPayload) -> Option<GuestPath> {
        let ContentPayload { name, spec, .. } = content;
        if !spec.path.is_empty() {
            return self.path(address, "/spec/path", &spec.path);
        }
        let extension = (spec.format.rsplit(['/', '+', '-']).next())
            .filter(|it| ["json", "ndjson", "yaml", "csv", "xml", "sql"].contains(it))
            .unwrap_or("txt");
        if spec.destination.is_empty() {
            let path = format!("/srv/{name}/{name}.{extension}");
            self.note(NoteKind::Substituted, address, &format!("no `path`, so its text is {path}"));
            return self.path(address, "/spec", &path);
        }
        let folder = spec.destination.trim_end_matches('/');
        self.path(address, "/spec/destination", &format!("{folder}/{name}.{extension}"))
    }

    fn sourced(
        &mut self,
        address: &Address,
        node: &Address,
        spec: &ContentSpec,
        name: &str,
        root: GuestPath,
    ) -> Option<Placed> {
        let top = self.inputs.sources.get(address).and_then(|tree| tree.get(""));
        let root = match (spec.r#type.as_str(), top) {
            ("file", Some(SourceEntry::Directory)) => {
                let message = format_args!("sources/{name} is a folder, and a file was expected");
                let hint = "use `type: directory` and a `destination`";
                return self.refuse(address, "/spec/source", message, hint);
            }
            ("directory" | "dataset", Some(SourceEntry::File { .. })) => {
                self.path(address, "/spec/source", &format!("{root}/{}", name.rsplit('/').next()?))?
            }
            _ => root,
        };
        self.tree(address, node, "/spec/source", name, &root, spec.sensitive)
    }

    pub(super) fn inline_body(&mut self, address: &Address, spec: &ContentSpec) -> Option<Body> {
        match (&spec.text, &spec.text_from) {
            _ if spec.r#type == "directory" => Some(Body::Directory),
            (Value::Null, Some(from)) => self.generated_text(address, from),
            (Value::Null, None) => {
                let text = "no `text` and no `source`, so an empty file";
                self.note(NoteKind::Substituted, address, text);
                Some(Body::Text(String::new()))
            }
            _ if spec.sensitive => Some(Body::Secret(SecretId::of(address, SecretId::TEXT))),
            (Value::String(text), None) => Some(Body::Text(text.clone())),
            _ => {
                let message = "`text` must be a string, with no `text_from`";
                self.refuse(address, "/spec/text", message, "quote it")
            }
        }
    }

    /// The secret that holds this `output` of the generated artifact with this `name`.
    pub(super) fn output(&self, name: &str, output: &str) -> Option<SecretId> {
        let name = name.strip_prefix("generated_artifacts.").unwrap_or(name);
        let (address, artifact) = self.reading.artifacts.iter().find(|(_, it)| it.name == name)?;
        let has_it = artifact.spec.outputs.iter().any(|known| known.name == output);
        if has_it { Some(SecretId::of(address, output)) } else { None }
    }

    fn generated_text(&mut self, address: &Address, from: &TextFrom) -> Option<Body> {
        let TextFrom { generated_artifact: name, output } = from;
        if let Some(id) = self.output(name, output) {
            return Some(Body::Secret(id));
        }
        let name = name.strip_prefix("generated_artifacts.").unwrap_or(name);
        let message = format_args!("`{name}` has no output `{output}`");
        self.refuse(address, "/spec/text_from", message, "name one that it has")
    }

    /// The files of the source that `address` names, with `root` for the source itself.
    pub(super) fn tree(
        &mut self,
        address: &Address,
        node: &Address,
        pointer: &str,
        name: &str,
        root: &GuestPath,
        private: bool,
    ) -> Option<Placed> {
        let Some(tree) = self.inputs.sources.get(address) else {
            let message = format_args!("there is no sources/{name}");
            return self.lack(address, pointer, message, "add it beside the scenario");
        };
        let files = tree.iter().map(|(relative, entry)| {
            let path = self.path(address, pointer, &format!("{root}/{relative}"))?;
            let file = match entry {
                SourceEntry::File { digest, executable, private: on_the_host, .. } => {
                    let body = Body::Blob(digest.clone());
                    self.file(address, path, body, *executable, private || *on_the_host)
                }
                SourceEntry::Directory => self.file(address, path, Body::Directory, false, private),
                _ => {
                    let message =
                        format_args!("{path} would be a link, which only a bind mount keeps");
                    return self.refuse(address, pointer, message, "put a file there");
                }
            };
            Some((node.clone(), file))
        });
        files.collect()
    }

    pub(super) fn artifact(&mut self, address: &Address, spec: &ArtifactSpec) -> Option<Placed> {
        const WHAT: &str = "the generated artifact";
        let concern = Concern::ContentPlacement;
        if !self.realizes(concern, address, WHAT) {
            return None;
        }
        let Some(generator) = self.reading.generator(spec) else {
            let message = format_args!("the generator {} is not supported", spec.generator);
            let hint = "use `certificate_bundle`, `ssh_key_bundle` or `random_value`";
            return self.unsupported(address, "/spec/generator", message, hint, concern);
        };
        for (i, output) in spec.outputs.iter().enumerate() {
            if let Err(hint) = generator.part(&output.name) {
                let pointer = format!("/spec/outputs/{i}");
                let message = format_args!("`{}` names no part of the bundle", output.name);
                return self.unsupported(address, &pointer, message, hint, concern);
            }
        }
        // Otherwise each node's verdicts say what becomes of it.
        if !spec.environment_consumers.is_empty() && !self.lowers_inventories() {
            self.note(NoteKind::OnlyDescribed, address, "its delivery to a `runtime` environment");
        }
        if spec.is_for_one_run() {
            let text = "its value is new for each range or lease, and a reset keeps it";
            self.note(NoteKind::Substituted, address, text);
        }
        let mut placed = Placed::new();
        for (i, consumer) in spec.consumers.iter().enumerate() {
            let target = self.target(address, &consumer.target_address, concern, WHAT);
            let Some(node) = target else { continue };
            let root = self.mount_destination(address, i, consumer)?;
            for (j, output) in spec.outputs.iter().enumerate() {
                let selected = consumer.selected_outputs.is_empty()
                    || consumer.selected_outputs.contains(&output.name);
                if selected && output.disposition != "producer_private" {
                    let pointer = format!("/spec/outputs/{j}/path");
                    let path = self.path(address, &pointer, &format!("{root}/{}", output.path))?;
                    let body = Body::Secret(SecretId::of(address, &output.name));
                    let private = output.sensitivity != "public";
                    placed.push((node.clone(), self.file(address, path, body, false, private)));
                }
            }
        }
        Some(placed)
    }
}
