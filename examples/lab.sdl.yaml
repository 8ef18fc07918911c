name: lab
description: A web server in a DMZ, and two office clients that may reach its page and nothing else.

nodes:
  dmz: {type: switch}
  office: {type: switch}
  web:
    type: compute
    os: linux
    resources: {ram: 128 MiB, cpu: 1}
    services:
      - {name: http, port: 80}
  client:
    type: compute
    os: linux
    resources: {ram: 128 MiB, cpu: 1}

infrastructure:
  dmz:
    properties: {cidr: 10.10.1.0/24, gateway: 10.10.1.1, internal: true}
    acls:
      - {name: page, direction: in, from_net: office, protocol: tcp, ports: [80], action: allow}
  office:
    properties: {cidr: 10.10.2.0/24, gateway: 10.10.2.1, internal: true}
  web:
    links: [dmz]
    properties:
      - dmz: 10.10.1.10
  client:
    count: 2
    links: [office]

content:
  home-page:
    type: file
    target: web
    path: /srv/www/index.html
    text: |
      <h1>Hello from the lab</h1>

accounts:
  webmaster:
    username: webmaster
    node: web
    groups: [www]
