//! Keeps an image's own network managers off the NICs whose addresses are planned.
//!
//! Left alone, they ask for addresses by DHCP, and remove all others when that fails.

use std::path::Path;

use crate::disk::{self, Access};
use crate::failure::Result;
use crate::process::{command, run};
use crate::wire::Nic;

/// It comes before whatever netplan writes, and the first file that matches wins.
const NETWORKD: &str = "/etc/systemd/network/00-plumbline.network";
const NETWORK_MANAGER: &str = "/etc/NetworkManager/conf.d/90-plumbline.conf";
pub(crate) const FILES: [&str; 2] = [NETWORKD, NETWORK_MANAGER];

/// Has them leave every NIC alone, but for those of `nics` that have no planned address. So a NIC
/// that is new at the next boot is safe before the agent has heard of it.
///
/// Both files are written whatever is installed, since a scenario may bring a manager as a package.
pub(crate) fn keep_off(nics: &[Nic]) -> Result<bool> {
    let free = nics.iter().filter(|nic| nic.addresses.is_empty());
    let free: Vec<_> = free.map(|nic| nic.mac.map(|byte| format!("{byte:02x}"))).collect();

    let but: String =
        free.iter().map(|mac| format!("Property=!ID_NET_NAME_MAC=enx{}\n", mac.concat())).collect();
    let networkd = format!("[Match]\nDriver=virtio_net\n{but}\n[Link]\nUnmanaged=yes\n");

    let but: String = free.iter().map(|mac| format!(",except:mac:{}", mac.join(":"))).collect();
    let network_manager = format!(
        "[main]\nno-auto-default=*\nrc-manager=unmanaged\n\n\
         [keyfile]\nunmanaged-devices+=driver:virtio_net{but}\n"
    );

    let write =
        |path, text: &str| disk::ensure(Path::new(path), text.as_bytes(), Access::root(0o644));
    Ok(write(NETWORKD, &networkd)? | write(NETWORK_MANAGER, &network_manager)?)
}

/// Like [`keep_off`], while the managers may be running. It does nothing where the agent is not an image's service.
pub(crate) fn update(nics: &[Nic], changes: &mut Vec<String>) -> Result {
    if !Path::new(NETWORKD).exists() || !keep_off(nics)? {
        return Ok(());
    }
    crate::selinux::relabel(FILES)?;
    for unit in ["systemd-networkd.service", "NetworkManager.service"] {
        if run(command("systemctl").args(["is-active", "--quiet", unit])).is_ok() {
            run(command("systemctl").args(["reload-or-restart", unit]))?;
        }
    }
    changes.push("told the network managers which NICs are theirs".into());
    Ok(())
}
