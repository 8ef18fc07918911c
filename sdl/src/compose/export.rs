//! Writes the model as JSON: as Docker Compose prints it, or as a file that needs no other.

use serde_json::{Value as Json, json};

use super::grammar::{INSPECT, ROOT, SECTIONS};
use super::lower::source_name;
use super::model::{self, plain};
use super::shape::Shape;
use super::{Project, secret_words};
use crate::tree::{Node, Value};

/// Without extensions, and without the fields that Go leaves out for being zero.
fn printed(node: &Node, shape: Shape) -> Json {
    let is_printed = |key: &str, value: &Node| {
        let Some(field) = shape.field(key) else { return false };
        match (key, field.shape.long()) {
            (_, Shape::Words | Shape::Record(_)) => !value.is_null(),
            ("external", _) => value.typed() != Some("false"),
            ("create_host_path", _) => value.typed() == Some("false"),
            ("init" | "required" | "enable_ipv4" | "enable_ipv6", _) => true,
            ("scale" | "replicas" | "retries" | "max_attempts", _) => true,
            (_, Shape::Flag | Shape::Integer | Shape::Number | Shape::Size) => {
                !matches!(value.typed(), Some("false" | "0" | "0.0"))
            }
            _ => !value.is_empty(),
        }
    };
    match (&node.value, shape.long()) {
        (Value::Map(entries), Shape::Record(_) | Shape::Named(_)) => {
            let is_record = matches!(shape.long(), Shape::Record(_));
            let kept = entries.iter().filter(|it| !is_record || is_printed(&it.key, &it.node));
            kept.map(|it| (it.key.to_string(), printed(&it.node, shape.member(&it.key)))).collect()
        }
        (Value::List(items), _) => items.iter().map(|item| printed(item, shape.item())).collect(),
        _ => plain(node),
    }
}

fn members(json: Option<&mut Json>) -> impl Iterator<Item = (&String, &mut Json)> {
    json.and_then(Json::as_object_mut).into_iter().flatten()
}

pub(super) fn config(project: &Project) -> Json {
    let root = &project.model;
    let mut config = printed(root, ROOT);
    config["name"] = project.name().into();
    for extension in root.entries().iter().filter(|entry| entry.key.starts_with("x-")) {
        config[&*extension.key] = plain(&extension.node);
    }
    let services = root.entries_of("services").iter();
    config["services"] =
        services.map(|it| (it.key.to_string(), service_config(&it.node))).collect();
    for &section in &SECTIONS[1..] {
        for (name, declaration) in members(config.get_mut(section)) {
            if let Some(theirs) = declaration.pointer_mut("/external/name").map(Json::take) {
                declaration["name"] = theirs;
                declaration["external"] = true.into();
            }
            if declaration["name"].is_null() {
                let is_external = declaration["external"] == true;
                declaration["name"] =
                    if is_external { name.clone() } else { format!("{}_{name}", project.name()) }
                        .into();
            }
            if section == "networks" && declaration["ipam"].is_null() {
                declaration["ipam"] = json!({});
            }
        }
    }
    config
}

fn service_config(service: &Node) -> Json {
    let mut config = printed(service, super::grammar::SERVICE);
    for key in ["command", "entrypoint"] {
        config[key] = config[key].take();
    }
    for implied in model::dependencies(service) {
        let entry = &mut config["depends_on"][implied.name];
        if entry.is_null() {
            *entry = json!({"condition": implied.condition, "required": true});
        }
        if implied.is_tied {
            entry["restart"] = true.into();
        }
    }
    for key in ["labels", "annotations", "sysctls"] {
        for (_, value) in members(config.get_mut(key)).filter(|(_, value)| value.is_null()) {
            *value = "".into();
        }
    }
    let gpus = config.pointer_mut("/deploy/resources/reservations/devices");
    for request in
        gpus.and_then(Json::as_array_mut).into_iter().flatten().filter(|it| it.is_object())
    {
        if request["count"] == "all"
            || request["count"].is_null() && request["device_ids"].is_null()
        {
            request["count"] = (-1).into();
        }
    }
    if config["gpus"] == "all" {
        config["gpus"] = json!([{"count": -1}]);
    }
    if let Some(Json::Array(hosts)) = config.get_mut("extra_hosts") {
        hosts.sort_by_key(Json::to_string);
    }
    if let Some(Json::Object(deploy)) = config.get_mut("deploy") {
        deploy.extend(service.get("scale").map(|scale| ("replicas".into(), plain(scale))));
        deploy.entry("resources").or_insert(json!({}));
        deploy.entry("placement").or_insert(json!({}));
    }
    config
}

pub(super) fn portable(project: &Project) -> String {
    let mut root = project.model.clone();
    root.retain(|entry| ROOT.field(&entry.key).is_some() || &*entry.key == INSPECT);
    root.set_json("name", project.name());
    for service in root.entries_of_mut("services") {
        let name = &*service.key;
        let fields = &mut service.node;
        fields.set_json("image", project.image_of(name, fields));
        fields.set_json("pull_policy", "never");
        for key in ["build", "profiles", "label_file"] {
            fields.remove(key);
        }
        if let Some(dependencies) = fields.get_mut("depends_on") {
            dependencies.retain(|it| project.model.at(["services", &it.key]).is_some());
        }
        if let Some(variables) = fields.get_mut("environment") {
            variables.retain(|variable| !variable.node.is_null());
        }
        for mount in fields.get_mut("volumes").map_or(&mut [][..], Node::items_mut) {
            if mount.text_of("type") == Some("bind") {
                let source = source_name(name, mount.text_of("target").unwrap_or_default());
                mount.set_json("source", format!("./sources/{source}"));
            }
        }
    }
    for section in ["secrets", "configs"] {
        for declaration in
            root.entries_of_mut(section).iter_mut().filter(|it| it.node.get("file").is_some())
        {
            let source = source_name(section, &declaration.key);
            declaration.node.set_json("file", format!("./sources/{source}"));
        }
    }
    let mut json = plain(&root);
    for service in root.entries_of("services") {
        for (list, index) in secret_words::of(&service.node) {
            let pointer = format!("/{}/{index}", secret_words::place(list).join("/"));
            if let Some(Json::String(word)) = json["services"][&*service.key].pointer_mut(&pointer)
            {
                word.insert_str(0, secret_words::MARK);
            }
        }
    }
    as_yaml(&json)
}

/// JSON is YAML, once the characters that YAML forbids or takes for line breaks are escaped too.
fn as_yaml(json: &Json) -> String {
    let mut text = String::new();
    for character in format!("{json:#}\n").chars() {
        match character {
            '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                text += &format!("\\u{:04x}", u32::from(character));
            }
            _ => text.push(character),
        }
    }
    text
}
