//! Commands in a guest.

use std::time::Duration;

use plumbline_guest::{Command, Error, Exit};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, sink};

use crate::lab::{Lab, node_with, noise};

/// Starts a child, a child in a session of its own, and an orphan, and then waits.
const FAMILY: &str = "sleep 9001 & setsid sleep 9002 & (setsid sleep 9003 &); sleep 9004";
const SLEEPERS: &str = "$(ps | grep -v 'sh -c' | grep -c '[s]leep 900')";

#[tokio::test]
async fn passes_on_all_three_streams_and_the_status() {
    let lab = Lab::one_node().await;
    let input = noise(5_000_000);
    let command = Command::new(["sh", "-c", "cat; echo oops >&2; exit 7"]);
    let output = lab.agent().output(&command, &input).await.unwrap();
    assert_eq!((output.exit, &output.stderr[..]), (Exit::Code(7), &b"oops\n"[..]));
    assert!(output.stdout == input);
}

#[tokio::test]
async fn output_arrives_while_the_command_runs() {
    let lab = Lab::one_node().await;
    let ((mut typed, stdin), (stdout, mut shown)) = (duplex(64), duplex(64));
    let talk = async move {
        typed.write_all(b"ping").await.unwrap();
        let mut echo = [0; 4];
        shown.read_exact(&mut echo).await.unwrap();
        echo
    };
    let cat = Command::new(["cat"]);
    let (exit, echo) = tokio::join!(lab.agent().exec(&cat, stdin, stdout, sink()), talk);
    assert_eq!((exit.unwrap(), &echo), (Exit::Code(0), b"ping"));
}

#[tokio::test]
async fn a_command_that_ignores_endless_input_still_ends() {
    let lab = Lab::one_node().await;
    let command = Command::new(["sleep", "0.2"]);
    let exit = lab.agent().exec(&command, tokio::io::repeat(b'y'), sink(), sink()).await;
    assert_eq!(exit.unwrap(), Exit::Code(0));
}

