//! Participants in real machines.

use std::fs;

use crate::server::{Served, eventually};
use crate::tty::{Tty, is_a_whole_terminal};
use crate::user::{PAIR, Ran, User};

#[test]
fn a_participant_has_terminals_on_their_own_machine_as_their_own_user_while_their_link_lasts() {
    let user = User::on_containers();
    user.write("pair.yaml", PAIR);
    user.write("roster.csv", "name\nAda\n../Zoë\n");
    let served = Served::start(&user);
    let create = "class create net pair.yaml --roster roster.csv --instance web --user alice";
    user.write("huge.yaml", PAIR.replace("128 MiB", "16 GiB"));
    user.write("many.csv", (0..200).fold("name\n".to_owned(), |all, it| format!("{all}{it}\n")));
    let too_many = create.replace("pair.yaml", "huge.yaml").replace("roster.csv", "many.csv");
    served.run(&too_many).exits(1).tells("the 200 ranges need");
    served.run(&create.replace("alice", "alcie")).exits(1).tells("there is no user \"alcie\"");
    assert!(!user.ok("token list").stdout.contains("seat:"));
    let links = served.ok(&format!("{create} --json")).json();
    let token =
        |seat: usize| links["links"][seat]["link"].as_str().unwrap().split_once('#').unwrap().1;
    let by = |token: &str, words: &str| {
        let mut command = served.command(words);
        command.env("PLUMBLINE_TOKEN", token);
        command
    };
    let ada = |words: &str| Ran::from(by(token(0), words).output().unwrap());

    is_a_whole_terminal(&user.command("shell net-01 db"));
    is_a_whole_terminal(&by(token(0), "shell net-01 web"));
    ada("exec net-01 web --tty -- id -un").exits(0).prints("alice\r\n");
    ada("exec net-01 web --tty -- missing").exits(127);
    ada("shell net-01 web").exits(0);
    ada("exec net-01 web -- touch /home/alice/answer").exits(0);
    ada("exec net-01 web --cwd /root -- pwd").exits(1).tells("may not name a folder");
    for words in [
        "shell net-01 db",
        "shell net-02 web",
        "shell net-01 web --user root",
        "exec net-01 web --user alice:0 -- id",
        "cp net-01:web:/etc/shadow .",
        "reset net-01",
    ] {
        let refused = ada(words).exits(1).stderr;
        assert!(
            refused.contains("forbid") || refused.contains("the token is for"),
            "{words}: {refused}"
        );
    }

    served
        .run("class collect net web:/home/alice/answer work")
        .exits(1)
        .prints("1 of 2 ranges failed: net-02");
    let collected: Vec<_> = crate::user::files_below(&user.path("work"));
    assert_eq!(collected, [user.path("work/net-01_Ada/answer")]);
    served.run("class collect net web:/etc/hostname work").exits(1).tells("is not overwritten");
    served.ok("class collect net web:/etc/hostname work --seat net-02");
    assert!(fs::exists(user.path("work/net-02_Zoë/hostname")).unwrap());

    ada("exec net-01 web -- mkfifo /home/alice/pipe").exits(0);
    served.ok("class collect net web:/home/alice homes --seat ada").tells("pipe");

    // A hang-up ends the shell's jobs, and leaves what was meant to outlast it.
    let mut tty = Tty::shell(&by(token(0), "shell net-01 web"));
    tty.answers("setsid sh -c 'echo left$?; exec sleep 888' &", "left0");
    tty.answers("sh -c 'echo began$?; exec sleep 999'", "began0");
    tty.press("\r~.");
    assert_eq!(tty.ends(), Some(1));
    let runs = |words: &str| user.ok("exec net-01 web -- ps").stdout.contains(words);
    eventually("the job ends", || !runs("sleep 999"));
    assert!(runs("sleep 888"));

    // One participant floods all that they may open, and forks without end.
    let open = |_| Tty::shell(&by(token(0), "shell net-01 web"));
    let mut terminals: Vec<_> = (0..5).map(open).collect();
    ada("shell net-01 web").exits(1).tells("5 terminals open");
    terminals[0].press("yes\r");
    terminals[1].press("bomb() { bomb | bomb & }; bomb\r");
    let neighbour = Tty::shell(&by(token(1), "shell net-02 web"));
    user.ok("token revoke seat:net-01");
    for tty in &mut terminals {
        tty.shows("the token was revoked");
        assert_eq!(tty.ends(), Some(1));
    }
    served.ok("reset net-01");
    neighbour.answers("echo still$?", "still0");

    // On a loaded machine, a token may end before its terminal has opened.
    let ends_when_open = |seconds: u32| {
        let allowed = "--role participant --range net-02 --instance web";
        let brief = user.ok(&format!("token create for-{seconds} {allowed} --expires {seconds}s"));
        let mut shell = by(brief.stdout.trim(), "exec net-02 web --tty -- sh -c");
        let ended = Ran::from(shell.arg("echo open; sleep 999").output().unwrap()).exits(1);
        ended.stdout.contains("open") && ended.stderr.contains("the token has expired")
    };
    assert!([3, 15, 60].into_iter().any(ends_when_open));
    served.ok("class destroy net --yes");
}

#[test]
fn a_participant_who_could_not_read_a_services_variables_is_not_given_them() {
    let user = User::on_containers();
    crate::containers::archives::rootfs(&user, "app.tar");
    user.ok("image add app app.tar");
    let service =
        "{image: app, command: busybox sleep 999, network_mode: none, environment: {FLAG: hidden}}";
    user.write("compose.yaml", format!("name: shop\nservices:\n  web: {service}\n"));
    user.ok("apply");
    let served = Served::start(&user);
    for (name, sees_it) in [("0", true), ("1234", false)] {
        let words = format!(
            "token create as-{name} --role participant --range shop --instance web --user {name}"
        );
        let mut echo = served.command("exec shop web -- sh -c");
        echo.arg("echo $FLAG").env("PLUMBLINE_TOKEN", user.ok(&words).stdout);
        assert_eq!(Ran::from(echo.output().unwrap()).exits(0).stdout == "hidden\n", sees_it);
    }
}
