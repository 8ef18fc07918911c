# A classroom: a machine for each student, and a server with the lesson. Students reach the lesson, and not
# each other. The teacher, on the server, reaches them all.
#
#   sudo plumbline apply classroom.sdl.yaml --range monday --var students=12 --var lesson=Routing
#   sudo plumbline console monday student-1
#   sudo plumbline forward monday server 80       # the lesson, in your own browser
#
# Apply again with `--range monday --var students=14`. Those who are there keep their machines, their addresses and
# their work, and the other variables stay as they were.
name: classroom

variables:
  students: {type: integer, default: 2, description: How many seats. Give two or more.}
  memory: {type: string, default: 128 MiB, description: The RAM of each seat.}
  lesson: {type: string, default: First steps}
  password: {type: string, default: change-me, description: The password of the account `student`.}

nodes:
  front: {type: switch}
  seats: {type: switch}
  server:
    type: compute
    resources: {ram: 128 MiB, cpu: 1}
    services: [{name: http, port: 80}]
  student:
    type: compute
    resources: {ram: "${memory}", cpu: 1}

infrastructure:
  front:
    properties: {cidr: 10.40.1.0/24, gateway: 10.40.1.1, internal: true}
    acls:
      - {name: lesson, direction: in, from_net: seats, protocol: tcp, ports: [80], action: allow}
  seats:
    properties: {cidr: 10.40.2.0/24, gateway: 10.40.2.1, internal: true}
    acls:
      - {name: teacher, direction: in, from_net: front, action: allow}
      - {name: apart, from_net: seats, to_net: seats, action: deny}
  server:
    links: [front]
  student:
    count: "${students}"
    links: [seats]

accounts:
  student:
    username: student
    node: student
    home: /home/student
    credential_bindings:
      - credential_id: login
        purpose: primary_authentication
        auth_method: password
        material: {classification: secret_fixture, value: "${password}"}

content:
  lesson:
    type: file
    target: server
    path: /srv/www/index.html
    text: |
      <h1>${lesson}</h1>
  welcome:
    type: file
    target: student
    path: /home/student/README
    text: |
      Today: ${lesson}. Fetch it with `wget -qO- http://server/`.
