//! Whether KVM really runs guests here. Some hosts advertise it and then hang every boot.

use std::fs::{self, File};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::daemon::boot_id;
use crate::error::{Context, Result};
use crate::files::{self, Lock};
use crate::programs::QEMU;

const TRIAL_DEADLINE: Duration = Duration::from_secs(30);

/// Why KVM cannot work, as far as that shows without starting a guest.
pub(crate) fn obstacle() -> Option<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    if !virtualizes(&cpus) {
        return Some("the processor offers no hardware virtualization (vmx or svm)".to_owned());
    }
    let device = File::options().read(true).write(true).open("/dev/kvm");
    device.err().map(|error| format!("/dev/kvm cannot be opened: {error}"))
}

/// Why KVM does not work, if it does not. A kernel is booted to find out, once per boot of the host.
pub(crate) fn fault(
    cache: &Path,
    kernel: impl FnOnce() -> Option<std::path::PathBuf>,
) -> Result<Option<String>> {
    if let Some(obstacle) = obstacle() {
        return Ok(Some(obstacle));
    }
    let _lock = Lock::folder(&cache.join("kvm"))?;
    let (record, boot) = (cache.join("kvm/trial.json"), boot_id());
    let works = match files::read_record::<(Option<String>, bool)>(&record)? {
        Some((tried, works)) if tried == boot => works,
        _ => {
            // A host that runs only images may have no kernel to try; its signs must do.
            let Some(kernel) = kernel() else { return Ok(None) };
            let works = boots(&kernel, "kvm", TRIAL_DEADLINE)?;
            files::write_record(&record, &(boot, works))?;
            works
        }
    };
    Ok((!works).then(|| "a trial guest did not boot under it".to_owned()))
}

fn virtualizes(cpuinfo: &str) -> bool {
    let flags = cpuinfo.lines().filter(|line| line.starts_with("flags"));
    flags.flat_map(str::split_whitespace).any(|flag| flag == "vmx" || flag == "svm")
}

/// Given no root disk, a kernel that has run to the end of its start-up says so and stops QEMU.
fn boots(kernel: &Path, accelerator: &str, deadline: Duration) -> Result<bool> {
    let console = tempfile::tempfile().doing("make a file for the trial guest's console")?;
    let mut qemu = QEMU.command()?;
    qemu.args(["-accel", accelerator, "-m", "256", "-nodefaults", "-no-user-config", "-no-reboot"])
        .args(["-display", "none", "-serial", "stdio", "-append", "console=ttyS0 panic=-1 quiet"])
        .arg("-kernel")
        .arg(kernel)
        .stdin(Stdio::null())
        .stdout(console.try_clone().doing("share the trial guest's console")?)
        .stderr(Stdio::null());
    let (mut child, started) = (qemu.spawn().at("run", QEMU.name)?, Instant::now());
    while child.try_wait().at("wait for", QEMU.name)?.is_none() {
        if started.elapsed() > deadline {
            child.kill().at("end", QEMU.name)?;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let console = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&console));
    Ok(files::tail(Path::new(&console), 200).contains("Unable to mount root fs"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_processor_flag_counts_as_hardware_virtualization() {
        assert!(virtualizes("flags\t: fpu vmx sse\n"));
        assert!(!virtualizes("model name\t: svm\nflags\t: fpu hypervisor svm_lock\n"));
    }

    mod guests {
        use super::*;

        #[test]
        fn the_trial_passes_a_kernel_that_boots_and_fails_one_that_stalls() {
            let setting = std::env::var_os("PLUMBLINE_KERNEL");
            let kernel = crate::appliance::Kernel::find(setting.as_deref().map(Path::new)).unwrap();
            assert!(boots(&kernel.path, "tcg", Duration::from_secs(300)).unwrap());
            assert!(!boots(&kernel.path, "tcg", Duration::ZERO).unwrap());
        }
    }
}
