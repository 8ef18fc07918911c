#!/bin/bash
# Runs on the stock host, as root: installs the package, then runs each check that the file `chosen` names.
#
# A check fails at its first command that fails, and if it leaves the host changed.
here=$(dirname "$0")
export HOME=/root

# A command of the teacher's, in a login session.
as_teacher() {
    echo "[$SECONDS s] \$ $1"
    runuser --login teacher --command "$1"
}

# The same, and it must print a line that matches the pattern $2.
prints() {
    as_teacher "$1" | tee /tmp/printed
    sed 1d /tmp/printed | grep -E -- "$2" >/dev/null
}

# Ends the teacher's sessions with every process in them, as a desktop does at logout.
log_out() {
    while systemctl is-active --quiet user-1000.slice; do
        loginctl terminate-user teacher || true
        sleep 1
    done
}

# From `apply` to `destroy`, with the flags $1, on a range whose one machine has a way out.
# The function `inspect` looks at the range once it is built.
life_cycle() {
    as_teacher "sudo plumbline $1 apply $here/solo.sdl.yaml --egress && sudo setsid --fork sleep 4321"
    pgrep --full --exact 'sleep 4321'
    log_out
    if pgrep --full --exact 'sleep 4321'; then false; fi
    as_teacher 'sudo plumbline verify solo'
    inspect
    as_teacher 'sudo plumbline checkpoint solo'
    prints 'sudo plumbline exec solo box -- sh -c "touch /episode && wget -qO- http://outside.test/"' '^outside'
    as_teacher 'sudo plumbline reset solo'
    prints 'sudo plumbline exec solo box -- sh -c "test ! -e /episode && wget -qO- http://outside.test/"' '^outside'
    as_teacher 'sudo plumbline destroy solo --yes'
}

# Prints how the host differs from the description in /tmp/before.
changes() {
    "$here/describe.sh" >/tmp/after
    # A module that the kernel loads when it is first needed brings settings, and podman loads its containers' profile.
    { diff /tmp/before /tmp/after || (($? == 1)); } | sed -n '\|^> /proc/sys/|d; /^> containers-default-/d; /^[<>]/p'
}

leaves_no_trace() {
    log_out
    "$here/describe.sh" >/tmp/before
    "$@"
    log_out
    changes | tee /tmp/changes
    test ! -s /tmp/changes
    if findmnt --types nsfs | grep plumbline; then false; fi
    local tries=0
    while systemctl list-units --no-legend 'plumbline*.scope' | grep .; do
        ((++tries < 30))
        sleep 1
    done
}

run() {
    local began=$SECONDS
    echo "== $1"
    (
        set -Eeuo pipefail
        trap 'echo "failed at ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND"' ERR
        source "$2"
    ) </dev/null 2>&1 | cat
    local status=${PIPESTATUS[0]}
    echo "== $1 $( ((status == 0)) && echo passed || echo FAILED) after $((SECONDS - began)) s"
    return $status
}

run install "$here/install.sh"
(($? == 0)) || exit
failed=0
for check in $(cat "$here/chosen"); do
    run "$check" "$here/checks/$check.sh"
    failed=$((failed + $?))
done
((failed == 0)) && echo 'Every check passed.'
