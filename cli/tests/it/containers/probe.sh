#!/bin/sh
# Prints what a program can see of its container, as lines of `subject: finding`.
say() {
    subject=$1
    shift
    echo "$subject: $(eval "$*" 2>&1 | xargs)"
}
can() { say "$1" "if ($2) >/dev/null 2>&1; then echo yes; else echo no; fi"; }
status() { sed -n "s/^$1:\s*//p" /proc/$$/status; }
mounted() { awk -v at="$1" '$2 == at { print $3, substr($4, 1, 2) }' /proc/mounts | tail -1; }

say 'user' id -u
say 'group' id -g
say 'groups' 'id -G | xargs -n1 | sort -nu'
say 'arguments' "echo $# $*"
say 'working folder' pwd
say 'umask' umask
say 'HOME' 'echo $HOME'
say 'PATH' 'echo $PATH'
say 'own variable' 'echo $FLAVOUR'
can 'HOSTNAME' 'tr "\0" "\n" </proc/$$/environ | grep -x "HOSTNAME=$(hostname)"'
say 'variables' 'tr "\0" "\n" </proc/$$/environ | cut -d= -f1 | sort'
can 'process 1' "test $$ = 1"
can 'own session' 'test $(cut -d" " -f6 /proc/$$/stat) = $$'
say 'blocked signals' 'grep SigBlk /proc/self/status'
say 'ignored signals' 'status SigIgn'
say 'capabilities' 'status CapEff'
say 'new privileges' 'status NoNewPrivs'
say 'seccomp' 'status Seccomp'
say 'open files' 'ulimit -Sn; ulimit -Hn'
say 'descriptors' 'ls /proc/self/fd'
say 'memory score' cat /proc/$$/oom_score_adj
say 'id map' 'cut -c22- /proc/self/uid_map'
say 'input' 'timeout 5 cat; echo $?'
can 'terminal' 'test -t 0 -o -t 1'
can 'reopens its output' ": >>/proc/$$/fd/1 && : >>/proc/$$/fd/2 && : 3<>/proc/$$/fd/2"
say 'devices' 'ls /dev'
can 'opens a terminal' ': </dev/ptmx'
for at in /proc /proc/sys /sys /dev /dev/pts /dev/shm /dev/mqueue; do say "mount $at" mounted $at; done
say 'size of /dev/shm' 'df -m /dev/shm | awk "NR == 2 { print \$2 }"'
for at in / /dev/shm /tmp /srv /var/own; do say "owner of $at" stat -c '%u:%g:%a' $at; done
say 'first contents' 'stat -c "%n %u:%g %a %F" /var/own/*; cat /var/own/seed'
can 'writes its volume' 'touch /var/own/new'
can 'set-id program' 'test -u /srv/marked'
can 'localhost' 'ping -c1 -W5 -4 localhost'
can 'localhost in IPv6' 'ping -c1 -W5 -6 localhost'
can 'own name' 'grep -w "$(hostname)" /etc/hosts'
can '/etc/hostname' 'test "$(cat /etc/hostname)" = "$(hostname)"'
can '/etc/resolv.conf' 'test -r /etc/resolv.conf'
can 'low ports' 'httpd -p 80'
say 'ping groups' cat /proc/sys/net/ipv4/ping_group_range
say 'forwarding' cat /proc/sys/net/ipv4/ip_forward
can 'sets a sysctl' 'echo 1 >/proc/sys/net/ipv4/ip_forward'
can 'sets its name' 'hostname other'
can 'mounts' 'mount -t tmpfs none /tmp'
can 'making devices' 'mknod /tmp/null c 1 3'
echo 'end: reached'
