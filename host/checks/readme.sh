# A green `doctor`, and then the README's commands as they are written, under KVM.

follow_the_readme() {
    prints 'sudo plumbline doctor' 'trial range +ok'
    mapfile -t commands < <(sed -n '/^plumbline init/,/^```/p' "$here/README.md" | sed '$d')
    [[ ${commands[-1]} == 'sudo plumbline destroy lab '* ]]
    for command in "${commands[@]}"; do
        # `destroy` asks first, and only on a terminal.
        case $command in
            *' destroy '*) as_teacher "script --quiet --return --command ${command@Q} /dev/null" <<<y ;;
            *) as_teacher "$command" ;;
        esac
    done 2>&1 | tee /tmp/readme
    grep -q 'guests use KVM' /tmp/readme
    grep -q '<html' ~teacher/lab.html
    test "$(plumbline list --json)" = '[]'
}

leaves_no_trace follow_the_readme
