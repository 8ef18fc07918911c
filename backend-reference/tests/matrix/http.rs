//! The same cases through the server, where a planner authorizes the plan and a backend submits it.

use plumbline_admission::Refusal;
use plumbline_contracts::{Diagnostic, RuntimeDomain};
use plumbline_control_plane::{Limits, Server};
use plumbline_runtime::{Binding, Role, Token};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::lab::{Lab, PASSWORD};

/// Submitted over HTTP, `plan` is refused as it was in process, and with its address in portable form.
pub(crate) async fn assert_refused_alike(
    lab: &Lab,
    binding: Binding,
    (domain, plan): (RuntimeDomain, Value),
    refusal: &Refusal,
) {
    let runtime = lab.runtime().await;
    let token = Token::new("relay", [Role::Planner, Role::Backend], None);
    let bearer = format!("Bearer {}", runtime.create_token(token).await.unwrap().expose());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}/ranges/{}", listener.local_addr().unwrap(), lab.name);
    let caller = tokio::task::spawn_blocking(move || submit(&base, &bearer, domain, &plan));
    let server =
        Server::new(runtime, move |_: Option<&Value>| Ok(binding.clone()), Limits::default());
    let mut answer = None;
    server.serve(listener, None, async { answer = Some(caller.await) }).await.unwrap();

    let heard = answer.unwrap().unwrap();
    let expected = refusal.first().diagnostic.portable();
    assert_eq!((&heard.code, &heard.address), (&expected.code, &expected.address), "over HTTP");
    assert!(heard.message.ends_with(&format!("(rule {})", refusal.first().rule)), "{heard:?}");
}

/// Returns the first diagnostic of the refusal, wherever that comes.
fn submit(base: &str, bearer: &str, domain: RuntimeDomain, plan: &Value) -> Diagnostic {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = ureq::Agent::from(config.build());
    let call = |path: &str, body: Option<&Value>| {
        let url = format!("{base}/{path}");
        let answered = match body {
            Some(body) => agent.post(url).header("authorization", bearer).send(body.to_string()),
            None => agent.get(url).header("authorization", bearer).call(),
        };
        let mut response = answered.unwrap();
        let text = response.body_mut().read_to_string().unwrap();
        assert!(!text.contains(PASSWORD), "{path} shows a secret");
        (response.status().as_u16(), serde_json::from_str::<Value>(&text).unwrap())
    };
    let first = |of: &Value| serde_json::from_value::<Diagnostic>(of["diagnostics"][0].clone());

    let (authorized, _) = call("authorizations", Some(&json!({"plans": {domain.as_str(): plan}})));
    let (status, receipt) = call(&format!("operations/{domain}"), Some(plan));
    if authorized == 422 {
        // What cannot be decoded is no request, and gets no receipt.
        assert_eq!((status, &receipt["detail"]), (422, &json!("request validation failed")));
        return first(&receipt["failure"]).unwrap().portable();
    }
    assert_eq!((authorized, status), (200, 200), "{receipt}");
    let (found, operation) =
        call(&format!("operations/{}", receipt["operation_id"].as_str().unwrap()), None);
    if receipt["accepted"] == false {
        assert_eq!(found, 404, "a plan that was not accepted has no operation");
        return first(&receipt).unwrap();
    }
    assert_eq!(
        (&operation["state"], &operation["changed_addresses"]),
        (&json!("failed"), &json!([]))
    );
    first(&operation).unwrap()
}
