//! The cloud-init seed that brings the agent into an image.

use serde_json::json;

use crate::AGENT;

/// Runs early in every boot. The seed may be mounted so that nothing on it can run, and so may
/// /run, hence the copy.
const INSTALL: &str = r#"(
set -e
seed=$(mktemp -d)
mount -o ro "$(blkid -L CIDATA || blkid -L cidata)" "$seed"
mkdir -p /usr/local/sbin
agent=/usr/local/sbin/plumbline-agent.new
cp "$seed/plumbline-agent" "$agent"
instance=$(cat "$seed/meta-data")
umount "$seed"
rmdir "$seed"
chmod 755 "$agent"
"$agent" install "$instance"
rm "$agent"
) >/dev/console 2>&1"#;

/// The files of a NoCloud seed, by name, for the root of a filesystem labelled `CIDATA`.
///
/// They hold no secret and nothing of the plan, which reaches the guest through the agent.
/// `instance_id` must differ between instances, and stay the same for the life of a disk.
pub fn seed_files(instance_id: &str) -> Vec<(&'static str, Vec<u8>)> {
    // JSON is YAML, and leaves no value open to another reading.
    let user_data = json!({
        "bootcmd": [INSTALL],
        // No default user. Some versions warn that the list is empty; any other form is deprecated.
        "users": [],
        "locale": "false",
        "disable_root": false,
        "ssh_pwauth": true,
        "preserve_hostname": true,
        "manage_etc_hosts": false,
        "apt": {"preserve_sources_list": true},
    });
    vec![
        ("user-data", format!("#cloud-config\n{user_data}\n").into()),
        ("meta-data", json!({"instance-id": instance_id}).to_string().into()),
        ("network-config", json!({"config": "disabled"}).to_string().into()),
        ("plumbline-agent", AGENT.to_vec()),
    ]
}
