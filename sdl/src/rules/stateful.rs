//! Rules for generated artifacts, persistent volumes and whatever uses them.

use std::collections::{HashMap, HashSet};

use super::Rules;
use crate::report::{code, quoted};
use crate::schema::section;
use crate::tree::{Entry, Meaning, Node};

/// The least entropy of a random value that is a secret, in bits.
const SECRET_BITS: i64 = 128;
const LONGEST_RANDOM_VALUE: f64 = 4096.0;

/// Each item of a node's environment that takes a generated value, with the list that it is in.
pub(crate) fn environment_sources(node: &Node) -> impl Iterator<Item = (&'static str, &Node)> {
    let lists = ["environment", "environment_files"].into_iter();
    lists.flat_map(move |list| {
        let items = node.items_at(["runtime", list]);
        items.iter().filter(|item| item.get("value_from").is_some()).map(move |item| (list, item))
    })
}

/// The outputs of every artifact, by the artifact's name and their own.
type Outputs<'a> = HashMap<(&'a str, &'a str), &'a Node>;

impl<'a> Rules<'a, '_> {
    pub(super) fn stateful(&mut self) {
        let artifacts = self.document.section(section::ARTIFACTS);
        let mut outputs = Outputs::new();
        for artifact in artifacts {
            for output in artifact.node.items_of("outputs") {
                outputs.extend(output.text_of("name").map(|name| ((&*artifact.key, name), output)));
            }
            self.distinct(artifact.node.items_of("outputs"), "name", "outputs");
            self.distinct(artifact.node.items_of("outputs"), "path", "outputs");
            self.selections(artifact, &outputs);
            self.recipe(artifact);
        }
        for volume in self.document.section(section::VOLUMES) {
            self.writers(&volume.node);
        }
        self.mounts();
        let Some(used) = self.generated_values(&outputs) else { return };
        for artifact in artifacts.iter().filter(|artifact| !artifact.node.is_invalid()) {
            if artifact.node.filled("consumers").is_none() && !used.contains(&*artifact.key) {
                let message = format!("nothing uses {}", quoted(&artifact.key));
                let hint = "give it `consumers`, or name it in a file's `text_from`";
                self.conflict(artifact.key_span, message, hint);
            }
        }
    }

    fn selections(&mut self, artifact: &'a Entry, outputs: &Outputs<'a>) {
        let is_ssh = artifact.node.text_of("generator") == Some("ssh_key_bundle");
        let mut selected = HashSet::new();
        for consumer in artifact.node.items_of("consumers").iter().filter(|c| !c.is_invalid()) {
            let selection = consumer.get("selected_outputs");
            if selection.map_or(is_ssh, Node::is_empty) {
                let hint = "list the outputs that it gets under `selected_outputs`";
                self.missing(consumer.span_of("node"), "this consumer selects no output", hint);
            }
            for name in consumer.items_of("selected_outputs") {
                self.usable_output(artifact, name, outputs);
                selected.extend(name.text());
            }
        }
        if !is_ssh || artifact.node.has_errors() {
            return;
        }
        for output in artifact.node.items_of("outputs").iter().filter(|output| !is_private(output))
        {
            if output.text_of("name").is_some_and(|name| !selected.contains(name)) {
                let hint = "select it, or give it `disposition: producer_private`";
                let message = "no consumer selects this part of the key";
                self.conflict(output.span_of("name"), message, hint);
            }
        }
    }

    fn usable_output(
        &mut self,
        artifact: &'a Entry,
        name: &'a Node,
        outputs: &Outputs<'a>,
    ) -> Option<&'a Node> {
        let Some(&output) = outputs.get(&(&*artifact.key, name.text()?)) else {
            if !self.report.is_full() && !artifact.node.get("outputs").is_none_or(Node::has_errors)
            {
                let message =
                    format!("{} has no output {}", quoted(&artifact.key), self.report.quote(name));
                let names =
                    artifact.node.items_of("outputs").iter().filter_map(|o| o.text_of("name"));
                let hint =
                    self.report.suggest(name.text()?, names, "add it to the artifact's `outputs`");
                self.report.error(code::REFERENCE, name.span, message, hint);
            }
            return None;
        };
        if is_private(output) {
            let hint = "choose another output, or change its `disposition`";
            self.conflict(name.span, "this output is private to its producer", hint);
        }
        Some(output)
    }

    /// Checks each use of one generated value. Returns the artifacts used, if all are known.
    fn generated_values(&mut self, outputs: &Outputs<'a>) -> Option<HashSet<&'a str>> {
        let document = self.document;
        let files = document.section(section::CONTENT).iter().map(|content| {
            let sensitive = content.node.get("sensitive").map(Node::meaning);
            let in_clear = matches!(sensitive, None | Some(Some(Meaning::Bool(false))));
            (content.node.get("text_from"), in_clear)
        });
        let environments = document.section(section::NODES).iter().flat_map(|node| {
            environment_sources(&node.node).map(|(_, item)| (item.get("value_from"), false))
        });
        let expectations = document.section(section::PROPOSITIONS).iter();
        let expectations = expectations.map(|p| (p.node.at(["predicate", "expected_from"]), false));
        let mut used = HashSet::new();
        let mut all_known = true;
        for (source, in_clear) in files.chain(environments).chain(expectations) {
            let Some(source) = source.filter(|source| !source.is_null()) else { continue };
            let Some(artifact) = document.follow(source, "generated_artifact", section::ARTIFACTS)
            else {
                all_known = false;
                continue;
            };
            used.insert(&*artifact.key);
            let output =
                source.get("output").and_then(|name| self.usable_output(artifact, name, outputs));
            if in_clear && output.is_some_and(is_secret) {
                let hint = "add `sensitive: true` to the content";
                self.conflict(source.span_of("output"), "this output is a secret", hint);
            }
        }
        all_known.then_some(used)
    }

    fn recipe(&mut self, artifact: &Entry) {
        let fields = &artifact.node;
        let Some(generator) = fields.text_of("generator") else { return };
        let is_random = generator == "random_value";
        for name in ["random_value", "regeneration_scope"] {
            match fields.entry(name) {
                None if is_random => {
                    let message = format!("the `random_value` generator needs `{name}`");
                    self.missing(artifact.key_span, message, format!("add `{name}: ...`"));
                }
                Some(entry) if !is_random => {
                    let message = format!("only the `random_value` generator has `{name}`");
                    self.conflict(entry.key_span, message, "remove it");
                }
                _ => {}
            }
        }
        let outputs = fields.items_of("outputs");
        if is_random && outputs.len() > 1 {
            let span = fields.span_of("outputs");
            self.conflict(span, "a random value has one output", "remove the others");
        }
        if let Some(recipe) = fields.get("random_value").filter(|r| is_random && !r.has_errors()) {
            self.entropy(recipe, outputs.iter().any(is_secret));
        }
    }

    fn entropy(&mut self, recipe: &Node, is_secret: bool) {
        let mut complete = true;
        for (one, other) in [("alphabet", "custom_alphabet"), ("length", "entropy_bits")] {
            if recipe.get(one).is_some() == recipe.get(other).is_some() {
                let message = format!("a random value has one of `{one}` and `{other}`");
                self.conflict(recipe.span, message, "write exactly one of them");
                complete = false;
            }
        }
        if !complete {
            return;
        }
        let integer = |field| recipe.get(field).and_then(Node::integer);
        let per_character = (alphabet_size(recipe) as f64).log2();
        let (length, bits) = match (integer("length"), integer("entropy_bits").unwrap_or(0)) {
            (Some(length), _) => (length as f64, length as f64 * per_character),
            (None, bits) => ((bits as f64 / per_character).ceil(), bits as f64),
        };
        let needed =
            integer("min_entropy_bits").unwrap_or(0).max(if is_secret { SECRET_BITS } else { 0 });
        if bits < needed as f64 {
            let message =
                format!("this gives {} bits of entropy, and {needed} are needed", bits.floor());
            self.conflict(recipe.span, message, "make it longer, or use a larger alphabet");
        }
        let affixes = recipe.entries_of("format").iter().filter_map(|affix| affix.node.text());
        if length + affixes.flat_map(str::chars).count() as f64 > LONGEST_RANDOM_VALUE {
            self.conflict(recipe.span, "this is longer than 4096 characters", "make it shorter");
        }
    }

    fn writers(&mut self, volume: &Node) {
        let consumers = volume.items_of("consumers").iter();
        let mut first_writer = None;
        for writer in consumers.filter(|c| c.text_of("access_mode") == Some("read_write")) {
            let Some(node) = self.document.follow(writer, "node", section::NODES) else { continue };
            let message = match volume.text_of("access_mode") {
                Some("read_only_many") => "a `read_only_many` volume has no writer",
                Some("read_write_once") if *first_writer.get_or_insert(&node.key) != &node.key => {
                    "a `read_write_once` volume has one node that writes"
                }
                _ => continue,
            };
            let hint = "write `read_only` here, or make the volume `read_write_many`";
            self.conflict(writer.span_of("access_mode"), message, hint);
        }
    }

    fn mounts(&mut self) {
        let document = self.document;
        let mut mounted: HashMap<(&str, &str), &str> = HashMap::new();
        let owners =
            [section::ARTIFACTS, section::VOLUMES].into_iter().flat_map(|s| document.section(s));
        for owner in owners {
            for consumer in owner.node.items_of("consumers") {
                self.expect_compute(consumer, "node");
                let Some(node) = document.follow(consumer, "node", section::NODES) else {
                    continue;
                };
                let Some(path) = consumer.text_of("mount_destination") else { continue };
                let span = consumer.span_of("mount_destination");
                if node.node.text_of("os") == Some("windows") {
                    let message =
                        format!("{} runs Windows, which has no such path", quoted(&node.key));
                    self.conflict(span, message, "mount it on another node");
                }
                if let Some(other) = mounted.insert((&node.key, path), &owner.key) {
                    let message = format!("{} is already mounted here", quoted(other));
                    self.conflict(span, message, "choose another path");
                }
            }
        }
        for node in document.section(section::NODES) {
            for mount in node.node.items_at(["runtime", "mounts"]) {
                let other =
                    mount.text_of("target").and_then(|path| mounted.get(&(&node.key, path)));
                if let Some(other) = other {
                    let message = format!("{} is already mounted here", quoted(other));
                    self.conflict(mount.span_of("target"), message, "choose another path");
                }
            }
        }
    }
}

fn is_private(output: &Node) -> bool {
    output.text_of("disposition") == Some("producer_private")
}

fn is_secret(output: &Node) -> bool {
    output.text_of("sensitivity") == Some("secret")
}

fn alphabet_size(recipe: &Node) -> usize {
    match recipe.text_of("alphabet") {
        Some("digits") => 10,
        Some("hex_lower" | "hex_upper") => 16,
        Some("base32") => 32,
        Some("alpha") => 52,
        Some("base58") => 58,
        Some("alphanumeric") => 62,
        _ => recipe.text_of("custom_alphabet").map_or(0, |own| own.chars().count()),
    }
}
