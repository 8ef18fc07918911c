name: lab
nodes:
  lan: {type: switch}
  dc: {type: compute, os: windows}
  db: {type: compute, os: other}
  web:
    type: Compute
    architecture: amd64
    source: debian
    resources: {ram: 1.5 GB, cpu: '2'}
    roles: {admin: root}
    features: {nginx: admin, site: ''}
    services: [{name: http, port: 80}]
infrastructure:
  lan: {properties: {cidr: 10.0.0.7/24, gateway: 10.0.0.1, internal: yes}}
  db: 2
  web: {links: [lan], dependencies: [db, lan], properties: [{lan: 10.0.0.9}], acls: [{from_net: lan}]}
features:
  nginx: {type: service}
  site: {type: configuration, dependencies: [nginx]}
content:
  flag: {type: file, target: web, path: /flag, sensitive: true, text_from: {generated_artifact: token, output: out}}
accounts:
  admin: {username: admin, node: dc}
  svc:
    username: svc
    node: web
    domain_ref: corp
    credential_bindings:
      - credential_id: login
        purpose: primary-authentication
        auth_method: password
        material: {classification: operator_secret, reference_id: ops.svc}
generated_artifacts:
  token:
    generator: random_value
    lifecycle: reuse_valid
    regeneration_scope: once
    random_value: {alphabet: hex_lower, length: 32}
    provenance: flag
    outputs: [{name: out, path: out.txt, sensitivity: secret}]
persistent_volumes:
  data:
    lifecycle: retain
    access_mode: read_write_once
    consumers: [{node: nodes.web, mount_destination: /data, access_mode: read_write}]
    ordering_dependencies: [token]
identity_domains:
  corp: {profile: active_directory, dns_name: corp.example, netbios_name: CORP, authority_account_ref: admin}
relationships:
  controls: {type: domain_controller_for, source: dc, target: corp, domain_controller: {}}
  joins: {type: joins_domain, source: web, target: corp, domain_join: {controller_refs: [dc]}}
realization:
  default: closed
  scopes: [{field_pointer: /nodes/db, posture: open}, {field_pointer: /nodes/db/os_version, posture: unspecified}]
  constraints: [{field_pointer: /nodes/db, concern: compute-substrate, posture: open}]
