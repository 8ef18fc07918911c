//! The OpenAPI document, made from the route table and the types that travel.

use axum::http::Method;
use plumbline_contracts::{Contract, InstanceName, OperationId, RangeName};
use plumbline_service::{Problem, Scope, Verb};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::route::{Content, Route};
use super::routes::route;
use crate::api::{Event, Health};

const SCHEMAS: &str = "#/components/schemas/";

/// The server's OpenAPI 3.1 document. Each operation lists the roles that may call it in `x-roles`.
pub fn openapi() -> Value {
    let settings = SchemaSettings::draft2020_12();
    let mut types =
        settings.with(|it| it.definitions_path = "/components/schemas".into()).into_generator();
    let mut paths = json!({});
    for verb in Verb::all() {
        let route = route(verb);
        for path in route.paths(verb) {
            paths[&path][route.method.as_str().to_lowercase()] =
                operation(verb, &route, &path, &mut types);
        }
    }
    let mut schemas = types.take_definitions(true);
    Contract::ALL.iter().for_each(|contract| embed(*contract, &mut schemas));
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "plumbline",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "The range `default` is served at the root, and any range under `/ranges/{range}`.",
        },
        "paths": paths,
        "components": {
            "schemas": schemas,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    })
}

fn operation(verb: Verb, route: &Route, path: &str, types: &mut SchemaGenerator) -> Value {
    let place = match verb.rule().scope {
        Scope::Range if path.starts_with("/pools/") => "_leased",
        Scope::Range if !path.starts_with("/ranges/") => "_default",
        _ => "",
    };
    let is_for_a_machine = route.is_also_for_a_machine && path.contains("{instance}");
    let machine = if is_for_a_machine { "_instance" } else { "" };
    let mut operation = json!({
        "operationId": format!("{}{machine}{place}", verb.name()),
        "summary": route.summary,
        "parameters": parameters(verb, route, path, types),
        "responses": responses(verb, route, types),
        "security": if verb.rule().roles.is_empty() { json!([]) } else { json!([{"token": []}]) },
        "x-roles": verb.rule().roles_for(path.contains("{lease}")),
    });
    if let Some(body) = route.takes {
        operation["requestBody"] = json!({"required": true, "content": content(&[body], types)});
    }
    operation
}

fn parameters(verb: Verb, route: &Route, path: &str, types: &mut SchemaGenerator) -> Vec<Value> {
    let in_path = [
        ("range", types.subschema_for::<RangeName>()),
        ("pool", types.subschema_for::<RangeName>()),
        ("lease", types.subschema_for::<OperationId>()),
        ("instance", types.subschema_for::<InstanceName>()),
        ("operation", types.subschema_for::<OperationId>()),
        ("file", types.subschema_for::<String>()),
        ("run", schemars::json_schema!({"type": "string", "pattern": "^([0-9]+|last)$"})),
    ];
    let mut parameters: Vec<_> = in_path
        .into_iter()
        .filter(|(name, _)| path.contains(&format!("{{{name}}}")))
        .map(|(name, schema)| json!({"name": name, "in": "path", "required": true, "schema": schema}))
        .collect();
    let query = route.query.map(|schema| schema(types).to_value()).unwrap_or_default();
    for (name, schema) in query["properties"].as_object().into_iter().flatten() {
        let required = query["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        parameters
            .push(json!({"name": name, "in": "query", "required": required, "schema": schema}));
    }
    if route.journals || verb == Verb::Lease {
        let key = json!({"type": "string", "pattern": "^[!-~]{1,256}$"});
        parameters.push(json!({"name": "Idempotency-Key", "in": "header", "schema": key}));
    }
    if route.journals {
        let prefer = json!({"type": "string", "examples": ["respond-async"]});
        parameters.push(json!({"name": "Prefer", "in": "header", "schema": prefer}));
    }
    parameters
}

fn responses(verb: Verb, route: &Route, types: &mut SchemaGenerator) -> Value {
    let guarded = !verb.rule().roles.is_empty();
    let problems = [
        ("400", route.method != Method::GET, "The body broke off"),
        ("401", guarded, "The token is missing or unknown"),
        ("403", guarded, "The token lacks the role or the range, or the plan is not authorized"),
        ("404", true, "There is no such range, operation, machine, run, pool or lease"),
        ("409", guarded, "The request conflicts with the range's state, or with its key"),
        ("413", true, "The body is over the limit"),
        ("422", guarded, "The request is not valid, or admission or the backend refused it"),
        ("429", verb.rule().audited, "The token has too much work pending"),
        ("503", true, "The server is overloaded, out of time, shutting down or unable to store"),
    ];
    let problem = content(&[super::route::json::<Problem>()], types);
    let mut responses = json!({});
    for (status, _, description) in problems.into_iter().filter(|(_, possible, _)| *possible) {
        responses[status] = json!({"description": description, "content": problem});
    }
    if route.gives.is_empty() {
        let (status, description) = match verb {
            Verb::GetRoot => ("303", "The page is at `/ui`"),
            Verb::OpenTerminal => ("101", "The WebSocket is open"),
            Verb::Cancel => ("202", "It is asked for"),
            _ => ("204", "Done"),
        };
        responses[status] = json!({"description": description});
    } else {
        responses["200"] = json!({"description": "Done", "content": content(&route.gives, types)});
    }
    if route.journals {
        let receipt = content(&[Content::Contract(Contract::Receipt)], types);
        responses["202"] = json!({"description": "Journalled, and running", "content": receipt});
    }
    match verb {
        Verb::Destroy => responses["204"] = json!({"description": "It was already gone"}),
        Verb::Ready => {
            let health = content(&[super::route::json::<Health>()], types);
            responses["503"] = json!({"description": "Not ready", "content": health});
        }
        _ => {}
    }
    responses
}

fn content(contents: &[Content], types: &mut SchemaGenerator) -> Value {
    let media = contents.iter().map(|content| match content {
        Content::Json(schema) => ("application/json", json!({"schema": schema(types)})),
        Content::Contract(contract) => {
            ("application/json", json!({"schema": {"$ref": format!("{SCHEMAS}{contract}")}}))
        }
        // OpenAPI 3.1 has no word for the items of a stream.
        Content::Events => {
            ("text/event-stream", json!({"x-data-schema": types.subschema_for::<Event>()}))
        }
        Content::Raw(media) => (*media, json!({})),
    });
    media.map(|(media, described)| (media.to_owned(), described)).collect()
}

/// Adds a contract's published schema. Its definitions take its name in front, so that none collides.
fn embed(contract: Contract, schemas: &mut Map<String, Value>) {
    let text = contract.schema().to_value().to_string();
    let text = text.replace("\"#/$defs/", &format!("\"{SCHEMAS}{contract}."));
    let mut schema: Map<String, Value> = serde_json::from_str(&text).expect("it was JSON before");
    schema.remove("$schema");
    if let Some(Value::Object(definitions)) = schema.remove("$defs") {
        schemas
            .extend(definitions.into_iter().map(|(name, it)| (format!("{contract}.{name}"), it)));
    }
    schemas.insert(contract.to_string(), schema.into());
}
