//! The cloud-init seed that brings the agent into an image.

use serde_json::json;

use crate::AGENT;

/// What the seed prints on the first serial port when cloud-init runs it.
pub const SEED_STARTED: &str = "plumbline: installing the agent";
/// What it prints there, before the cause, if the agent cannot be installed.
pub const SEED_FAILED: &str = "plumbline: cannot install the agent: ";

/// Runs early in every boot. The seed may be mounted so that nothing on it can run, and so may
/// /run, hence the copy.
const INSTALL: &str = r#"
echo "$started" >/dev/ttyS0
said=$(
    exec 2>&1
    set -e
    [ "$(uname -m)" = x86_64 ] || { echo "its kernel is for $(uname -m), and not for x86-64"; exit 1; }
    seed=$(mktemp -d /run/plumbline.XXXXXX)
    mount -o ro "$(blkid -L CIDATA || blkid -L cidata)" "$seed"
    mkdir -p /usr/local/sbin
    agent=/usr/local/sbin/plumbline-agent.new
    cp "$seed/plumbline-agent" "$agent"
    metadata=$(cat "$seed/meta-data")
    umount "$seed"
    rmdir "$seed"
    chmod 755 "$agent"
    "$agent" install "$metadata"
    rm "$agent"
)
[ $? = 0 ] && exit
echo "$failed$(echo "${said#plumbline-agent: }" | tr '\n' ' ')" | tee /dev/ttyS0
exit 1"#;

/// The files of a NoCloud seed, by name, for the root of a filesystem labelled `CIDATA`.
///
/// They hold no secret and nothing of the plan, which reaches the guest through the agent.
/// `instance_id` must differ between instances, and stay the same for the life of a disk.
pub fn seed_files(instance_id: &str) -> Vec<(&'static str, Vec<u8>)> {
    // JSON is YAML, and leaves no value open to another reading.
    let user_data = json!({
        "bootcmd": [format!("started='{SEED_STARTED}' failed='{SEED_FAILED}'{INSTALL}")],
        // No default user. Some versions warn that the list is empty; any other form is deprecated.
        "users": [],
        "locale": "false",
        "disable_root": false,
        "ssh_pwauth": true,
        "preserve_hostname": true,
        "manage_etc_hosts": false,
        "apt": {"preserve_sources_list": true},
    });
    // In this mode cloud-init runs the seed before the image's network starts, and not after it is waited for.
    let meta_data = json!({"instance-id": instance_id, "dsmode": "local"});
    vec![
        ("user-data", format!("#cloud-config\n{user_data}\n").into()),
        ("meta-data", meta_data.to_string().into()),
        ("network-config", json!({"config": "disabled"}).to_string().into()),
        ("plumbline-agent", AGENT.to_vec()),
    ]
}
