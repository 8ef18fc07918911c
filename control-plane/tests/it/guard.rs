//! Who may call what, on every route that the OpenAPI document has.

use std::collections::BTreeSet;

use plumbline_control_plane::openapi;
use plumbline_runtime::{Role, Token};
use plumbline_service::Reads;
use reqwest::Method;
use serde_json::{Value, json};

use crate::plane::{Caller, LAB, Plane, Reply, upload, with};

const ROLES: &[Role] = &[Role::Auditor, Role::Backend, Role::Lessee, Role::Operator, Role::Planner];

struct Documented {
    method: Method,
    /// With `default` for the range and the pool.
    path: String,
    /// The same at every path that the route has.
    name: String,
    roles: Vec<Role>,
    responses: Value,
}

fn documented() -> Vec<Documented> {
    let (document, mut all) = (openapi(), Vec::new());
    for (template, methods) in document["paths"].as_object().unwrap() {
        let part = |part| match part {
            "{range}" | "{pool}" => "default",
            parameter if parameter.starts_with('{') => "web",
            plain => plain,
        };
        for (method, operation) in methods.as_object().unwrap() {
            let name = operation["operationId"].as_str().unwrap();
            all.push(Documented {
                method: method.to_uppercase().parse().unwrap(),
                path: template.split('/').map(part).collect::<Vec<_>>().join("/"),
                name: name.trim_end_matches("_default").trim_end_matches("_leased").to_owned(),
                roles: serde_json::from_value(operation["x-roles"].clone()).unwrap(),
                responses: operation["responses"].clone(),
            });
        }
    }
    all
}

impl Documented {
    /// The answer's status, which the document must list.
    async fn answers(&self, caller: &Caller) -> u16 {
        let Self { method, path, responses, .. } = self;
        let Reply { status, headers, body } = Reply::to(caller.request(method.clone(), path)).await;
        assert!(responses.get(status.to_string()).is_some(), "{method} {path}: {status} {body}");
        assert_eq!(headers["cache-control"], "no-store");
        status
    }
}

