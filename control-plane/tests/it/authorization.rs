//! P5: a plan runs only as it was authorized, with the same inputs, against the same revision.

use std::sync::atomic::Ordering;

use plumbline_contracts::{Plan, RuntimeDomain};
use plumbline_runtime::{Binding, Materials, Monitor, Options, Role};
use serde_json::{Value, json};

use crate::plane::{LAB, Plane, SUBMIT, upload, with};

const UNAUTHORIZED: &str = "provisioning plan is not planner-authorized";

fn edited(plan: &Value, from: &str, to: &str) -> Value {
    let text = plan.to_string();
    assert!(text.contains(from), "the plan has no `{from}`");
    serde_json::from_str(&text.replacen(from, to, 1)).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn refuses_a_plan_that_was_edited_after_it_was_authorized() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let plan = ann.plan("", LAB).await;
    let mut shorter = plan.clone();
    shorter["operations"].as_array_mut().unwrap().pop();
    let edits = [
        edited(&plan, "268435456", "536870912"),
        edited(&plan, "flag{hidden}", "flag{forged}"),
        edited(&plan, "/srv/page", "/etc/page"),
        edited(&plan, r#""mode":"closed""#, r#""mode":"open""#),
        shorter,
    ];
    for edit in edits {
        ann.post(SUBMIT, &edit).await.says(403, UNAUTHORIZED);
    }
    ann.post(&format!("/ranges/another{SUBMIT}"), &plan).await.says(403, UNAUTHORIZED);
    assert_eq!((plane.gate.applies(), ann.get("/operations").await.is(200)), (0, json!([])));
    assert_eq!(ann.submit(&plan).await, "succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_authorization_outlives_the_server_but_not_its_inputs_or_its_revision() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let (first, rival) = (ann.plan("", LAB).await, ann.plan("", &LAB.replace("256", "384")).await);
    let plane = plane.restart().await;
    let ann = plane.bearing(&ann.token);

    plane.gate.image.store(1, Ordering::SeqCst);
    ann.post(SUBMIT, &first).await.says(403, "an image, a source file or a secret has changed");
    plane.gate.image.store(0, Ordering::SeqCst);
    assert_eq!(ann.submit(&first).await, "succeeded");
    for stale in [&first, &rival] {
        ann.post(SUBMIT, stale).await.says(409, "runtime.plan-authorization-stale");
    }
    // The name's revisions go on, so an empty range is not the one that the plan was made for.
    ann.post("/destroy", &json!({})).await.is(200);
    ann.post(SUBMIT, &rival).await.is(409);
    assert_eq!(plane.gate.applies(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn only_a_planner_vouches_for_a_plan_made_elsewhere() {
    let plane = Plane::new().await;
    let (ann, planner) =
        (plane.operator("ann").await, plane.caller("pat", &[Role::Planner], None).await);
    let backend = plane.caller("relay", &[Role::Backend], None).await;
    let unauthorized = with(upload(LAB), json!({"reveal": true, "authorize": false}));
    let plan = ann.post("/plans", &unauthorized).await.is(200)["plan"].take();
    let request = json!({"plans": {"provisioning": plan}, "files": upload(LAB)["files"]});

    ann.post("/plans", &request).await.says(403, "only a planner");
    planner.post("/authorizations", &with(request.clone(), json!({"revision": 7}))).await.is(409);
    backend.post(SUBMIT, &plan).await.says(403, UNAUTHORIZED);
    let digest = Plan::from_json(RuntimeDomain::Provisioning, plan.to_string().as_bytes());
    assert_eq!(
        planner.post("/authorizations", &request).await.is(200),
        json!({"revision": 0, "digests": {"provisioning": digest.unwrap().runtime_digest().unwrap()}})
    );
    assert_eq!(backend.submit(&plan).await, "succeeded");
}

#[tokio::test(flavor = "multi_thread")]
async fn plans_that_are_authorized_together_can_be_submitted_in_turn() {
    let plane = Plane::new().await;
    let pat = plane.caller("pat", &[Role::Planner, Role::Backend], None).await;
    let address = "orchestration.story.opening";
    let create =
        json!({"action": "create", "address": address, "resource_type": "story", "payload": {}});
    let story = json!({"operations": [create], "startup_order": [address]});
    let plans = json!({"provisioning": pat.plan("", LAB).await, "orchestration": story});
    pat.post("/authorizations", &json!({"plans": plans, "files": upload(LAB)["files"]}))
        .await
        .is(200);

    assert_eq!(pat.submit(&plans["provisioning"]).await, "succeeded");
    let receipt = pat.post("/operations/orchestration", &story).await.is(200);
    assert_eq!(pat.status(&receipt).await["changed_addresses"], json!([address]));
    pat.post("/operations/orchestration", &story).await.is(409);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plan_shows_no_secret_unless_asked_and_cannot_be_applied_without_them() {
    let plane = Plane::new().await;
    let ann = plane.operator("ann").await;
    let planned = ann.post("/plans", &upload(LAB)).await.is(200);
    assert!(!planned.to_string().contains("flag{hidden}"));
    ann.post(SUBMIT, &planned["plan"]).await.is(403);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_relayed_plan_realizes_what_the_same_plan_does_in_process() {
    let (served, direct) = (Plane::new().await, Plane::new().await);
    let ann = served.operator("ann").await;
    let binding = Binding::new(direct.gate.clone(), Value::Null).unwrap();
    let (name, mut materials) = ("default".parse().unwrap(), Materials::default());
    materials.folder = Some(direct.folder.path().to_owned());
    std::fs::create_dir(direct.folder.path().join("sources")).unwrap();
    std::fs::write(direct.folder.path().join("sources/page"), "a page").unwrap();

    for text in [LAB, &LAB.replace("256", "384").replace("/srv/", "/opt/")] {
        assert_eq!(ann.submit(&ann.plan("", text).await).await, "succeeded");
        let scenario = plumbline_sdl::Reader::new().read_str("lab.sdl.yaml", text).unwrap();
        let mut range = direct.runtime.open(&name, &Monitor::default()).await.unwrap();
        let draft = range.draft(&binding, scenario.into(), &materials).await.unwrap();
        let admitted = range.admit(&binding, draft, Options::default()).await.unwrap();
        let applied = range.apply(admitted).await.unwrap();

        assert_eq!(ann.get("/snapshot").await.is(200), json!(applied.state().stored().snapshot));
        let host = |plane: &Plane| std::fs::read_to_string(plane.host_file("default")).unwrap();
        assert_eq!(host(&served), host(&direct));
    }
}
