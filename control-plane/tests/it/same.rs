//! The service is the same in this process and through a server.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use plumbline_runtime::{Binding, Monitor};
use plumbline_service::request::{Change, Purpose, ScenarioFile};
use plumbline_service::{Local, Service};
use serde_json::Value;

use crate::plane::Plane;

#[tokio::test]
async fn an_apply_observes_a_range_as_often_through_a_server_as_here() {
    let plane = Plane::new().await;
    let binding = Binding::new(Arc::clone(&plane.gate) as _, Value::Null).unwrap();
    let local = Local::new(plane.runtime.clone(), move |_: Option<&Value>| Ok(binding.clone()));
    let client = plane.operator("ann").await.client;
    let file = plane.folder.path().join("lab.sdl.yaml");
    fs::write(&file, "name: lab\nnodes:\n  web: {type: compute}\n").unwrap();
    let apply = async |service: &dyn Service, range: &str| {
        let scenario = plumbline_sdl::Reader::new().read_file(&file).unwrap();
        let change = Change::of(ScenarioFile::new(&file, scenario, Default::default()));
        let (range, monitor) = (range.parse().unwrap(), Monitor::default());
        let planned = service.plan(&range, change, Purpose::Apply, &monitor).await.unwrap();
        assert!(planned.handle.apply(false).await.unwrap().ok);
        plane.gate.observations.swap(0, Ordering::SeqCst)
    };
    assert_eq!([apply(&local, "here").await, apply(&local, "here").await], [1, 2]);
    assert_eq!([apply(&client, "there").await, apply(&client, "there").await], [1, 2]);
}
