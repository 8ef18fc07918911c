---
Name: lab
variables:
  size: {type: string, default: 2G, allowed_values: [2G, 1 GiB]}
  n: {type: number, default: 1.5, required: true}
x-base: &base {type: VM, resources: {ram: "${size}", cpu: 0x2}}
nodes:
  a: *base
  b:
    <<: [*base]
    vulnerabilities: [one]
    runtime:
      environment: [{name: A, value: 1.10}]
      container: {namespaces: {network: {target_node_ref: nodes.a}}}
content:
  c:
    type: file
    target: a
    path: /c
    sensitive: yes
    text: |
      é ${n}
entities: {team: {entities: {one: {}}}}
