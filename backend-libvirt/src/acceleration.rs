//! Whether KVM really runs guests here. Some hosts advertise it and then hang every boot.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant, SystemTime};

use plumbline_fabric::subprocess::boot_id;
use plumbline_node::files::{self, Lock};
use plumbline_node::{Context, Result, programs};
use serde::{Deserialize, Serialize};

use crate::appliance::COMMAND_LINE;
use crate::programs::QEMU;

const TRIAL_DEADLINE: Duration = Duration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(600);

/// Why KVM cannot work, as far as that shows without starting a guest.
pub(crate) fn obstacle() -> Option<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    if !virtualizes(&cpus) {
        return Some("the processor offers no hardware virtualization (vmx or svm)".to_owned());
    }
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.err().map(|error| format!("/dev/kvm cannot be opened: {error}"))
}

/// How the last trial went.
#[derive(Serialize, Deserialize)]
struct Trial {
    boot: Option<String>,
    at: SystemTime,
    fault: Option<String>,
}

impl Trial {
    /// A failure may have come from a busy host, or from another hypervisor that has ended since.
    fn still_holds(&self) -> bool {
        let is_recent = self.at.elapsed().is_ok_and(|age| age < RETRY_AFTER);
        self.boot == boot_id().ok() && (self.fault.is_none() || is_recent)
    }
}

/// Why KVM does not work, if it does not. A kernel is booted to find out.
pub(crate) fn fault(
    cache: &Path,
    kernel: impl FnOnce() -> Option<PathBuf>,
) -> Result<Option<String>> {
    if let Some(obstacle) = obstacle() {
        return Ok(Some(obstacle));
    }
    let _lock = Lock::folder(&cache.join("kvm"))?;
    let record = cache.join("kvm/last-trial.json");
    if let Some(trial) = files::read_record(&record)?.filter(Trial::still_holds) {
        return Ok(trial.fault);
    }
    // A host that runs only images may have no kernel to try; its signs must do.
    let Some(kernel) = kernel() else { return Ok(None) };
    let fault = boot(&kernel, &["-accel", "kvm", "-cpu", "host"], TRIAL_DEADLINE)?;
    let minutes = RETRY_AFTER.as_secs() / 60;
    let fault = fault.map(|fault| format!("{fault} (it is tried again after {minutes} minutes)"));
    let trial = Trial { boot: boot_id().ok(), at: SystemTime::now(), fault };
    files::write_record(&record, &trial)?;
    Ok(trial.fault)
}

fn virtualizes(cpuinfo: &str) -> bool {
    let flags = cpuinfo.lines().filter(|line| line.starts_with("flags"));
    flags.flat_map(str::split_whitespace).any(|flag| flag == "vmx" || flag == "svm")
}

/// Returns what went wrong. Given no root disk, a kernel that has run to the end of its start-up says so and
/// stops QEMU.
fn boot(kernel: &Path, accelerator: &[&str], deadline: Duration) -> Result<Option<String>> {
    let log = tempfile::NamedTempFile::new().doing("make a file for the trial guest's console")?;
    let share = || log.as_file().try_clone().doing("share the trial guest's console");
    let mut qemu = QEMU.command()?;
    qemu.args(accelerator)
        .args(["-machine", "q35", "-m", "256", "-nodefaults", "-no-user-config", "-no-reboot"])
        .args(["-display", "none", "-serial", "stdio", "-append", COMMAND_LINE])
        .arg("-kernel")
        .arg(kernel)
        .stdin(Stdio::null())
        .stdout(share()?)
        .stderr(share()?);
    let mut child = programs::spawn(&mut qemu)?;
    let started = Instant::now();
    while child.try_wait().at("wait for", QEMU.name)?.is_none() {
        if started.elapsed() > deadline {
            child.kill().and_then(|()| child.wait()).at("end", QEMU.name)?;
            return Ok(Some(format!("a trial guest did not boot in {} s", deadline.as_secs())));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    if files::tail(log.path(), 200).contains("Unable to mount root fs") {
        return Ok(None);
    }
    let said = files::tail(log.path(), 2).replace('\n', "; ");
    Ok(Some(format!("a trial guest did not boot: {said}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_processor_flag_counts_as_hardware_virtualization() {
        assert!(virtualizes("flags\t: fpu vmx sse\n"));
        assert!(!virtualizes("model name\t: svm\nflags\t: fpu hypervisor svm_lock\n"));
    }

    #[test]
    fn a_success_holds_until_the_host_restarts_and_a_failure_for_minutes() {
        let holds = |boot: Option<String>, age, fault: Option<&str>| {
            Trial { boot, at: SystemTime::now() - age, fault: fault.map(Into::into) }.still_holds()
        };
        assert!(holds(boot_id().ok(), RETRY_AFTER * 100, None));
        assert!(!holds(Some("another".into()), Duration::ZERO, None));
        assert!(holds(boot_id().ok(), Duration::ZERO, Some("busy")));
        assert!(!holds(boot_id().ok(), RETRY_AFTER * 2, Some("busy")));
    }

    mod guests {
        use super::*;

        #[test]
        fn the_trial_passes_a_kernel_that_boots_and_says_why_another_does_not() {
            let setting = std::env::var_os("PLUMBLINE_KERNEL");
            let kernel = crate::appliance::Kernel::find(setting.as_deref().map(Path::new)).unwrap();
            let fault = |accelerator, seconds| {
                boot(&kernel.path, &["-accel", accelerator], Duration::from_secs(seconds)).unwrap()
            };
            assert_eq!(fault("tcg", 300), None);
            assert_eq!(fault("tcg", 0).unwrap(), "a trial guest did not boot in 0 s");
            assert!(fault("nothing", 300).unwrap().contains("invalid accelerator nothing"));
        }
    }
}
