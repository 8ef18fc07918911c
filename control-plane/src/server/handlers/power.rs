//! The routes that stop or start a range, or one of its machines.

use plumbline_contracts::{Digest, InstanceName};
use plumbline_service::{Operations, Result};

use crate::server::call::{Answer, Call};
use crate::server::job;

/// The machine that the path names, if it names one.
async fn instance(call: &mut Call) -> Result<Option<InstanceName>> {
    call.require_nothing().await?;
    let name = call.parameter("instance");
    let instance = if name.is_empty() { None } else { Some(call.instance()?) };
    call.take_key(Digest::of(name))?;
    Ok(instance)
}

pub(crate) async fn stop(mut call: Call) -> Answer {
    let instance = instance(&mut call).await?;
    job::run(call, async move |call| {
        call.service.stop(&call.range, instance.as_ref(), &call.monitor).await
    })
    .await
}

pub(crate) async fn start(mut call: Call) -> Answer {
    let instance = instance(&mut call).await?;
    job::run(call, async move |call| {
        call.service.start(&call.range, instance.as_ref(), &call.monitor).await
    })
    .await
}