fn names(wanted: impl Fn(&Documented) -> bool) -> Vec<String> {
    let names: BTreeSet<_> = documented().into_iter().filter(wanted).map(|it| it.name).collect();
    names.into_iter().collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn every_route_wants_a_token_with_its_role_and_its_range() {
    let plane = Plane::new().await;
    let elsewhere = plane.caller("elsewhere", ROLES, Some("another")).await;
    let revoked = plane.caller("revoked", ROLES, None).await;
    revoked.get("/snapshot").await.is(200);
    plane.runtime.revoke_token("revoked").await.unwrap();
    let (id, _) = elsewhere.token.rsplit_once('_').unwrap();
    let strangers = [plane.bearing(""), plane.bearing(&format!("{id}_{:064}", 0)), revoked];
    let mut holders = Vec::new();
    for role in ROLES {
        holders.push((role, plane.caller(&role.to_string(), &[*role], None).await));
    }
    // A new one each time, since a participant may call only so often.
    let participant = async |number: usize| {
        let range = Some(vec!["default".parse().unwrap()]);
        let mut token = Token::new(&format!("pat-{number}"), [Role::Participant], range);
        let participation = token.participation.insert(Default::default());
        participation.instances.insert("web".parse().unwrap());
        participation.may_reset = true;
        plane.bearing(plane.runtime.create_token(token).await.unwrap().expose())
    };

    let mut denied = 0;
    for (number, route) in documented().iter().filter(|it| !it.roles.is_empty()).enumerate() {
        let participant = (&Role::Participant, participant(number).await);
        let place = format!("{} {}", route.method, route.path);
        for stranger in &strangers {
            assert_eq!(route.answers(stranger).await, 401, "{place}");
        }
        for (role, holder) in holders.iter().chain([&participant]) {
            let status = route.answers(holder).await;
            assert_eq!(status == 403, !route.roles.contains(role), "{place} as {role}: {status}");
            assert!(status < 500 && status != 401, "{place} as {role}: {status}");
            denied += usize::from(status == 403);
        }
        // These leave out what the token does not reach.
        let lists = ["/ranges", "/pools", "/seats"].contains(&&*route.path);
        assert_eq!(route.answers(&elsewhere).await, if lists { 200 } else { 403 }, "{place}");
        denied += usize::from(!lists);
    }
    let audit = plane.runtime.store().audit(None, 10_000).await.unwrap();
    assert_eq!(audit.iter().filter(|entry| !entry.allowed).count(), denied);
    assert_eq!(plane.gate.applies(), 0);
}

/// The walk holds the server to its document, and this holds the document to what is promised.
#[test]
fn each_role_has_only_its_own_powers() {
    assert_eq!(
        names(|route| route.roles.is_empty()),
        ["get_openapi", "get_root", "get_ui", "get_ui_file", "live", "ready"]
    );
    assert_eq!(
        names(|route| route.roles.contains(&Role::Participant)),
        ["exec", "get_participation", "open_terminal", "reset_own_range"]
    );
    let powers = |role| {
        let enters = |route: &Documented| route.path.contains("/instances/");
        names(|route| route.roles.contains(&role) && (route.method != Method::GET || enters(route)))
    };
    assert_eq!(powers(Role::Auditor), ["report", "verify"]);
    assert_eq!(powers(Role::Planner), ["authorize", "find_images", "plan"]);
    assert_eq!(
        powers(Role::Backend),
        ["cancel", "submit_evaluation", "submit_orchestration", "submit_provisioning"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_sees_only_its_ranges_and_the_audit_log_sees_who_did_what() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let bob = plane.caller("bob", &[Role::Operator], Some("second")).await;
    assert_eq!(ann.submit(&ann.plan("", LAB).await).await, "succeeded");
    let operation = bob.begin("/ranges/second", &bob.plan("/ranges/second", LAB).await).await;
    assert_eq!(bob.ending(&operation).await, "succeeded");
    bob.post("/destroy", &json!({})).await.is(403);

    let seen = bob.client.ranges().await.unwrap();
    assert_eq!(seen.iter().map(|view| view.range.as_str()).collect::<Vec<_>>(), ["second"]);
    ann.get(&operation).await.says(404, "operation not found");
    let audit = ann.client.audit(Some(&"default".parse().unwrap()), 9).await.unwrap();
    let audit: Vec<_> = audit.iter().map(|it| (&*it.identity, &*it.action, it.allowed)).collect();
    assert_eq!(
        audit,
        [("bob", "destroy", false), ("ann", "submit_provisioning", true), ("ann", "plan", true)]
    );
    let metrics = ann.get("/metrics").await.is(200);
    for line in [
        r#"plumbline_requests_total{route="destroy",status="403"} 1"#,
        r#"plumbline_operations_total{route="submit_provisioning",result="done"} 2"#,
    ] {
        assert!(metrics.as_str().unwrap().contains(line), "{metrics}");
    }
    for file in ["plumbline.db", "plumbline.db-wal"] {
        let stored = std::fs::read(plane.folder.path().join(file)).unwrap();
        let stored = String::from_utf8_lossy(&stored);
        assert!(!stored.contains(&ann.token[ann.token.len() - 64..]) && !stored.contains("flag{"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_caller_cannot_name_a_file_on_the_server() {
    let plane = Plane::new().await;
    let (ann, private) = (plane.operator("ann").await, tempfile::tempdir().unwrap());
    let module = "name: private\nmodule: {id: a/private, version: 1.0.0}\nnodes: {kept-private: {type: switch}}";
    let file = private.path().join("private.yaml");
    std::fs::write(&file, module).unwrap();
    let climb = format!("../../../../../..{}", file.display());

    for name in [file.to_str().unwrap(), &climb] {
        let requests = [
            with(upload(LAB), json!({"scenario": name})),
            json!({"scenario": name, "files": {name: {"text": "overwritten"}}}),
            upload(&LAB.replace("source: page", &format!("source: '{name}'"))),
            upload(&format!("name: lab\nimports: [{{source: 'local:{name}', namespace: it}}]")),
        ];
        for request in requests {
            let answer = ann.post("/plans", &request).await.is(422).to_string();
            assert!(
                !answer.contains("kept-private") && !answer.contains("plumbline-upload"),
                "{answer}"
            );
        }
    }
    assert_eq!(std::fs::read_to_string(file).unwrap(), module);

    let mut sent = upload("name: lab\nimports: [{source: 'local:private.yaml', namespace: it}]");
    sent["files"]["private.yaml"] = json!({"text": module});
    ann.post("/plans", &sent).await.is(200);
}
