# A short exercise with an objective of each standing, whose every text is markup.
name: watch
nodes:
  box:
    type: compute
    resources: {ram: 64 MiB, cpu: 1}
    conditions: [note, banner, broken]
    injects: [drop]
entities:
  keepers:
    role: blue
    mission: "Read the note. <img src=x onerror=alert(1)>"
    facts: {"<b>door</b>": "<script>alert(1)</script>"}
agents:
  kim: {affiliations: [keepers], initial_knowledge: {hosts: [box]}}
conditions:
  note: {proposition: noted, command: test -e /tmp/note, interval: 1}
  banner: {proposition: welcomed, command: "echo '<img src=x onerror=alert(1)>'", interval: 1}
  broken: {proposition: mended, command: no-such-program, interval: 1}
evidence_requirements:
  readings:
    source_refs: [nodes.box]
    scope: the readings of the conditions
    boundary_kind: assertion_evaluation
    channel: log
    sensitivity: plain
    redaction: none
    integrity: checksum
    retention: run_lifetime
    loss_disclosure: required
propositions:
  noted: &claim
    description: What the probe says.
    subjects: [nodes.box]
    basis: observed_state
    predicate: {kind: presence, property: it, semantic_ref: "urn:example:it"}
    evidence_requirements: [readings]
  mended: *claim
  welcomed:
    description: The banner welcomes.
    subjects: [nodes.box]
    basis: observed_state
    predicate: {kind: string, property: banner, semantic_ref: "urn:example:banner", expected: welcome}
    evidence_requirements: [readings]
assertions:
  noted: {proposition: noted, role: postcondition}
  welcomed: {proposition: welcomed, role: postcondition}
  mended: {proposition: mended, role: postcondition}
injects:
  drop: {source: drop}
events:
  delivery: {injects: [drop]}
scripts:
  shift: {start_time: 0, end_time: 4, speed: 1, events: {delivery: 1}}
objectives:
  get-note:
    description: "The note arrives. <img src=x onerror=alert(1)>"
    owner: keepers
    success: {assertions: [noted]}
  greet: {owner: keepers, success: {assertions: [welcomed]}}
  mend: {assigned_participant: kim, success: {assertions: [mended]}}
