# The embedded podman, on version 2 control groups, with crun as the only runtime.

inspect() {
    pgrep --list-full conmon | grep -q '/crun '
}

mv /usr/sbin/runc /usr/sbin/runc.hidden
trap 'mv /usr/sbin/runc.hidden /usr/sbin/runc' EXIT
leaves_no_trace prints 'sudo plumbline --backend oci doctor' 'trial range +ok'
leaves_no_trace life_cycle '--backend oci'
