//! The suite, on each of plumbline's backends and on some that are faulty.

#![allow(clippy::unwrap_used)]

mod faulty;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plumbline_backend_reference::InProcess;
use plumbline_conformance::Case;
use plumbline_runtime::Backend;

fn setting(key: &str) -> Option<PathBuf> {
    std::env::var_os(key).map(PathBuf::from)
}

async fn passes_all_but<B: Backend + 'static>(skipped: &[Case], backend: impl FnOnce(&Path) -> B) {
    let folder = tempfile::tempdir().unwrap();
    let backend = Arc::new(backend(&folder.path().join("host")));
    let outcome = plumbline_conformance::run(backend, &folder.path().join("store")).await.unwrap();
    assert_eq!(outcome.skipped.iter().map(|(case, _)| *case).collect::<Vec<_>>(), skipped);
    assert!(!skipped.iter().any(|case| outcome.contains(case)), "{outcome}");
    assert_eq!(outcome.passed.len() + skipped.len(), 12, "{outcome}");
}

#[tokio::test]
async fn the_simulation_conforms_and_skips_the_cases_that_run_commands() {
    let skipped = [Case::FileContent, Case::KeepsRunning, Case::FileDrift];
    passes_all_but(&skipped, |folder| InProcess::new(folder)).await;
}

mod containers {
    use plumbline_backend_reference::{Oci, OciConfig};

    #[tokio::test]
    async fn the_oci_driver_conforms() {
        let mut config = OciConfig::default();
        config.busybox = super::setting("PLUMBLINE_BUSYBOX");
        super::passes_all_but(&[], |folder| Oci::new(folder, config).unwrap()).await;
    }
}

mod guests {
    use plumbline_backend_libvirt::{Config, Libvirt, Mode};

    use super::*;

    async fn conforms(mode: Mode) {
        let mut config = Config::default();
        let shared = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cache");
        (config.mode, config.cache) = (mode, Some(setting("PLUMBLINE_CACHE").unwrap_or(shared)));
        (config.kernel, config.busybox) =
            (setting("PLUMBLINE_KERNEL"), setting("PLUMBLINE_BUSYBOX"));
        passes_all_but(&[], |folder| Libvirt::new(folder, config).unwrap()).await;
    }

    #[tokio::test]
    async fn libvirt_conforms_in_generic_mode() {
        conforms(Mode::Generic).await;
    }

    #[tokio::test]
    async fn libvirt_conforms_in_appliance_mode() {
        conforms(Mode::TechvaultAppliance).await;
    }
}
