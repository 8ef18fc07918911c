//! Plays a scenario's exercise against guests that a closure stands in for.

use std::collections::BTreeMap;
use std::fmt::Write;

use plumbline_contracts::{Address, Digest, InstanceName};
use plumbline_exercise::log::{Answer, Effect, Event, Exit, Header, Reading, Record};
use plumbline_exercise::{
    Definition, Judge, Millis, MomentKind, RunResult, Standing, TruthValue, Unsound, Walker, Work,
    name_of,
};

/// How long a probe takes, and so when the clock starts.
pub(crate) const PROBE: Millis = 10;
pub(crate) const INJECT: Millis = 500;

pub(crate) const EVIDENCE: &str = "evidence_requirements:
  log: {source_refs: [nodes.web], scope: readings, boundary_kind: assertion_evaluation, channel: log,
        sensitivity: plain, redaction: none, integrity: checksum, retention: run_lifetime, loss_disclosure: required}
";

/// A scenario with the boolean probes `a`, `b` and `c` on `web`, read every 2 s, and `rest`.
///
/// Each has the assertions `P-before`, `P-after`, `P-always` and the negative `not-P`.
pub(crate) fn scenario(rest: &str) -> String {
    let mut text = format!(
        "name: test
nodes:
  web: {{type: compute, conditions: [a, b, c], injects: [first, second]}}
  db: {{type: compute, injects: [first]}}
entities: {{blue: {{role: blue}}, white: {{role: white}}}}
injects:
  first: {{source: first}}
  second: {{source: second}}
  memo: {{description: Call the boss., from_entity: white, to_entities: [blue]}}
{EVIDENCE}"
    );
    let mut section = |name: &str, each: &dyn Fn(&str) -> String| {
        writeln!(text, "{name}:\n{}", ["a", "b", "c"].map(each).join("\n")).unwrap();
    };
    section("conditions", &|p| format!("  {p}: {{proposition: {p}, command: probe, interval: 2}}"));
    section("propositions", &|p| {
        format!(
            "  {p}: {{description: it, subjects: [nodes.web], basis: observed_state, evidence_requirements: [log],
      predicate: {{kind: presence, property: it, semantic_ref: 'urn:test:it'}}}}"
        )
    });
    section("assertions", &|p| {
        format!(
            "  {p}-before: {{proposition: {p}, role: precondition}}
  {p}-after: {{proposition: {p}, role: postcondition}}
  {p}-always: {{proposition: {p}, role: invariant}}
  not-{p}: {{proposition: {p}, role: postcondition, polarity: negative}}"
        )
    });
    text + rest
}

pub(crate) fn header(text: &str, speed: f64) -> Header {
    let scenario = plumbline_sdl::Reader::new().read_str("test.sdl.yaml", text);
    let (set, _) = scenario.unwrap_or_else(|problems| panic!("{problems}")).into_parts();
    let instances = |node: &Address| vec![InstanceName::new(name_of(node)).unwrap()];
    let resources = set.resources.iter().chain(&set.exercise);
    Header {
        number: 1,
        range: "test".parse().unwrap(),
        revision: 1,
        plan: Digest::of(text),
        backend: "test".into(),
        started_at: "2030-01-01T00:00:00Z".parse().unwrap(),
        started_by: "test".into(),
        speed,
        drifted: false,
        entered: false,
        definition: Definition::of(resources, instances, set.participants.clone()).unwrap(),
    }
}

pub(crate) fn exit(status: u8, output: &str) -> Answer {
    Answer::Exited(Exit { status, output: output.into(), ..Exit::default() })
}

pub(crate) fn flag(holds: bool) -> Answer {
    exit(u8::from(!holds), "")
}

/// Reads `records` as they would come from a file.
pub(crate) fn judge(header: &Header, records: &[Record]) -> Result<Judge, Unsound> {
    let mut judge = Judge::new(serde_json::from_value(serde_json::json!(header)).unwrap()).unwrap();
    for record in records {
        judge.take(&serde_json::from_str(&serde_json::to_string(record).unwrap()).unwrap())?;
    }
    Ok(judge)
}

type Guests<'a> = Box<dyn Fn(&str, Millis) -> Answer + 'a>;

pub(crate) struct Stage<'a> {
    pub(crate) header: Header,
    pub(crate) log: Vec<Record>,
    /// Each inject that a guest was given, as `NAME on INSTANCE`.
    pub(crate) delivered: Vec<(Millis, String)>,
    pub(crate) now: Millis,
    /// A probe that takes longer, and how long.
    pub(crate) slow: Option<(&'static str, Millis)>,
    walker: Walker,
    guests: Guests<'a>,
    under_way: BTreeMap<Millis, Vec<Event>>,
}

