# One machine, which `--egress` gives a way out.
name: solo
nodes:
  lan: {type: switch}
  box: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.10.1.0/24, gateway: 10.10.1.1}}
  box: {links: [lan]}
