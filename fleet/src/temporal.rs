//! All that knows Temporal: one workflow for each order, on its host's task queue, with one activity.
//!
//! The workflow's input is the order and its result is nothing, so its history holds ids and digests alone.

use std::sync::Arc;
use std::time::Duration;

use plumbline_contracts::StateId;
use plumbline_runtime::{Dispatcher, Order, async_trait, causes};
use temporalio_client::errors::WorkflowStartError;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowStartOptions,
};
use temporalio_common::envconfig::{ConfigError, load_client_config_profile};
use temporalio_common::worker::WorkerDeploymentOptions;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, WorkerOptions};

use self::definitions::{Activities, Operation};
use crate::error::{Cause, Error};
use crate::worker::Executor;

/// How long Temporal may take to accept a connection or a workflow.
const ANSWER_WITHIN: Duration = Duration::from_secs(15);
const WORKFLOW_TASKS: usize = 8;
/// How often a running order tells Temporal that its worker is there.
const HEARTBEAT: Duration = Duration::from_secs(2);

/// A connection to Temporal. Cloning it is cheap.
#[derive(Clone)]
pub struct Temporal(Client);

fn task_queue(host: &StateId) -> String {
    format!("plumbline-{host}")
}

impl Temporal {
    /// Connects to `address`. The namespace, TLS and an API key come from Temporal's own `TEMPORAL_*` variables.
    pub async fn connect(address: &str) -> Result<Self, Error> {
        // This error cannot be sent between threads.
        let told = |error: ConfigError| causes(&error);
        let connect = async {
            let mut profile = load_client_config_profile(Default::default(), None).map_err(told)?;
            profile.address = Some(address.to_owned());
            let namespace = profile.namespace.clone().unwrap_or_else(|| "default".to_owned());
            let connection =
                Connection::connect(ConnectionOptions::try_from(profile).map_err(told)?);
            let connection = tokio::time::timeout(ANSWER_WITHIN, connection).await??;
            Ok(Client::new(connection, ClientOptions::new(namespace).build())?)
        };
        let connected: Result<Client, Cause> = connect.await;
        connected
            .map(Self)
            .map_err(|it| Error::new(format!("cannot reach Temporal at {address}"), it))
    }

    /// Gives `executor` the orders of `host`, at most `slots` at once, until `stop` is ready and they have ended.
    pub(crate) async fn work(
        &self,
        host: &StateId,
        executor: Arc<Executor>,
        slots: usize,
        stop: impl Future<Output = ()>,
    ) -> Result<(), Cause> {
        let tuner = TunerHolder::builder()
            .workflow_task_slot_supplier(FixedSizeSlotSupplier::new(WORKFLOW_TASKS))
            .activity_task_slot_supplier(FixedSizeSlotSupplier::new(slots))
            .local_activity_task_slot_supplier(FixedSizeSlotSupplier::new(1))
            .nexus_task_slot_supplier(FixedSizeSlotSupplier::new(1))
            .build();
        let release = env!("CARGO_PKG_VERSION").to_owned();
        let options = WorkerOptions::new(task_queue(host))
            .register_activities(Activities(executor))
            .register_workflow::<Operation>()?
            .deployment_options(WorkerDeploymentOptions::from_build_id(release))
            .tuner(tuner)
            // Otherwise the SDK holds each heartbeat back until four fifths of the timeout have passed.
            .max_heartbeat_throttle_interval(HEARTBEAT)
            .build();
        let runtime = Runtime::from_current_tokio(Default::default())?;
        let mut worker = temporalio_sdk::Worker::new(&runtime, self.0.clone(), options)?;
        let shut_down = worker.shutdown_handle();
        let mut running = std::pin::pin!(worker.run());
        tokio::select! {
            ended = &mut running => return Ok(ended?),
            () = stop => shut_down(),
        }
        Ok(running.await?)
    }
}

#[async_trait]
impl Dispatcher for Temporal {
    async fn dispatch(&self, order: &Order) -> Result<(), Cause> {
        let id = format!("plumbline-{}", order.operation);
        let options = WorkflowStartOptions::new(task_queue(&order.host), id).build();
        let start = self.0.start_workflow(Operation::run, order.clone(), options);
        match tokio::time::timeout(ANSWER_WITHIN, start).await? {
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

#[allow(unreachable_pub, missing_docs, reason = "the SDK's macros make public items")]
mod definitions {
    use std::sync::Arc;
    use std::time::Duration;

    use plumbline_runtime::{Order, causes};
    use temporalio_common::RetryPolicy;
    use temporalio_macros::{activities, workflow, workflow_methods};
    use temporalio_sdk::activities::{ActivityContext, ActivityError};
    use temporalio_sdk::{ActivityOptions, WorkflowContext, WorkflowResult};

    use super::HEARTBEAT;
    use crate::worker::Executor;

    /// After this long without a heartbeat the order is offered again. Only its own host can take it.
    const SILENCE: Duration = HEARTBEAT.saturating_mul(5);
    /// The server's own limit ends an operation. An attempt that outlasts this is only waited for again.
    const ATTEMPT: Duration = Duration::from_secs(24 * 60 * 60);

    #[workflow]
    #[derive(Default)]
    pub struct Operation;

    #[workflow_methods]
    impl Operation {
        #[run]
        pub async fn run(context: &mut WorkflowContext<Self>, order: Order) -> WorkflowResult<()> {
            let options = ActivityOptions::with_start_to_close_timeout(ATTEMPT)
                .heartbeat_timeout(SILENCE)
                .retry_policy(RetryPolicy::builder().maximum_interval(SILENCE).build())
                .build();
            Ok(context.execute_activity(Activities::carry_out, order, options).await?)
        }
    }

    pub struct Activities(pub(crate) Arc<Executor>);

    #[activities]
    impl Activities {
        #[activity]
        pub async fn carry_out(
            self: Arc<Self>,
            context: ActivityContext,
            order: Order,
        ) -> Result<(), ActivityError> {
            let id = order.operation.clone();
            let mut work = tokio::spawn(Arc::clone(&self.0).carry_out(order));
            let ended = loop {
                match tokio::time::timeout(HEARTBEAT, &mut work).await {
                    Ok(ended) => break ended,
                    Err(_) => context.record_heartbeat(()).await?,
                }
            };
            let cause = match ended {
                Ok(Ok(())) => return Ok(()),
                Ok(Err(error)) => causes(&error),
                Err(error) => error.to_string(),
            };
            // The cause stays out of the history.
            tracing::warn!(operation = %id, cause, "the order will be tried again");
            Err(std::io::Error::other("the order has not ended; see the worker's log").into())
        }
    }
}
