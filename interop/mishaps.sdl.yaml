# Every way in which a workflow or an assertion can go wrong, on one appliance.
name: mishaps

variables:
  patience: {type: string, default: 6 s}

nodes:
  box:
    type: compute
    resources: {ram: 128 MiB, cpu: 1}
    conditions: [works, fails, broken]

entities:
  team: {role: blue}

conditions:
  works: {proposition: works, command: "true", interval: 1}
  fails: {proposition: fails, command: "false", interval: 1}
  broken: {proposition: broken, command: /no/such/probe, interval: 5}

evidence_requirements:
  readings:
    source_refs: [nodes.box]
    scope: the readings
    boundary_kind: assertion_evaluation
    channel: log
    sensitivity: plain
    redaction: none
    integrity: checksum
    retention: run_lifetime
    loss_disclosure: required

propositions:
  works: &claim
    description: The probe exits 0.
    subjects: [nodes.box]
    basis: observed_state
    predicate: &flag {kind: boolean, property: exits, semantic_ref: "urn:example:exits", expected: true}
    evidence_requirements: [readings]
  fails: *claim
  broken: *claim
  unread: *claim
  declared: {description: No probe reads this., subjects: [nodes.box], basis: declared_state, predicate: *flag}

assertions:
  ready: {proposition: works, role: precondition}
  doubtful: {proposition: broken, role: precondition}
  holds: {proposition: works, role: invariant}
  lapses: {proposition: fails, role: postcondition}
  not-broken: {proposition: broken, role: postcondition, polarity: negative}
  unread: {proposition: unread, role: postcondition}
  declared: {proposition: declared, role: postcondition}

objectives:
  pass: {owner: team, success: {assertions: [holds]}}
  miss: {owner: team, success: {assertions: [lapses]}}
  unknown: {owner: team, success: {assertions: [not-broken, unread]}}
  unsupported: {owner: team, success: {assertions: [declared]}}
  blocked: {owner: team, success: {assertions: [holds]}, depends_on: [miss]}

workflows:
  undo: {start: done, steps: {done: &end {type: end}}}
  botch:
    start: try
    steps: {try: {type: objective, objective: miss, on_success: done}, done: *end}
  never-called: {start: done, steps: {done: *end}}
  compensated:
    start: first
    compensation: {mode: automatic, "on": [failed]}
    steps:
      first: {type: objective, objective: pass, on_success: last, compensate_with: undo}
      last: {type: objective, objective: unknown, on_success: done, compensate_with: never-called}
      done: *end
  gives-up:
    start: first
    compensation: {mode: automatic, "on": [failed]}
    steps: &two-to-undo
      first: {type: objective, objective: pass, on_success: second, compensate_with: undo}
      second: {type: call, workflow: undo, on_success: last, compensate_with: botch}
      last: {type: objective, objective: miss, on_success: done}
      done: *end
  carries-on:
    start: first
    compensation: {mode: automatic, "on": [failed], failure_policy: record_and_continue}
    steps: *two-to-undo
  endless:
    start: first
    timeout: ${patience}
    compensation: {mode: automatic, "on": [timed_out, cancelled]}
    steps:
      first: {type: call, workflow: undo, on_success: again, compensate_with: undo}
      again: {type: retry, objective: miss, max_attempts: 100000, on_success: done}
      done: *end
  recovers:
    start: both
    steps:
      both: {type: parallel, branches: [twice, other], join: met}
      twice: {type: retry, objective: miss, max_attempts: 2, on_success: met, on_exhausted: met}
      other: {type: call, workflow: botch, on_success: met, on_failure: met}
      met: {type: join, next: choose}
      choose:
        type: switch
        cases:
          - {when: {assertions: [doubtful]}, next: done}
          - {when: {assertions: [ready], steps: [{step: twice, outcomes: [exhausted]}]}, next: race}
        default: done
      race: {type: parallel, branches: [slow, quick], join: never, on_failure: done}
      slow: {type: retry, objective: miss, max_attempts: 100000, on_success: never}
      quick: {type: objective, objective: unsupported, on_success: never}
      never: {type: join, next: done}
      done: *end
