# Two FRR routers learn each other's networks by OSPF:
#
#   pc -- west -- r1 -- core -- r2 -- east -- server
#
#   plumbline apply examples/ospf
#   plumbline exec ospf pc -- traceroute www.east.example
#   plumbline exec ospf r1 -- vtysh -c 'show ip route ospf'
name: ospf

x-router: &router
  build: {target: router}
  cap_add: [NET_ADMIN]
  mem_limit: 256m
x-host: &host
  build: {target: host}
  mem_limit: 192m

services:
  pc:
    <<: *host
    networks: [west]
  r1:
    <<: *router
    networks: [core, west]
    volumes: [./r1.conf:/etc/frr/frr.conf]
  r2:
    <<: *router
    networks: [core, east]
    volumes: [./r2.conf:/etc/frr/frr.conf]
  server:
    <<: *host
    networks: [east]
    command: [sh, -c, "echo hello from the east >/srv/index.html; exec busybox httpd -f -h /srv"]

networks:
  west: {internal: true, ipam: {config: [{subnet: 10.1.0.0/24}]}}
  core: {internal: true, ipam: {config: [{subnet: 10.0.0.0/30}]}}
  east: {internal: true, ipam: {config: [{subnet: 10.2.0.0/24}]}}

x-plumbline:
  switches:
    west: {gateway: r1}
    core: {gateway: r1}
    east: {gateway: r2}
  nodes:
    r1:
      forwarding: true
      health: ip route show 10.2.0.0/24 proto ospf | grep -q .
    r2:
      forwarding: true
      health: ip route show 10.1.0.0/24 proto ospf | grep -q .
    pc: {names: [pc.west.example]}
    server: {names: [www.east.example]}
