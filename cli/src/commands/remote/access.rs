//! `exec`, `cp` and `logs` through a server.

use plumbline_contracts::RangeName;
use plumbline_control_plane::api::ExecRequest;
use plumbline_control_plane::client::{Client, Error};
use plumbline_runtime::pool::PoolError;
use tokio::io::{stderr, stdin, stdout};

use super::Remote;
use crate::args::{Exec, Machine, Through};
use crate::commands::access::{Way, pool_of, print_log, require_copy};
use crate::failure::{DONE, Failure, Result};
use crate::terminal;

type Answer<T> = std::result::Result<T, Error>;

impl Remote<'_> {
    /// Makes `call` with the client that reaches `range`.
    async fn reach<T>(
        &self,
        range: &RangeName,
        Through { lease }: &Through,
        call: impl AsyncFnOnce(&Client) -> Answer<T>,
    ) -> Result<Answer<T>> {
        let Some(lease) = lease else {
            let answer = call(&self.client).await;
            if answer.as_ref().is_err_and(|error| error.status() == Some(404)) {
                self.find(range).await?;
            }
            return Ok(answer);
        };
        let client = self.client.through(&pool_of(range)?, lease);
        let status = client.status(range).await?.ok_or(PoolError::NoSuchLease)?;
        require_copy(range, &status.range.range)?;
        Ok(call(&client).await)
    }

    pub(super) async fn exec(&self, exec: Exec) -> Result<u8> {
        let Machine { range, instance } = &exec.machine;
        let mut program = ExecRequest::default();
        (program.argv, program.user, program.cwd) = (exec.command, exec.user, exec.cwd);
        (program.env, program.timeout_seconds) = (exec.env.into_iter().collect(), exec.timeout);
        let run = async |it: &Client| {
            it.exec(range, instance, &program, stdin(), stdout(), stderr()).await
        };
        self.reach(range, &exec.through, run).await?.map_err(|error| match error.status() {
            Some(_) => error.into(),
            None => Failure::from(error).after_the_result(),
        })
    }

    pub(super) async fn copy(&self, from: &str, to: &str, through: &Through) -> Result<u8> {
        let copied = match Way::between(from, to)? {
            Way::In { machine: Machine { range, instance }, from, to } => {
                self.reach(&range, through, async |it| {
                    it.copy_in(&range, &instance, from, to).await
                })
                .await??
            }
            Way::Out { machine: Machine { range, instance }, from, to } => {
                self.reach(&range, through, async |it| {
                    it.copy_out(&range, &instance, from, to).await
                })
                .await??
            }
        };
        copied.skipped.iter().for_each(|entry| terminal::tell(entry));
        Ok(DONE)
    }

    pub(super) async fn logs(
        &self,
        Machine { range, instance }: &Machine,
        through: &Through,
    ) -> Result<u8> {
        print_log(&self.reach(range, through, async |it| it.logs(range, instance).await).await??)
    }
}
