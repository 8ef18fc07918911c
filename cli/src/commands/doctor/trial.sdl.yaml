# The range that `doctor` builds. The switch is not `internal`, so `--egress` gives it a way out.
name: plumbline-doctor
nodes:
  lan: {type: switch}
  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}, services: [{name: http, port: 80}]}
  client: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.10.1.0/24, gateway: 10.10.1.1}}
  web: {links: [lan]}
  client: {links: [lan]}
