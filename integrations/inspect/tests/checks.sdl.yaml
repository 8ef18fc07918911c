name: checks
description: >-
  One appliance for Inspect's checks. They need a default user who is not root, and `adduser` and
  `userdel`, which the distribution's busybox lacks, so two short scripts stand in for those.

nodes:
  box:
    type: compute
    resources: {ram: 256 MiB, cpu: 1}

accounts:
  agent: {username: agent, node: box}

content:
  adduser: {type: file, target: box, path: /usr/local/bin/adduser, source: adduser}
  userdel: {type: file, target: box, path: /usr/local/bin/userdel, source: userdel}
