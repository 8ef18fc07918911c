# A segmented office. The internet reaches only the web server in the DMZ, the web server reaches only
# the database's port, and nothing outside the office network can open a connection to a desk.
#
#   sudo plumbline apply office.sdl.yaml
#   sudo plumbline exec office visitor -- wget -qO- http://web/
#   sudo plumbline report office --out office.html
#
# Each node boots the built-in appliance, where a stand-in answers for each service. For real services,
# give a node an image as its `source`.
name: office

nodes:
  internet: {type: switch, description: Stands for the outside. It leads nowhere.}
  dmz: {type: switch}
  servers: {type: switch}
  staff: {type: switch}
  visitor: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
  web:
    type: compute
    resources: {ram: 128 MiB, cpu: 1}
    services: [{name: http, port: 80}, {name: ssh, port: 22}]
  db:
    type: compute
    resources: {ram: 128 MiB, cpu: 1}
    services: [{name: postgres, port: 5432}]
  files:
    type: compute
    resources: {ram: 128 MiB, cpu: 1}
    services: [{name: smb, port: 445}]
  desk: {type: compute, resources: {ram: 128 MiB, cpu: 1}}

infrastructure:
  internet:
    properties: {cidr: 10.20.0.0/24, gateway: 10.20.0.1, internal: true}
  dmz:
    properties: {cidr: 10.20.1.0/24, gateway: 10.20.1.1, internal: true}
    acls:
      - {name: site, direction: in, from_net: internet, protocol: tcp, ports: [80], action: allow}
      - {name: upkeep, direction: in, from_net: staff, protocol: tcp, ports: [22, 80], action: allow}
  servers:
    properties: {cidr: 10.20.2.0/24, gateway: 10.20.2.1, internal: true}
    acls:
      - {name: queries, direction: in, from_net: dmz, protocol: tcp, ports: [5432], action: allow}
      - {name: shares, direction: in, from_net: staff, protocol: tcp, ports: [445], action: allow}
  staff:
    properties: {cidr: 10.20.3.0/24, gateway: 10.20.3.1, internal: true}
    acls:
      - {name: no-pivot, direction: in, from_net: dmz, action: deny}
  visitor:
    links: [internet]
  web:
    links: [dmz]
    properties: [{dmz: 10.20.1.10}]
  db:
    links: [servers]
    properties: [{servers: 10.20.2.10}]
    # A node's own rules also hold against its neighbours on the switch.
    acls:
      - {direction: in, protocol: tcp, ports: [5432], action: allow}
      - {direction: in, action: deny}
  files:
    links: [servers]
    properties: [{servers: 10.20.2.20}]
  desk:
    links: [staff]

content:
  home-page:
    type: file
    target: web
    path: /srv/www/index.html
    text: |
      <h1>Welcome to the office</h1>
  payroll:
    type: file
    target: files
    path: /srv/share/payroll.csv
    sensitive: true
    text: |
      post,salary
      clerk,31000

accounts:
  webmaster: {username: webmaster, node: web, groups: [www]}
  clerk: {username: clerk, node: desk, groups: [staff]}
