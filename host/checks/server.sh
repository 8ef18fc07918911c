# The package's unit. A range that the server built outlives it, and the command line sees that range.

answers() {
    curl --fail --silent --retry 60 --retry-delay 2 --retry-all-errors --output /dev/null "$server/health/ready"
}

serve_a_range() {
    server=http://127.0.0.1:7586
    remote="PLUMBLINE_TOKEN=$(plumbline token create me --role operator) plumbline --server $server"
    as_teacher 'sudo systemctl enable --now plumbline'
    answers
    as_teacher "$remote apply $here/solo.sdl.yaml"
    boot=$(plumbline exec solo box -- cat /proc/sys/kernel/random/boot_id)
    systemctl stop plumbline
    plumbline verify solo
    systemctl start plumbline
    answers
    prints "$remote exec solo box -- cat /proc/sys/kernel/random/boot_id" "^$boot"
    as_teacher "$remote destroy solo --yes"
    systemctl disable --now plumbline
}

leaves_no_trace serve_a_range
