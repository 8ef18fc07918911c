//! `exec`, `cp` and `logs` through a server.

use plumbline_control_plane::api::ExecRequest;
use tokio::io::{stderr, stdin, stdout};

use super::Remote;
use crate::args::{Exec, Machine};
use crate::commands::access::{Way, print_log};
use crate::failure::{DONE, Failure, Result};
use crate::terminal;

impl Remote<'_> {
    pub(super) async fn exec(&self, exec: Exec) -> Result<u8> {
        let Machine { range, instance } = &exec.machine;
        self.find(range).await?;
        let mut program = ExecRequest::default();
        (program.argv, program.user, program.cwd) = (exec.command, exec.user, exec.cwd);
        (program.env, program.timeout_seconds) = (exec.env.into_iter().collect(), exec.timeout);
        let status = self.client.exec(range, instance, &program, stdin(), stdout(), stderr()).await;
        status.map_err(|error| match error.status() {
            Some(_) => error.into(),
            None => Failure::from(error).after_the_result(),
        })
    }

    pub(super) async fn copy(&self, from: &str, to: &str) -> Result<u8> {
        let copied = match Way::between(from, to)? {
            Way::In { machine: Machine { range, instance }, from, to } => {
                self.find(&range).await?;
                self.client.copy_in(&range, &instance, from, to).await?
            }
            Way::Out { machine: Machine { range, instance }, from, to } => {
                self.find(&range).await?;
                self.client.copy_out(&range, &instance, from, to).await?
            }
        };
        copied.skipped.iter().for_each(|entry| terminal::tell(entry));
        Ok(DONE)
    }

    pub(super) async fn logs(&self, Machine { range, instance }: &Machine) -> Result<u8> {
        self.find(range).await?;
        print_log(&self.client.logs(range, instance).await?)
    }
}
