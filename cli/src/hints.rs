//! The command or the flag behind each way out that a library names.

use plumbline_contracts::{Fix, printable};

/// `place` is where the command looked for ranges.
pub(crate) fn hint(fix: &Fix, place: &str) -> String {
    printable(&match fix {
        Fix::SetVariable(name) => format!("pass `--var {name}=VALUE`"),
        Fix::DescribeOnly(concern) => {
            format!("pass `--describe-only {concern}` to record it without building it")
        }
        Fix::RebindDescribingOnly(concern) => {
            format!("pass `--describe-only {concern} --rebind` to record it without building it")
        }
        Fix::Restart { range, instance } => format!("run `plumbline restart {range} {instance}`"),
        Fix::Start { range, instance: None } => format!("run `plumbline start {range}`"),
        Fix::Start { range, instance: Some(it) } => format!("run `plumbline start {range} {it}`"),
        Fix::CancelRun => "`plumbline run RANGE --cancel` ends a run".to_owned(),
        Fix::AddImage(name) => format!("run `plumbline image add {name} FILE|URL`"),
        Fix::ListRanges => format!("`plumbline list` shows the ranges {place}"),
        Fix::StartScenario => "`plumbline init` writes a first scenario".to_owned(),
        Fix::ResetVariables => "pass `--reset-vars`".to_owned(),
        Fix::RevealSecrets => {
            "`plumbline plan --json --reveal` prints a plan with its secrets".to_owned()
        }
        Fix::BindPlan => "pass `--bind`".to_owned(),
        Fix::RebindRange => "pass `--rebind`".to_owned(),
        Fix::Rebuild => "pass `--rebuild` to `plumbline reset`".to_owned(),
        Fix::SaveAsIs => "pass `--as-is` to save the drift too".to_owned(),
        Fix::RunAsIs => "pass `--as-is` to run it all the same".to_owned(),
        Fix::GiveLease => "pass `--lease LEASE`".to_owned(),
        Fix::Replace => "`plumbline replace RANGE INSTANCE` makes the machine anew".to_owned(),
        Fix::RestartOrReplace => "for a change inside a machine that an apply does not undo, run \
            `plumbline restart RANGE INSTANCE`, or else `plumbline replace RANGE INSTANCE`"
            .to_owned(),
        Fix::Exec => "use `plumbline shell RANGE INSTANCE`".to_owned(),
        Fix::ShowStatus => "`plumbline status RANGE` shows its machines".to_owned(),
        Fix::UseReserve => "`plumbline destroy RANGE` removes a range".to_owned(),
        Fix::Prune => "`plumbline prune` removes what no range owns".to_owned(),
        Fix::ReplaceImage => "pass `--replace`".to_owned(),
        Fix::ListImages => "`plumbline image list` shows the images".to_owned(),
        Fix::ListOperations => "`plumbline operations RANGE` shows how it ended".to_owned(),
        Fix::TrustServer => "give its authority as `--server-ca FILE`".to_owned(),
        Fix::ForcePool => "pass `--force`".to_owned(),
        Fix::ListPools => "`plumbline pool list` shows the pools".to_owned(),
        Fix::PrintPublicKey => "`plumbline attest --public-key` prints the signer's key".to_owned(),
        Fix::SetBusybox => "pass `--busybox FILE`".to_owned(),
        Fix::SetBootDeadline => "pass a larger `--boot-deadline-seconds N`".to_owned(),
        Fix::PinImage => "pass `--sha256 HEX`".to_owned(),
        Fix::SetKernel => "pass `--kernel FILE`".to_owned(),
        Fix::SetLibvirt => "change `--connect`, or leave it out".to_owned(),
        Fix::SetEngine => "change `--socket`, or leave it out".to_owned(),
        Fix::UseContainers => "pass `--backend oci`".to_owned(),
        Fix::UseVirtualMachines => "pass `--backend libvirt`".to_owned(),
        Fix::Overcommit => "pass `--overcommit` to try anyway".to_owned(),
        Fix::SetDatabase => "pass `--database URL`".to_owned(),
        Fix::MoveStore => "run `plumbline move-store`".to_owned(),
        Fix::ListHosts => "`plumbline hosts list` shows the hosts".to_owned(),
        Fix::RenameHost => "pass another `--name`".to_owned(),
        Fix::AbandonHost => "`plumbline hosts abandon HOST` gives its ranges up".to_owned(),
        Fix::StartWorker => "run `plumbline worker` on the host".to_owned(),
        Fix::SetFleetKey => "give the worker the replicas' `--fleet-key`".to_owned(),
    })
}
