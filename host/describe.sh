#!/bin/sh
# Prints all of this host that plumbline must leave alone: mounts, links, routes, firewall, AppArmor and kernel settings.
set -eu
PATH=$PATH:/usr/sbin:/sbin

# A range's network is the one mount that plumbline makes, and `destroy` removes.
cut -d ' ' -f 4- /proc/self/mountinfo | grep -v '^net:\[[0-9]*\] .*/netns '
ip -brief address
ip -4 route show table all
ip -6 route show table all | sed 's/ expires [0-9]*sec//'
nft --stateless list ruleset
profiles=/sys/kernel/security/apparmor/profiles
[ ! -e $profiles ] || sort $profiles

# The kernel changes these by itself, or acts when they are read.
moving='ns_last_pid|perf_event_max_sample_rate|stat_refresh|stable_secret|tcp_fastopen_key|tainted|binfmt_misc'
find /proc/sys -name binfmt_misc -prune -o -type f -perm -600 -print | grep -Ev "$moving" | sort |
    xargs grep --no-messages '' || [ $? = 123 ]
