name: lab
nodes:
  lan: {type: switch}
  web: {type: compute, os: linux, source: base}
infrastructure:
  lan: {properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1, internal: true}}
  web: {links: [lan]}
content:
  flag: {type: file, target: web, path: /flag, sensitive: true, text: not-a-real-secret}
  page: {type: file, target: web, path: /page, source: page}
