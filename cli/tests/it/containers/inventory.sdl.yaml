name: site
nodes:
  lan: {type: switch}
  visitor: {type: compute, resources: {ram: 64 MiB, cpu: 1}}
  web:
    type: compute
    source: debian-servers
    resources: {ram: 256 MiB, cpu: 1}
    services: [{name: http, port: 80}]
    runtime:
      packages: [{manager: apt, name: nginx-light, version: "*"}]
      container:
        privileged: false
        entrypoint: [sh, -c]
        command: ["echo $MODE $WORD $TOKEN >/cache/variables; exec nginx -g 'daemon off; user www-data;'"]
      network: {hostname: front}
      mounts: [{target: /cache, source_kind: tmpfs, options: [size=1m]}]
      linux_capabilities: {drop: [CAP_NET_RAW]}
      environment:
        - {name: MODE, value: test, value_classification: plain}
        - {name: WORD, value: a-fixture-word, value_classification: secret_fixture}
        - {name: TOKEN, value_from: {generated_artifact: token, output: value}}
      local_identity:
        groups: [{name: web-team, gid: 3001}, {name: www-data, gid: 33, provenance: package}]
        users:
          - {username: editor, uid: 2001, primary_group: web-team, supplemental_groups: [www-data], no_login: true}
      filesystem_inventory:
        - {path: /srv/uploads, entry_type: directory, owner_user: editor, owner_group: web-team, mode: "2770"}
        - {path: /var/www/html/page, entry_type: file, owner_user: editor, owner_group: www-data, mode: "0640", size: 2}
        - {path: /cache/variables, entry_type: file, stability: runtime_created}
        - {path: /var/www/html/gone, presence: expected_absent}
      service_listeners:
        - {service_listener_id: http, service: http, address: 0.0.0.0, port: 80, scope: wildcard}
      applications:
        - application_id: site
          service: http
          routes:
            - {route_id: page, path: /page, methods: [GET], responses: [{status_code: 200}]}
            - {route_id: gone, path: /gone, methods: [GET], responses: [{status_code: 404}]}
      database_services: [{database_service_id: store, engine: sqlite}]
infrastructure:
  lan: {properties: {cidr: 10.1.0.0/24, gateway: 10.1.0.1}}
  visitor: {links: [lan]}
  web: {links: [lan]}
content:
  page: {type: file, target: web, path: /var/www/html/page, text: hi}
  token: {type: file, target: web, path: /root/token, sensitive: true, text_from: {generated_artifact: token, output: value}}
generated_artifacts:
  token:
    generator: random_value
    lifecycle: reuse_valid
    regeneration_scope: once
    random_value: {alphabet: hex_lower, entropy_bits: 128}
    provenance: test
    outputs: [{name: value, path: token, sensitivity: secret}]
