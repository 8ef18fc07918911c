name: lab
variables:
  password: {type: string, default: made-up-for-a-test}
nodes:
  lan: {type: switch}
  web:
    type: compute
    resources: {ram: 256 MiB, cpu: 1}
infrastructure:
  lan:
    properties: {cidr: 10.0.1.0/24, gateway: 10.0.1.1, internal: true}
  web:
    links: [lan]
    properties:
      - lan: 10.0.1.10
accounts:
  student:
    username: student
    node: web
    credential_bindings:
      - credential_id: login
        purpose: primary_authentication
        auth_method: password
        material: {classification: secret_fixture, value: "${password}"}
content:
  motd: {type: file, target: web, path: /etc/motd, text: "planned by RAES\n"}
