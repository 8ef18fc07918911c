//! Finishes the merged model: profiles, `env_file`, defaults, and the rules that span keys or services.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use plumbline_contracts::extension::KEY;
use serde_json::json;

use super::grammar::ROOT;
use super::grammar::SECTIONS;
use super::load::Loader;
use super::shape::Shape;
use super::{Environment, model, paths};
use crate::block;
use crate::report::{code, quoted};
use crate::tree::{Entry, Node, Span, Value};

impl Loader<'_> {
    pub(super) fn resolve(
        &mut self,
        root: &mut Node,
        environment: &Environment,
        profiles: &[String],
    ) {
        // A section with nothing in it is as good as none.
        root.retain(|entry| !entry.node.is_null() && &*entry.key != "version");
        self.refuse_gaps(root, ROOT, "the file", root.span);
        if self.report.has_errors() {
            return;
        }
        let disabled = take_disabled(root, profiles);
        if let Some(nodes) = root.get_mut(KEY).and_then(|it| it.get_mut(block::NODES)) {
            nodes.retain(|node| !disabled.contains(&*node.key));
        }
        for service in root.entries_of_mut("services") {
            self.read_env_files(&mut service.node, environment);
            self.set_defaults(&mut service.node, environment);
        }
        root.set_default("networks", json!({}));
        if let Some(networks) = root.get_mut("networks") {
            networks.set_default("default", json!({}));
        }
        for service in root.entries_of("services") {
            self.check_service(service);
            self.check_references(&service.node, root, &disabled);
        }
        self.check_container_names(root);
        self.check_cycles(root);
        drop_unused(root);
        self.check_sources(root);
    }

    /// Reports each required key that is missing, and each key that was left with no value.
    pub(super) fn refuse_gaps(&mut self, node: &Node, shape: Shape, key: &str, span: Span) {
        if node.is_null() {
            if !matches!(shape, Shape::Optional(_) | Shape::Words | Shape::Any) {
                let message = format!("{} has no value", quoted(key));
                self.report.error(code::VALUE, span, message, "give it one, or remove it");
            }
            return;
        }
        let shape = match shape.long() {
            Shape::Any | Shape::Dict => return,
            Shape::Limit => super::grammar::SOFT_AND_HARD,
            shape => shape,
        };
        if let Shape::Record(fields) = shape
            && node.is_map()
        {
            for field in fields.iter().filter(|it| it.is_required && node.get(it.name).is_none()) {
                let message = format!("{} needs `{}`", quoted(key), field.name);
                self.report.error(
                    code::MISSING_FIELD,
                    span,
                    message,
                    format!("add `{}: ...`", field.name),
                );
            }
        }
        for item in node.items() {
            self.refuse_gaps(item, shape.item(), key, item.span);
        }
        for entry in node.entries() {
            self.refuse_gaps(&entry.node, shape.member(&entry.key), &entry.key, entry.key_span);
        }
    }

    fn read_env_files(&mut self, service: &mut Node, outer: &Environment) {
        let Some(files) = service.remove("env_file") else { return };
        let written = service.remove("environment").unwrap_or(Node::empty_map(files.span));
        let values = written
            .entries()
            .iter()
            .filter_map(|it| Some((it.key.to_string(), it.node.text()?.to_owned())));
        let values: Environment = values.collect();
        let mut variables = Environment::new();
        for file in files.items() {
            let path = Path::new(file.text_of("path").unwrap_or_default());
            if file.flag("required") != Some(false) || path.exists() {
                let is_raw = file.get("format").is_some();
                self.env_file(
                    path,
                    file.span_of("path"),
                    is_raw,
                    &[outer, &values],
                    &mut variables,
                );
            }
        }
        let mut all = files.like(json!(variables));
        super::merge::merge(&mut all, written, Shape::Dict, "environment");
        service.set("environment", all);
    }

    fn set_defaults(&mut self, service: &mut Node, environment: &Environment) {
        if service.filled("network_mode").is_none() && service.get("provider").is_none() {
            service.set_default("networks", json!({"default": null}));
        }
        for dependency in service.entries_of_mut("depends_on") {
            dependency.node.set_default("required", true);
        }
        if service.text_of("pull_policy") == Some("if_not_present") {
            service.set_json("pull_policy", "missing");
        }
        let Some(build) = service.get_mut("build") else { return };
        if let Some(arguments) = build.get_mut("args") {
            self.inherit(arguments, environment);
            arguments.retain(|argument| !argument.node.is_null());
        }
        if build.filled("dockerfile_inline").is_none() {
            build.set_default("dockerfile", "Dockerfile");
        }
        if let (Some(context), Some(file)) = (build.stated("context"), build.stated("dockerfile"))
            && !paths::is_remote(context)
        {
            self.permits(
                &paths::clean(&Path::new(context).join(file)),
                build.span_of("dockerfile"),
            );
        }
    }

    fn conflict(&mut self, span: Span, message: impl Into<String>) {
        self.report.error(code::CONFLICT, span, message, "keep one of the two");
    }

    fn check_service(&mut self, entry: &Entry) {
        let service = &entry.node;
        if ["image", "build", "provider"].iter().all(|key| service.filled(key).is_none()) {
            let message =
                format!("the service {} has neither `image` nor `build`", quoted(&entry.key));
            self.report.error(
                code::MISSING_FIELD,
                entry.key_span,
                message,
                "add one of them; a variable in `image` may be empty",
            );
        }
        if let Some(mode) = service.filled("network_mode")
            && service.filled("networks").is_some()
        {
            self.conflict(
                mode.key_span,
                "a service has `network_mode` or `networks`, and not both",
            );
        }
        if let Some(build) = service.get("build")
            && build.filled("dockerfile_inline").is_some()
            && let Some(file) = build.filled("dockerfile")
        {
            self.conflict(
                file.key_span,
                "a build has `dockerfile` or `dockerfile_inline`, and not both",
            );
        }
        for key in ["scale", "cpus", "mem_limit", "pids_limit"] {
            if let [Some(own), Some(deployed)] = model::either(service, key)
                && own.typed() != deployed.typed()
            {
                self.conflict(
                    own.span,
                    format!("`{key}` differs from the same setting under `deploy`"),
                );
            }
        }
        let replicas = model::replicas(service);
        if replicas > 1
            && let Some(name) = service.filled("container_name")
        {
            self.conflict(name.key_span, "several replicas cannot share one `container_name`");
        }
        if replicas < 0
            && let Some(scale) = model::setting(service, "scale")
        {
            self.report.error(
                code::VALUE,
                scale.span,
                "the number of replicas is negative",
                "write 0 or more",
            );
        }
        if let Some(kind) = service.items_at(["healthcheck", "test"]).first()
            && !matches!(kind.text(), Some("CMD" | "CMD-SHELL" | "NONE"))
        {
            let message = "a health check's list must start with `CMD`, `CMD-SHELL` or `NONE`";
            self.report.error(code::VALUE, kind.span, message, "put `CMD` before the command");
        }
        let in_memory: HashSet<_> =
            service.items_of("tmpfs").iter().map(model::before_colon).collect();
        for mount in service.items_of("volumes") {
            if mount.text_of("target").is_some_and(|target| in_memory.contains(target)) {
                self.conflict(mount.span, "`tmpfs` mounts something at this target too");
            }
            if mount.text_of("type") == Some("bind") && mount.filled("source").is_none() {
                self.report.error(
                    code::MISSING_FIELD,
                    mount.span,
                    "a bind mount needs `source`",
                    "add `source: ./PATH`",
                );
            }
        }
    }

    fn check_references(&mut self, service: &Node, root: &Node, disabled: &HashSet<String>) {
        let dependencies = model::dependencies(service).into_iter();
        let needed = dependencies.filter(|it| it.is_required || !disabled.contains(it.name));
        let services = needed.map(|it| ("services", (it.name, it.span)));
        let others = SECTIONS[1..].iter().flat_map(|&section| {
            model::uses(service, section).into_iter().map(move |it| (section, it))
        });
        for (section, (name, span)) in services.chain(others) {
            if root.at([section, name]).is_some() || self.must_stop() {
                continue;
            }
            let shown = self.report.quote_text(name, span);
            if section == "services" && disabled.contains(name) {
                let message = format!("{shown} is needed here, and none of its profiles is active");
                self.report.error(
                    code::REFERENCE,
                    span,
                    message,
                    "activate one, or give both services the same profiles",
                );
                continue;
            }
            let names = root.entries_of(section).iter().map(|entry| &*entry.key);
            let otherwise = match section {
                "volumes" => "declare it there; a folder's path starts with `./` or `/`",
                _ => "declare it there",
            };
            let hint = self.report.suggest(name, names, otherwise);
            self.report.error(
                code::REFERENCE,
                span,
                format!("{shown} is not declared under `{section}`"),
                hint,
            );
        }
    }

    fn check_container_names(&mut self, root: &Node) {
        let mut owners = HashMap::new();
        for service in root.entries_of("services") {
            let Some(name) = service.node.stated("container_name") else { continue };
            if let Some(other) = owners.insert(name, &service.key) {
                let message = format!("{} has this `container_name` too", quoted(other));
                self.report.error(
                    code::CONFLICT,
                    service.node.span_of("container_name"),
                    message,
                    "give each its own",
                );
            }
        }
    }

    fn check_cycles(&mut self, root: &Node) {
        let services = root.entries_of("services").iter();
        let mut unvisited: HashMap<_, _> =
            services.clone().map(|it| (&*it.key, model::dependencies(&it.node))).collect();
        for service in services {
            let Some(first) = unvisited.remove(&*service.key) else { continue };
            let mut path = vec![(&*service.key, first)];
            while let Some((_, waiting)) = path.last_mut() {
                let Some(next) = waiting.pop() else {
                    path.pop();
                    continue;
                };
                if let Some(theirs) = unvisited.remove(next.name) {
                    path.push((next.name, theirs));
                } else if let Some(start) = path.iter().position(|(name, _)| *name == next.name) {
                    let names = path[start..].iter().map(|(name, _)| *name).chain([next.name]);
                    let steps: Vec<_> = names.map(quoted).collect();
                    let message = format!(
                        "these depend on one another in a cycle: {:.500}",
                        steps.join(" -> ")
                    );
                    return self.report.error(code::CYCLE, next.span, message, "remove one step");
                }
            }
        }
    }

    fn check_sources(&mut self, root: &Node) {
        for declaration in root.entries_of("secrets").iter().chain(root.entries_of("configs")) {
            let ways = ["file", "environment", "content"]
                .iter()
                .filter(|key| declaration.node.get(key).is_some());
            if ways.count() != 1 && declaration.node.get("external").is_none() {
                let message =
                    format!("{} must come from exactly one place", quoted(&declaration.key));
                self.report.error(
                    code::VALUE,
                    declaration.key_span,
                    message,
                    "give it `file` or `environment`; a config may have `content`",
                );
            }
        }
    }
}

/// Takes out the services whose profiles are not active, and returns their names.
fn take_disabled(root: &mut Node, active: &[String]) -> HashSet<String> {
    let mut disabled = HashSet::new();
    let is_active = |profile: &str| active.iter().any(|it| it == profile || it == "*");
    let Some(services) = root.get_mut("services") else { return disabled };
    services.retain(|service| {
        let is_enabled = service.node.filled("profiles").is_none()
            || service.node.texts_of("profiles").any(is_active);
        if !is_enabled {
            disabled.insert(service.key.to_string());
        }
        is_enabled
    });
    disabled
}

/// Also puts each section in order of name, so that nothing depends on the order of the files.
fn drop_unused(root: &mut Node) {
    for section in SECTIONS {
        let services = root.entries_of("services").iter();
        let used = services.flat_map(|service| model::uses(&service.node, section));
        let used: HashSet<String> = used.map(|(name, _)| name.to_owned()).collect();
        if let Some(Node { value: Value::Map(declared), .. }) = root.get_mut(section) {
            declared.retain(|entry| section == "services" || used.contains(&*entry.key));
            declared.sort_by(|one, other| one.key.cmp(&other.key));
        }
    }
}
