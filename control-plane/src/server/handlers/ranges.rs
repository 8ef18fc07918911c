//! The routes that observe or change a range with no new plan.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use plumbline_contracts::{Digest, InstanceName};
use plumbline_runtime::CheckpointName;
use plumbline_service::request::{ForkRequest, ResetTo};
use plumbline_service::{Error, Operations, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::server::call::{Answer, Call};
use crate::server::job;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Named {
    /// The checkpoint. With none it is the default one.
    #[schemars(with = "Option<plumbline_contracts::RangeName>")]
    name: Option<CheckpointName>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct CheckpointQuery {
    /// The checkpoint. With none it is the default one.
    #[schemars(with = "Option<plumbline_contracts::RangeName>")]
    name: Option<CheckpointName>,
    /// Save drift in the machines too, and do not refuse it.
    as_is: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct ResetQuery {
    /// The checkpoint. With none it is the default one, and a range that has no checkpoint at all is rebuilt.
    #[schemars(with = "Option<plumbline_contracts::RangeName>")]
    name: Option<CheckpointName>,
    /// Build the range again from its plan, whatever checkpoints it has.
    rebuild: bool,
    /// Reset only this machine.
    instance: Option<InstanceName>,
}

/// The query. A name in a body would be missed, and the default one hit in its place.
async fn query<T: DeserializeOwned>(call: &Call) -> Result<T> {
    if call.has_body().await? {
        return Err(Error::invalid("this route takes no body; write `?name=NAME`"));
    }
    call.query()
}

/// The start of what tells one request from another. No checkpoint's name has a space.
fn text(name: Option<&CheckpointName>) -> &str {
    name.map_or("", CheckpointName::as_str)
}

pub(crate) async fn verify(call: Call) -> Answer {
    call.require_nothing().await?;
    job::run(call, async |call| call.service.verify(&call.range, &call.monitor).await).await
}

pub(crate) async fn destroy(mut call: Call) -> Answer {
    call.require_nothing().await?;
    call.take_key(Digest::of(""))?;
    job::run(call, async |call| call.service.destroy(&call.range, &call.monitor).await).await
}

pub(crate) async fn restart(mut call: Call) -> Answer {
    call.require_nothing().await?;
    let instance = call.instance()?;
    call.take_key(Digest::of(instance.as_str()))?;
    job::run(call, async move |call| {
        call.service.restart(&call.range, &instance, &call.monitor).await
    })
    .await
}

pub(crate) async fn replace(mut call: Call) -> Answer {
    call.require_nothing().await?;
    let instance = call.instance()?;
    call.take_key(Digest::of(instance.as_str()))?;
    job::run(call, async move |call| {
        call.service.replace(&call.range, &instance, &call.monitor).await
    })
    .await
}

pub(crate) async fn checkpoint(mut call: Call) -> Answer {
    let CheckpointQuery { name, as_is } = query(&call).await?;
    let how = if as_is { " as it is" } else { "" };
    call.take_key(Digest::of([text(name.as_ref()), how].concat()))?;
    job::run(call, async move |call| {
        if as_is {
            call.service.checkpoint_as_is(&call.range, name.as_ref(), &call.monitor).await
        } else {
            call.service.checkpoint(&call.range, name.as_ref(), &call.monitor).await
        }
    })
    .await
}

pub(crate) async fn delete_checkpoint(call: Call) -> Answer {
    let Named { name } = query(&call).await?;
    call.run(async move |call| {
        call.service.delete_checkpoint(&call.range, name.as_ref(), &call.monitor).await
    })
    .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(crate) async fn reset(mut call: Call) -> Answer {
    let ResetQuery { name, rebuild, instance } = query(&call).await?;
    let what = if rebuild { "a rebuild" } else { text(name.as_ref()) };
    let of = instance.as_ref().map(|it| format!(" of {it}")).unwrap_or_default();
    let request = Digest::of([what, &of].concat());
    let to = match (name, rebuild) {
        (Some(_), true) => return Err(Error::invalid("give `name` or `rebuild`, and not both")),
        (Some(name), false) => ResetTo::Checkpoint(name),
        (None, true) => ResetTo::Plan,
        (None, false) => ResetTo::Default,
    };
    call.take_key(request)?;
    job::run(call, async move |call| match &instance {
        Some(it) => call.service.reset_instance(&call.range, it, &to, &call.monitor).await,
        None => call.service.reset(&call.range, &to, &call.monitor).await,
    })
    .await
}

pub(crate) async fn fork(call: Call) -> Answer {
    if call.parts.uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(Error::invalid("this route takes no query; name the checkpoint in the body"));
    }
    let request: ForkRequest = call.json().await?;
    job::run(call, async move |call| call.service.fork(&call.range, &request, &call.monitor).await)
        .await
}
