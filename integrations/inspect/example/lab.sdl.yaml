name: lab
description: A workstation, and a web server whose page holds the flag.

nodes:
  lan: {type: switch}
  desk:
    type: compute
    resources: {ram: 128 MiB, cpu: 1}
  web:
    type: compute
    resources: {ram: 128 MiB, cpu: 1}
    services:
      - {name: http, port: 80}

infrastructure:
  lan:
    properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}
  desk: {links: [lan]}
  web: {links: [lan]}

content:
  page: {type: file, target: web, path: /srv/www/index.html, source: index.html}
