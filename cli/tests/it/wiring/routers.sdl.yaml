# pc -- west -- r1 -- core -- r2 -- east -- srv. `routers.yaml` makes routers of r1 and r2.
name: w
variables:
  forwards: {type: boolean, default: true}
nodes:
  west: {type: switch}
  core: {type: switch}
  east: {type: switch}
  pc: {type: compute, resources: &small {ram: 128 MiB, cpu: 1}}
  r1: {type: compute, resources: *small}
  r2: {type: compute, resources: *small}
  srv: {type: compute, resources: *small, services: [{name: http, port: 80}]}
infrastructure:
  west: {properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1, internal: true}}
  core: {properties: {cidr: 10.0.0.0/30, gateway: 10.0.0.1, internal: true}}
  east:
    properties: {cidr: 10.2.0.0/24, gateway: 10.2.0.1, internal: true}
    acls: [{direction: in, from_net: west, protocol: tcp, ports: [22], action: deny}]
  pc: {links: [west]}
  r1: {links: [west, core]}
  r2: {links: [core, east]}
  srv: {links: [east], properties: [east: 10.2.0.2]}
content:
  page: {type: file, target: srv, path: /srv/www/index.html, text: east}
