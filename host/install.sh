# Sees that this is the host that the lane is about, installs the package as the manual says, and starts a server outside.

test "$(stat --file-system --format %T /sys/fs/cgroup)" = cgroup2fs
test "$(findmnt --noheadings --output PROPAGATION /)" = shared
mountpoint /dev/hugepages
aa-enabled
test -c /dev/kvm

as_teacher "sudo apt install --yes --no-install-recommends $here/plumbline_*.deb" 2>&1 | tail -n 3
if as_teacher 'sudo plumbline doctor' | tee /tmp/printed; then false; fi
grep -q 'MISSING.*modprobe br_netfilter' /tmp/printed
as_teacher 'sudo modprobe br_netfilter'

"$here/describe.sh" >/tmp/before
ip netns add outside
ip link add wan type veth peer wan netns outside
sysctl --quiet net.ipv6.conf.wan.accept_dad=0
ip address add 203.0.113.1/24 dev wan
ip link set wan up
ip -netns outside address add 203.0.113.80/24 dev wan
ip -netns outside link set wan up
ip route add default via 203.0.113.80
echo outside >/srv/index.html
ip netns exec outside busybox httpd -h /srv &>/dev/null
ip netns exec outside dnsmasq --conf-file= --no-resolv --pid-file= --host-record=outside.test,203.0.113.80 &>/dev/null
curl --fail --silent --show-error --retry 5 --retry-all-errors http://outside.test/

# The comparison that every check ends with sees such changes.
changes >/tmp/changes
grep '^> default via 203.0.113.80' /tmp/changes