#[tokio::test]
async fn runs_as_a_user_in_a_folder_with_variables() {
    let lab = Lab::one_node().await;
    lab.converge(&node_with("accounts: {x: {username: ann, node: a, groups: [ops]}}")).await;
    let mut command = Command::new(["sh", "-c", r#"id -un; id -Gn; pwd; echo "$HOME $WORD""#]);
    (command.user, command.cwd) = (Some("ann".into()), Some("/tmp".into()));
    command.env.insert("WORD".into(), "$(reboot)".into());
    let output = lab.agent().output(&command, b"").await.unwrap();
    assert_eq!(output.stdout, b"ann\nann ops\n/tmp\n/home/ann $(reboot)\n");
}

#[tokio::test]
async fn says_why_a_command_cannot_start() {
    let lab = Lab::one_node().await;
    for (program, status) in [("no-such-program", 127), ("/etc/passwd", 126)] {
        let output = lab.agent().output(&Command::new([program]), b"").await.unwrap();
        assert_eq!(output.exit, Exit::Code(status));
        assert!(output.stderr.starts_with(program.as_bytes()));
    }
    let (mut as_stranger, mut nowhere) = (Command::new(["true"]), Command::new(["true"]));
    (as_stranger.user, nowhere.cwd) = (Some("stranger".into()), Some("/nowhere".into()));
    for (command, word) in [(as_stranger, "stranger"), (nowhere, "/nowhere")] {
        let error = lab.agent().output(&command, b"").await.unwrap_err();
        assert!(matches!(&error, Error::Guest(reason) if reason.contains(word)), "{error}");
    }
}

#[tokio::test]
async fn finds_a_program_as_a_shell_would() {
    let lab = Lab::one_node().await;
    lab.sh("cd /opt; mkdir shut open; touch shut/tool; echo 'echo $0 $1' >open/tool; chmod +x open/tool").await;
    let run = async |path: &str| {
        let mut command = Command::new(["tool", "word"]);
        command.env.insert("PATH".into(), path.into());
        let output = lab.agent().output(&command, b"").await.unwrap();
        (output.exit.status(), String::from_utf8(output.stdout).unwrap())
    };
    assert_eq!(
        run("/none:/etc/passwd:/opt/shut:/opt/open").await,
        (0, "/opt/open/tool word\n".into())
    );
    assert_eq!((run("/opt/shut:/none").await.0, run("/none:/bin").await.0), (126, 127));
    let with_a_null = lab.agent().output(&Command::new(["echo", "a\0b"]), b"").await.unwrap();
    assert_eq!(with_a_null.exit, Exit::Code(126));
}

#[tokio::test]
async fn a_command_inherits_no_descriptor_signal_or_right_and_changes_none_of_the_agents() {
    let lab = Lab::one_node().await;
    let mut status = Command::new([
        "grep",
        "-E",
        "^(Uid|Gid|Sig(Blk|Ign)|Cap(Prm|Eff|Amb))",
        "/proc/self/status",
    ]);
    status.user = Some("nobody".into());
    let output = String::from_utf8(lab.agent().output(&status, b"").await.unwrap().stdout).unwrap();
    let values: Vec<_> = output.split_whitespace().filter(|word| !word.ends_with(':')).collect();
    let mask = |index: usize| u64::from_str_radix(values[index], 16).unwrap();
    assert_eq!(values[..8], ["65534"; 8]);
    // Whatever starts the tests may ignore other signals, and then so does all that it starts.
    assert_eq!(
        [mask(8), mask(9) & 1 << (nix::libc::SIGPIPE - 1), mask(10), mask(11), mask(12)],
        [0; 5],
        "{output}"
    );
    // The fourth is the folder that is being listed.
    let open = lab.agent().output(&Command::new(["ls", "/proc/self/fd"]), b"").await.unwrap();
    assert_eq!(open.stdout, b"0\n1\n2\n3\n");
    assert_eq!(lab.sh("id -u").await, "0\n");
}

#[tokio::test]
async fn many_commands_at_once_each_get_their_own_answer() {
    let lab = Lab::one_node().await;
    let run = async |number: u8| {
        for _ in 0..25 {
            let command = Command::new(["sh", "-c", &format!("cat; exit {number}")]);
            let agent = lab.agent().clone().greet(Duration::from_secs(120)).await.unwrap();
            let output = agent.output(&command, &vec![number; number.into()]).await.unwrap();
            assert_eq!(
                (output.exit.status(), output.stdout),
                (number, vec![number; number.into()])
            );
        }
    };
    futures_util::future::join_all((0..12).map(run)).await;
}

#[tokio::test]
async fn a_command_that_kills_its_subreaper_fails_and_harms_no_other() {
    let lab = Lab::one_node().await;
    let killer = Command::new(["sh", "-c", "kill -9 $PPID; sleep 1"]);
    let error = lab.agent().output(&killer, b"").await.unwrap_err();
    assert!(error.to_string().contains("exit status was lost"), "{error}");
    assert_eq!(lab.sh("echo alive").await, "alive\n");
}

#[tokio::test]
async fn reports_the_signal_that_ended_a_command() {
    let lab = Lab::one_node().await;
    let output = lab.agent().output(&Command::new(["sh", "-c", "kill 0"]), b"").await.unwrap();
    assert_eq!((output.exit, output.exit.status()), (Exit::Signal(15), 143));
}

#[tokio::test]
async fn a_timeout_ends_the_whole_tree() {
    let lab = Lab::one_node().await;
    let mut command = Command::new(["sh", "-c", FAMILY]);
    command.timeout = Some(Duration::from_secs(1));
    assert_eq!(lab.agent().output(&command, b"").await.unwrap().exit, Exit::TimedOut);
    assert_eq!(lab.sh(&format!("echo {SLEEPERS}")).await, "0\n");
}

#[tokio::test]
async fn a_timeout_that_comes_before_the_command_has_started_ends_it_too() {
    let lab = Lab::one_node().await;
    let mut command = Command::new(["sleep", "9000"]);
    command.timeout = Some(Duration::ZERO);
    for _ in 0..20 {
        assert_eq!(lab.agent().output(&command, b"").await.unwrap().exit, Exit::TimedOut);
    }
}

#[tokio::test]
async fn a_command_that_has_ended_does_not_time_out_while_its_output_waits_to_be_read() {
    let lab = Lab::one_node().await;
    // The output of `head` fills every buffer on the way, and the command ends without waiting for it.
    let script = "sleep 9001 & head -c 20m /dev/zero & sleep 1";
    let timeout = Duration::from_secs(8);
    let mut command = Command::new(["sh", "-c", script]);
    command.timeout = Some(timeout);
    let (stdout, mut shown) = duplex(64 * 1024);
    let read_late = async move {
        shown.read_u8().await.unwrap();
        tokio::time::sleep(timeout + Duration::from_secs(1)).await;
        tokio::io::copy(&mut shown, &mut sink()).await.unwrap();
    };
    let (exit, ()) = tokio::join!(lab.agent().exec(&command, &b""[..], stdout, sink()), read_late);
    assert_eq!(exit.unwrap(), Exit::Code(0));
    assert_eq!(lab.sh(&format!("echo {SLEEPERS}")).await, "1\n");
}

#[tokio::test]
async fn the_whole_tree_ends_when_the_client_goes() {
    let lab = Lab::one_node().await;
    let (command, all_up) = (Command::new(["sh", "-c", FAMILY]), format!("[ {SLEEPERS} = 4 ]"));
    tokio::select! {
        ended = lab.agent().output(&command, b"") => panic!("{ended:?}"),
        () = lab.eventually(&all_up) => {}
    }
    lab.eventually(&format!("[ {SLEEPERS} = 0 ]")).await;
}

#[tokio::test]
async fn a_daemon_outlives_its_command_and_may_go_on_printing() {
    let lab = Lab::one_node().await;
    let daemon = "until [ -e /tmp/go ]; do sleep 0.05; done; seq 100000 && touch /tmp/lived";
    assert_eq!(lab.sh(&format!("({daemon}) & echo started")).await, "started\n");
    lab.sh("touch /tmp/go").await;
    lab.eventually("[ -e /tmp/lived ]").await;
    lab.eventually("! grep -qs '^State:.Z' /proc/[0-9]*/status").await;
}

#[tokio::test]
async fn gathering_endless_output_fails_and_ends_the_command() {
    let lab = Lab::one_node().await;
    let error = lab.agent().output(&Command::new(["yes"]), b"").await.unwrap_err();
    assert!(error.to_string().contains("16 MiB"), "{error}");
    lab.eventually("! pidof yes").await;
}

#[tokio::test]
async fn an_agent_that_is_killed_comes_back() {
    let lab = Lab::one_node().await;
    let kill = "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat); sleep 9000";
    let error = lab.agent().output(&Command::new(["sh", "-c", kill]), b"").await.unwrap_err();
    assert!(matches!(error, Error::Interrupted), "{error}");
    lab.eventually("true").await;
}

#[tokio::test]
async fn a_user_and_a_group_are_names_or_numbers_as_under_docker() {
    let lab = Lab::one_node().await;
    lab.sh("echo 'ann:x:70:71::/tmp' >>/etc/passwd; printf 'ops:x:72:bob,ann\\nweb:x:73:\\n' >>/etc/group")
        .await;
    let run = async |user: &str| {
        let script = "echo $(id -u) $(id -g) $(grep ^Groups /proc/self/status) $HOME";
        let mut command = Command::new(["sh", "-c", script]);
        command.user = Some(user.into());
        let output = lab.agent().output(&command, b"").await;
        output.map_or_else(|error| error.to_string(), |it| String::from_utf8(it.stdout).unwrap())
    };
    for (user, seen) in [
        ("ann", "70 71 Groups: 71 72 /tmp\n"),
        ("70", "70 71 Groups: 71 72 /tmp\n"),
        ("ann:", "70 71 Groups: 71 72 /tmp\n"),
        ("ann:web", "70 73 Groups: 73 /tmp\n"),
        ("1234", "1234 0 Groups: 0 /\n"),
        ("1234:1234", "1234 1234 Groups: 1234 /\n"),
        (":web", "0 73 Groups: 73 /root\n"),
        ("ann:none", "in the guest: there is no group \"none\""),
        ("4294967295", "in the guest: the id 4294967295 is not between 0 and 2147483647"),
        ("ann:-1", "in the guest: the id -1 is not between 0 and 2147483647"),
    ] {
        assert_eq!(run(user).await, seen, "{user}");
    }
    lab.sh("rm /etc/passwd; mkdir /etc/passwd").await;
    assert_eq!(lab.sh("id -u").await, "0\n");
}

#[tokio::test]
async fn input_that_is_cut_short_never_ends() {
    let lab = Lab::one_node().await;
    let reader = "cat | (cat >/tmp/part && mv /tmp/part /tmp/whole)";
    let command = Command::new(["sh", "-c", &format!("echo $PPID >/tmp/parent; {reader}")]);
    let kill_the_agent = "kill -9 $(cut -d' ' -f4 /proc/$(cat /tmp/parent)/stat)";
    for by in ["true", "true", "true", kill_the_agent] {
        let (mut typed, stdin) = duplex(64);
        typed.write_all(b"half").await.unwrap();
        let cut = async {
            lab.eventually("grep half /tmp/part").await;
            let _ = lab.agent().output(&Command::new(["sh", "-c", by]), b"").await;
        };
        tokio::select! {
            ended = lab.agent().exec(&command, stdin, sink(), sink()) => drop(ended.unwrap_err()),
            () = cut => {}
        }
        lab.eventually("! pidof cat").await;
        lab.sh("rm /tmp/part; [ ! -e /tmp/whole ]").await;
    }
}

#[tokio::test]
async fn a_subreaper_serves_until_a_command_leaves_something_running() {
    let lab = Lab::one_node().await;
    let first = lab.sh("echo $PPID").await;
    assert_eq!(lab.sh("sleep 9001 & echo $PPID").await, first);
    let mut command = Command::new(["sleep", "9000"]);
    command.timeout = Some(Duration::ZERO);
    assert_eq!(lab.agent().output(&command, b"").await.unwrap().exit, Exit::TimedOut);
    assert_eq!(lab.sh(&format!("echo {SLEEPERS}")).await, "1\n");
}

#[tokio::test]
async fn a_timeout_covers_the_loading_of_the_program() {
    let lab = Lab::one_node().await;
    // Each entry of this search path takes 80,000 steps to follow, and none has the program.
    lab.sh("cd /root; ln -s $(yes ./ | head -2000 | tr -d '\\n') l; ln -s $(yes l/ | head -39 | tr -d '\\n') m")
        .await;
    let mut command = Command::new(["program"]);
    command.env.insert("PATH".into(), "m:".repeat(60_000));
    command.timeout = Some(Duration::from_millis(100));
    assert_eq!(lab.agent().output(&command, b"").await.unwrap().exit, Exit::TimedOut);
}
