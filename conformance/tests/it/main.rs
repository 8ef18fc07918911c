//! The suite, on each of plumbline's backends and on some that are faulty.

#![allow(clippy::unwrap_used)]

mod faulty;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use plumbline_backend_reference::InProcess;
use plumbline_runtime::Backend;

fn setting(key: &str) -> Option<PathBuf> {
    std::env::var_os(key).map(PathBuf::from)
}

async fn passes<B: Backend + 'static>(backend: impl FnOnce(&Path) -> B) {
    let folder = tempfile::tempdir().unwrap();
    let backend = Arc::new(backend(&folder.path().join("host")));
    match plumbline_conformance::run(backend, &folder.path().join("store")).await {
        Ok(cases) => assert_eq!(cases.len(), 7, "{cases:?}"),
        Err(failure) => panic!("{failure}"),
    }
}

#[tokio::test]
async fn the_simulation_conforms() {
    passes(|folder| InProcess::new(folder)).await;
}

mod containers {
    use plumbline_backend_reference::{Oci, OciConfig};

    #[tokio::test]
    async fn the_oci_driver_conforms() {
        let mut config = OciConfig::default();
        config.busybox = super::setting("PLUMBLINE_BUSYBOX");
        super::passes(|folder| Oci::new(folder, config).unwrap()).await;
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
        passes(|folder| Libvirt::new(folder, config).unwrap()).await;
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
