name: office
nodes:
  dmz: {type: switch}
  staff: {type: switch}
  visitors: {type: switch}
  web:
    type: compute
    source: debian
    os: linux
    os_distribution: debian
    os_version: "12"
    resources: {ram: 512 MiB, cpu: 1}
    features: [archive, apt-source, server, port]
    services: [{name: http, port: 80}, {name: ssh, port: 22}]
    runtime:
      packages: [{manager: apt, name: lab-status, version: "*"}]
      service_manager_units:
        - {unit_id: status, unit_name: lab-status.service, enabled_state: enabled, active_state: active}
        - {unit_id: alias, unit_name: sshd.service, enabled_state: enabled, active_state: active}
      local_identity:
        sudo_rules: [{principal: bob, commands: [/usr/bin/id], nopasswd: true}]
      service_listeners: [{service_listener_id: status, address: 127.0.0.1, port: 81, scope: loopback_only}]
  clerk: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
  visitor: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  dmz:
    properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1, internal: true}
    acls:
      - {direction: in, from_net: visitors, protocol: tcp, ports: [80], action: allow}
      - {direction: in, from_net: staff, protocol: tcp, ports: [22], action: deny}
  staff:
    properties: {cidr: 10.2.0.0/24, gateway: 10.2.0.1, internal: true}
    links: [dmz]
  visitors:
    properties: {cidr: 10.3.0.0/24, gateway: 10.3.0.1, internal: true}
  web: {links: [dmz]}
  clerk: {links: [staff]}
  visitor: {links: [visitors]}
features:
  archive: {type: artifact, source: archive, destination: /opt/archive}
  apt-source: {type: configuration, source: sources.list, destination: /etc/apt/sources.list, dependencies: [archive]}
  server: {type: service, source: {name: lab-httpd, version: "1"}, dependencies: [apt-source]}
  port: {type: configuration, source: port, destination: /etc/lab-httpd/port, dependencies: [server]}
content:
  page: {type: file, target: web, path: /srv/www/index.html, text: first page}
  bobs-key:
    type: file
    target: web
    path: /home/bob/.ssh/authorized_keys
    sensitive: true
    text_from: {generated_artifact: ssh, output: public}
  flag: {type: file, target: web, path: /root/flag, sensitive: true, text_from: {generated_artifact: flag, output: value}}
accounts:
  alice:
    username: alice
    node: web
    groups: [sudo]
    shell: /bin/bash
    credential_bindings:
      - credential_id: login
        purpose: primary_authentication
        auth_method: password
        material: {classification: secret_fixture, value: correct-horse}
  bob: {username: bob, node: web, auth_method: key}
  carol:
    username: carol
    node: web
    disabled: true
    credential_bindings:
      - credential_id: login
        purpose: primary_authentication
        auth_method: password
        material: {classification: secret_fixture, value: correct-horse}
generated_artifacts:
  ssh:
    generator: ssh_key_bundle
    lifecycle: reuse_valid
    provenance: test
    outputs:
      - {name: public, path: id.pub, sensitivity: public}
      - {name: private, path: id, sensitivity: secret}
    consumers: [{node: web, mount_destination: /opt/keys, access_mode: read_only, selected_outputs: [private, public]}]
  tls:
    generator: certificate_bundle
    lifecycle: reuse_valid
    provenance: test
    outputs:
      - {name: ca, path: ca.pem, sensitivity: public}
      - {name: cert, path: cert.pem, sensitivity: public}
    consumers: [{node: web, mount_destination: /etc/tls, access_mode: read_only}]
  flag:
    generator: random_value
    lifecycle: reuse_valid
    regeneration_scope: once
    random_value: {alphabet: hex_lower, entropy_bits: 128, format: {prefix: "flag{", suffix: "}"}}
    provenance: test
    outputs: [{name: value, path: flag, sensitivity: secret}]
persistent_volumes:
  records:
    lifecycle: retain
    access_mode: read_write_once
    consumers: [{node: clerk, mount_destination: /records, access_mode: read_write}]
