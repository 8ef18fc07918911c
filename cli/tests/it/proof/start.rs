//! What a new user starts from: `init`, the examples, and the shells' completions.

use std::fs;
use std::path::Path;

use super::read;
use crate::user::User;

#[test]
fn init_writes_a_scenario_that_applies_and_never_overwrites_one() {
    let user = User::simulating();
    for (command, name) in [("init", "lab"), ("init 007", "007")] {
        user.ok(command).prints(&format!("apply {name}.sdl.yaml"));
        assert_eq!(user.ok(&format!("validate {name}.sdl.yaml")).stderr, "");
        user.ok(&format!("apply {name}.sdl.yaml")).prints(&format!("`{name}` is as planned"));
    }
    user.write("lab.sdl.yaml", "mine");
    user.run("init").exits(1).tells("is there already");
    assert_eq!(read(&user, "lab.sdl.yaml"), "mine");
    user.run("init ../lab").exits(2);
}

#[test]
fn each_example_is_valid_without_a_warning_and_the_appliance_can_build_it() {
    let (user, examples) =
        (User::simulating(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples"));
    for name in ["classroom", "flag", "lab", "office"] {
        let file = format!("{name}.sdl.yaml");
        fs::copy(examples.join(&file), user.path(&file)).unwrap();
        assert_eq!(user.ok(&format!("validate {file}")).stderr, "");
        user.ok(&format!("plan {file} --backend libvirt"));
        user.ok(&format!("apply {file}")).prints("is as planned");
    }
    user.ok("apply classroom.sdl.yaml --var students=12");
    user.ok("status classroom").prints("student-12");
}

#[test]
fn completions_name_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        User::simulating()
            .ok(&format!("completions {shell}"))
            .prints("attest")
            .prints("local-port");
    }
}
