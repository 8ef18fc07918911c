# A web server, and a client that may reach its page and nothing else.
#
#   plumbline graph NAME.sdl.yaml --out NAME.svg
#   sudo plumbline apply NAME.sdl.yaml
#   sudo plumbline exec NAME client -- wget -qO- http://web/
#   sudo plumbline report NAME --out NAME.html
#   sudo plumbline destroy NAME
name: "NAME"

# A node without a `source` boots the built-in appliance, so there is no image to fetch.
nodes:
  dmz: {type: switch}
  office: {type: switch}
  web:
    type: compute
    resources: {ram: 128 MiB, cpu: 1}
    services:
      - {name: http, port: 80}
  client:
    type: compute
    resources: {ram: 128 MiB, cpu: 1}

# Nothing crosses between two switches unless a rule allows it.
infrastructure:
  dmz:
    properties: {cidr: 10.10.1.0/24, gateway: 10.10.1.1, internal: true}
    acls:
      - {direction: in, from_net: office, protocol: tcp, ports: [80], action: allow}
  office:
    properties: {cidr: 10.10.2.0/24, gateway: 10.10.2.1, internal: true}
  web:
    links: [dmz]
  client:
    links: [office]

content:
  home-page:
    type: file
    target: web
    path: /srv/www/index.html
    text: |
      <h1>Hello from NAME</h1>
