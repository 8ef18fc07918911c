//! O1 to O4: the result is true to the plan, and the host says otherwise.

use plumbline_contracts::observed::{InstanceFacts, NetworkFacts, Observations, Observed};
use plumbline_contracts::{Digest, Strength};
use serde_json::json;

use crate::cells::lies;
use crate::lab::{ALICE, DB, LAN, MOTD, WEB};
use crate::liar::Lie;

const RANGE: &str = "runtime.range";

fn web(observations: &mut Observations) -> &mut InstanceFacts {
    observations.instances.value_mut().unwrap().entry("web".parse().unwrap()).or_default()
}

lies! {
    refuses_a_driver_that_creates_nothing: O1, [Apply LAN], Lie::Idle;
    refuses_a_driver_that_deletes_nothing: O3, [Destroy RANGE], Lie::Idle;
    refuses_a_driver_that_changes_nothing: O3, [Update RANGE], Lie::Idle;
    refuses_a_missing_machine: O1, [Apply DB, Update DB],
        Lie::Builds(|host| drop(host["machines"].as_object_mut().unwrap().remove("db")));
    refuses_a_missing_file: O1, [Apply MOTD, Update MOTD],
        Lie::Builds(|host| drop(host["machines"]["web"]["files"].as_object_mut().unwrap().remove("/etc/motd")));
    refuses_a_missing_listener: O1, [Apply WEB, Update WEB], Lie::Builds(|host| host["machines"]["web"]["listeners"] = json!([]));
    refuses_a_guest_that_was_not_asked: O1, [Apply WEB, Update WEB], Lie::Reports(|seen| web(seen).guest = Observed::default());
    refuses_a_host_whose_machines_were_not_listed: O1, [Apply DB, Update DB, Destroy RANGE],
        Lie::Reports(|seen| seen.instances = Observed::default());
    refuses_a_network_that_was_not_looked_at: O1, [Apply LAN, Update LAN, Destroy RANGE],
        Lie::Reports(|seen| seen.fabric = Observed::default());
    refuses_a_machine_that_is_off: O2, [Apply DB, Update DB], Lie::Builds(|host| host["machines"]["db"]["running"] = json!(false));
    refuses_another_image: O2, [Apply WEB, Update WEB],
        Lie::Builds(|host| host["machines"]["web"]["image"] = json!(Digest::of("another")));
    refuses_other_ram: O2, [Apply WEB, Update WEB], Lie::Builds(|host| host["machines"]["web"]["memory_mib"] = json!(255));
    refuses_another_address: O2, [Apply DB, Update DB],
        Lie::Builds(|host| host["machines"]["db"]["nics"][0][2] = json!("10.0.0.99/24"));
    refuses_another_gateway: O2, [Apply LAN, Update LAN], Lie::Builds(|host| host["switches"][LAN]["gateway"] = json!("10.0.0.1/8"));
    refuses_a_way_out_of_an_internal_switch: O2, [Apply LAN, Update LAN], Lie::Builds(|host| host["switches"][LAN]["egress"] = json!(true));
    refuses_a_missing_rule: O2, [Apply WEB, Update WEB], Lie::Builds(|host| host["machines"]["web"]["rules"] = json!([]));
    refuses_other_file_text: O2, [Apply MOTD, Update MOTD],
        Lie::Builds(|host| host["machines"]["web"]["files"]["/etc/motd"]["content"] = json!(Digest::of("third")));
    refuses_an_account_in_another_group: O2, [Apply ALICE, Update ALICE],
        Lie::Builds(|host| host["machines"]["web"]["users"]["alice"]["groups"] = json!(["sudo"]));
    refuses_an_account_without_its_password: O2, [Apply ALICE, Update ALICE],
        Lie::Builds(|host| host["machines"]["web"]["users"]["alice"]["password_hash"] = json!(null));
    refuses_a_machine_that_the_plan_lacks: O3, [Apply RANGE, Update RANGE],
        Lie::Builds(|host| host["machines"]["rogue"] = host["machines"]["db"].clone());
    refuses_a_deleted_file_that_is_still_there: O3, [Update RANGE],
        Lie::Builds(|host| host["machines"]["db"]["files"]["/etc/note"] = host["machines"]["web"]["files"]["/etc/motd"].clone());
    refuses_a_switch_that_the_plan_lacks: O3, [Apply RANGE, Update RANGE], Lie::Reports(|seen| {
        seen.fabric.value_mut().unwrap().networks.insert("provision.network.rogue".parse().unwrap(), NetworkFacts::default());
    });
    refuses_a_stray_object: O3, [Apply RANGE, Update RANGE, Destroy RANGE], Lie::Reports(|seen| seen.strays.push("a disk".into()));
    refuses_an_answer_to_another_challenge: O4, [Apply RANGE, Update RANGE, Destroy RANGE],
        Lie::Reports(|seen| seen.challenge = Some([7; 16].into()));
    refuses_a_replayed_answer_of_a_guest: O4, [Apply WEB, Update WEB],
        Lie::Reports(|seen| web(seen).guest.value_mut().into_iter().for_each(|guest| guest.challenge = Some([7; 16].into())));
    refuses_an_observation_that_is_weaker_than_claimed: O4, [Apply WEB, Update WEB],
        Lie::Reports(|seen| web(seen).machine.cpus = Observed::Value(1, Strength::None));
}
