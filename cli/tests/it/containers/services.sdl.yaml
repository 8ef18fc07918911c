name: shop
variables:
  ram: {type: string, default: 256 MiB}
nodes:
  lan: {type: switch}
  web: {type: compute, source: nginx, resources: {ram: "${ram}", cpu: 1}, services: [{port: 80}]}
  db: {type: compute, source: postgres, resources: {ram: "${ram}", cpu: 1}, services: [{port: 5432}]}
  files: {type: compute, source: ssh, resources: {ram: "${ram}", cpu: 1}, services: [{port: 22}]}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  web: {links: [lan]}
  db: {links: [lan]}
  files: {links: [lan]}
persistent_volumes:
  pages:
    lifecycle: ephemeral
    access_mode: read_write_once
    consumers: [{node: web, mount_destination: /var/www/html, access_mode: read_write}]
  rows:
    lifecycle: ephemeral
    access_mode: read_write_once
    consumers: [{node: db, mount_destination: /var/lib/postgresql/data, access_mode: read_write}]
  home:
    lifecycle: ephemeral
    access_mode: read_write_once
    consumers: [{node: files, mount_destination: /home/keeper, access_mode: read_write}]
