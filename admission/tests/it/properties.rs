//! Properties over seeded random scenarios.

use plumbline_admission::{Proposal, Request};
use plumbline_contracts::{Action, Plan, RuntimeDomain};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::fixture::*;

/// Up to four nodes on two switches. Each has a count, links, a file with any text, and perhaps an account.
fn scenarios() -> impl Strategy<Value = String> {
    let node = (1..3_u8, 0..4_usize, 128..1024_u32, "[^$\\p{C}]{0,12}", any::<(bool, bool)>());
    proptest::collection::vec(proptest::option::of(node), 1..5).prop_map(|nodes| {
        let subnet = |i| json!({"properties": {"cidr": format!("10.{i}.0.0/24"), "gateway": format!("10.{i}.0.1")}});
        let switch = json!({"type": "switch"});
        let mut s = json!({"name": "s", "nodes": {"a": switch, "b": switch}, "infrastructure": {"a": subnet(1), "b": subnet(2)}});
        for (i, (count, links, mib, text, (sensitive, account))) in nodes.into_iter().enumerate().filter_map(|(i, node)| Some((i, node?))) {
            let (name, links) = (format!("n{i}"), [&[][..], &["a"], &["b"], &["b", "a"]][links]);
            s["nodes"][&name] = json!({"type": "compute", "os": "linux", "resources": {"ram": format!("{mib} MiB"), "cpu": 1}});
            s["infrastructure"][&name] = json!({"count": count, "links": links});
            s["content"][&name] = json!({"type": "file", "target": name, "path": "/f", "text": text, "sensitive": sensitive});
            if account {
                s["accounts"][&name] = json!({"username": "u", "node": name});
            }
        }
        s.to_string()
    })
}

fn pointers(value: &Value, at: &str, found: &mut Vec<String>) {
    found.push(at.to_owned());
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(i, item)| (i.to_string(), item));
    for (key, child) in items
        .chain(value.as_object().into_iter().flatten().map(|(key, member)| (key.clone(), member)))
    {
        pointers(child, &format!("{at}/{key}"), found);
    }
}

fn mutate(value: &mut Value, grow: bool) {
    match value {
        Value::Null => *value = json!(false),
        Value::Bool(truth) => *value = if grow { json!(u8::from(*truth)) } else { json!(!*truth) },
        Value::Number(number) => *value = json!(number.as_u64().unwrap() + 1),
        Value::String(text) => text.push('0'),
        Value::Array(items) if grow || items.is_empty() => {
            items.push(items.last().cloned().unwrap_or(json!("provision.node.n0")))
        }
        Value::Array(items) => drop(items.pop()),
        Value::Object(members) if grow || members.is_empty() => {
            members.insert(
                "provision.node.rogue".into(),
                members.values().next().cloned().unwrap_or_default(),
            );
        }
        Value::Object(members) => drop(members.remove(&members.keys().next().unwrap().clone())),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_single_mutation_of_an_honest_proposal_is_refused(
        before in scenarios(),
        after in scenarios(),
        mutations in proptest::collection::vec(any::<(Index, bool)>(), 40),
    ) {
        let accepted = carry_out(&admit(&before, &empty(&envelope())).unwrap());
        let plan = admit(&after, accepted.state()).unwrap();
        let (honest, mut places) = (Proposal::of(&plan), Vec::new());
        let json = json!(honest);
        ["/snapshot", "/changed_addresses"].into_iter().for_each(|top| pointers(json.pointer(top).unwrap(), top, &mut places));
        for (place, grow) in mutations {
            let mut mutated = json.clone();
            mutate(mutated.pointer_mut(place.get::<String>(&places)).unwrap(), grow);
            // Leaving out a field that has its default value changes nothing.
            let decoded = Proposal::from_json(RuntimeDomain::Provisioning, mutated.to_string().as_bytes());
            if let Some(proposal) = decoded.ok().filter(|proposal| *proposal != honest) {
                prop_assert!(plan.review(proposal).is_err(), "{} was admitted", place.get(&places));
            }
        }
    }

    #[test]
    fn a_relayed_plan_has_the_same_digest_and_blueprint(scenario in scenarios()) {
        let baseline = empty(&envelope());
        let direct = request(&scenario, &baseline).plan;
        let relayed = Plan::from_json(direct.domain, &serde_json::to_vec(&direct).unwrap()).unwrap();
        prop_assert_eq!(relayed.runtime_digest().unwrap(), direct.runtime_digest().unwrap());
        let [direct, relayed] = [direct, relayed].map(|plan| target_of(&envelope()).admit(&baseline, Request::new(plan)).unwrap());
        prop_assert_eq!((relayed.blueprint(), relayed.secrets()), (direct.blueprint(), direct.secrets()));
    }

    #[test]
    fn after_an_apply_the_plan_is_all_unchanged_and_nobody_was_renumbered(before in scenarios(), after in scenarios()) {
        let first = carry_out(&admit(&before, &empty(&envelope())).unwrap());
        let update = admit(&after, first.state()).unwrap();
        let again = admit(&after, carry_out(&update).state()).unwrap();
        prop_assert!(again.plan().operations.iter().all(|operation| operation.action == Action::Unchanged) && again.impacts().is_empty());
        let earlier: Vec<_> = update.previous().instances.values().flat_map(|instance| &instance.nics).collect();
        for nic in update.blueprint().instances.values().flat_map(|instance| &instance.nics) {
            prop_assert!(earlier.iter().all(|old| (&old.instance, &old.network) != (&nic.instance, &nic.network) || *old == nic));
        }
    }
}