impl<'a> Stage<'a> {
    /// `guests` answers for a probe, such as `web.a`, that starts at some time.
    pub(crate) fn new(header: Header, guests: impl Fn(&str, Millis) -> Answer + 'a) -> Self {
        Self {
            walker: Walker::new(Judge::new(header.clone()).unwrap()),
            header,
            log: Vec::new(),
            delivered: Vec::new(),
            now: 0,
            slow: None,
            guests: Box::new(guests),
            under_way: BTreeMap::new(),
        }
    }

    pub(crate) fn of(rest: &str, guests: impl Fn(&str, Millis) -> Answer + 'a) -> Self {
        Self::new(header(&scenario(rest), 1.0), guests)
    }

    pub(crate) fn take(&mut self, event: Event) {
        self.log.push(self.walker.take(self.now, event).unwrap());
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.walker.judge().ending().is_some()
    }

    pub(crate) fn play_until(&mut self, stop: Millis) -> &mut Self {
        while !self.has_ended() {
            for event in self.under_way.remove(&self.now).unwrap_or_default() {
                self.take(event);
            }
            let turn = self.walker.turn(self.now).unwrap();
            self.log.extend(turn.records);
            turn.work.into_iter().for_each(|work| self.start(work));
            if let Some(ending) = turn.ending {
                self.take(Event::Ended { ending, entered: false });
                break;
            }
            let next = turn.wake.into_iter().chain(self.under_way.keys().next().copied()).min();
            let next = next.expect("the run waits for nothing");
            assert!(next > self.now, "the run spins");
            self.now = next.min(stop);
            if next > stop {
                break;
            }
        }
        self
    }

    fn start(&mut self, work: Work) {
        let (takes, event) = match work {
            Work::Read { condition, due } => {
                let answer = (self.guests)(name_of(&condition), self.now);
                let slow = self.slow.filter(|(name, _)| *name == name_of(&condition));
                (
                    slow.map_or(PROBE, |(_, takes)| takes),
                    Event::Reading(Reading { condition, due, started: self.now, answer }),
                )
            }
            Work::Inject(delivery) => {
                let name = format!("{} on {}", name_of(&delivery.inject), delivery.instance);
                let effect = match (self.guests)(&name, self.now) {
                    Answer::Exited(exit) => Effect::Exited(exit),
                    _ => Effect::Failed("no agent".into()),
                };
                self.delivered.push((self.now, name));
                (INJECT, Event::InjectEnded { delivery, effect })
            }
        };
        self.under_way.entry(self.now + takes).or_default().push(event);
    }

    /// Loses all but the log, and goes on from it `gap` later.
    pub(crate) fn crash(&mut self, gap: Millis) -> &mut Self {
        let judge = judge(&self.header, &self.log).unwrap();
        let time = judge.summary().updated_at + std::time::Duration::from_millis(gap);
        self.now = judge.at();
        self.walker = Walker::new(judge);
        self.under_way.clear();
        self.take(Event::Resumed { time });
        self
    }

    /// Plays to the end. The log alone must give what the walker's judge has.
    pub(crate) fn play(&mut self) -> Played {
        self.play_until(3_600_000);
        assert!(self.has_ended(), "the run never ends");
        let again = judge(&self.header, &self.log).unwrap();
        assert_eq!(again.results(), self.walker.judge().results());
        assert_eq!(again.result(), self.walker.judge().result());
        Played(again.result(), serde_json::json!(again.results().0))
    }
}

/// What people see, and what the snapshot gets.
pub(crate) struct Played(pub(crate) RunResult, pub(crate) serde_json::Value);

impl Played {
    pub(crate) fn standing(&self, name: &str) -> Standing {
        self.0.objectives.iter().find(|it| it.name == name).unwrap().standing
    }

    pub(crate) fn truth(&self, name: &str) -> TruthValue {
        self.0.assertions.iter().find(|it| it.name == name).unwrap().truth
    }

    /// The timeline's lines of one kind, with their times in whole seconds.
    pub(crate) fn moments(&self, kind: MomentKind) -> Vec<String> {
        let own = self.0.timeline.iter().filter(|it| it.kind == kind);
        own.map(|it| format!("{} {}: {}", it.at / 1000, it.name, it.what)).collect()
    }
}
