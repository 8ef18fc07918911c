x-plumbline:
  switches:
    west: {gateway: r1}
    core: {gateway: r1}
    east: {gateway: r2}
  nodes:
    r1: {forwarding: "${forwards}", routes: [{to: 10.2.0.0/24, via: 10.0.0.2}]}
    r2: {forwarding: true}
    srv: {names: [www.corp.example]}
