name: lab
variables:
  page: {type: string, default: first}
  sheet: {type: string, default: Q1}
nodes:
  pc: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
content:
  settings: {type: file, target: pc, path: /etc/app/page, text: "${page}"}
  sheet: {type: file, target: pc, path: /home/student/sheet, text: "${sheet}"}
  spare: {type: file, target: pc, path: /home/student/spare, text: spare}
  flag: {type: file, target: pc, path: /root/flag, text: "the-hidden\nflag-text", sensitive: true}
accounts:
  student: {username: student, node: pc, home: /home/student}
x-plumbline:
  nodes:
    pc:
      setup:
        - {name: one, run: "echo one $(id -un) $(cat ~/sheet) >>~/log", user: student}
        - {name: two, run: "echo two >>/home/student/log; touch /root/well"}
      reload: [{when: [/etc/app], run: "cp /etc/app/page /root/loaded && ! grep bad /etc/app/page"}]
      health: {run: "cat /root/well", interval: 1 s}
      placed-once: [/home/student]
