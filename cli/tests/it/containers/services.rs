//! Debian's own servers, from a scenario and from a Compose file.

mod hooks;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use plumbline_contracts::Digest;
use serde_json::json;

use super::{Lab, archives, eventually};
use crate::tty::Tty;
use crate::user::{Ran, User};

/// A root file system with Debian's servers. It is built once for each recipe.
fn debian() -> PathBuf {
    let recipe = Digest::of(concat!(include_str!("debian.sh"), include_str!("services.sh")));
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}.tar", recipe.hex()));
    let turn = File::create(built.with_extension("lock")).unwrap();
    turn.lock().unwrap();
    if !built.exists() {
        let draft = built.with_extension("draft.tar");
        Ran::from(Command::new(fixture("debian.sh")).arg(&draft).output().unwrap()).exits(0);
        fs::rename(draft, &built).unwrap();
    }
    built
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/containers").join(name)
}

#[test]
fn nginx_postgresql_and_sshd_serve_stop_cleanly_and_keep_their_data() {
    let lab = Lab::new();
    let layer = debian();
    let sshd = "/usr/sbin/sshd -De -h /home/keeper/host_key -o UsePAM=no -o PidFile=none";
    let path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/usr/lib/postgresql/15/bin";
    for (name, user, command, signal) in [
        ("nginx", "www-data", vec!["nginx", "-g", "daemon off;"], "SIGQUIT"),
        ("postgres", "postgres", vec!["start-postgres"], "SIGINT"),
        ("ssh", "keeper", sshd.split(' ').collect(), "SIGTERM"),
    ] {
        let variables = [path, "PGDATA=/var/lib/postgresql/data"];
        let settings =
            json!({"User": user, "Cmd": command, "StopSignal": signal, "Env": variables});
        archives::add(&lab, name, &layer, settings);
    }
    lab.write("s.yaml", include_str!("services.sdl.yaml"));
    lab.ok("apply s.yaml");

    let psql = "psql -At -h db -U postgres";
    let ssh = "ssh -qi /etc/client_key -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null keeper@files";
    let is_ready = || {
        let ready = "pg_isready -h db -U postgres";
        eventually("PostgreSQL takes clients", || lab.shell("shop web", ready).status == Some(0));
    };
    is_ready();
    assert!(lab.sh("shop db", "curl -fs http://web/").contains("Welcome to nginx"));
    lab.sh("shop web", "echo page >/var/www/html/mine");
    // PostgreSQL empties such a table after any stop that was not clean.
    lab.sh("shop web", &format!("{psql} -c \"create unlogged table t as select 'row'\""));
    lab.sh("shop web", &format!("{ssh} 'echo file >mine'"));
    let holds_its_data = || {
        is_ready();
        let read = format!(
            "curl -fs http://localhost/mine; {psql} -c 'table t'; {ssh} 'cat mine; id -un'"
        );
        assert_eq!(lab.sh("shop web", &read), "page\nrow\nfile\nkeeper");
    };
    holds_its_data();
    lab.ok("logs shop web").prints("GET /mine");

    // With a client connected, only the image's own stop signal ends PostgreSQL in time.
    lab.sh("shop db", "psql -c 'select pg_sleep(999)' >/dev/null 2>&1 &");
    for (machine, last_words) in [
        ("db", "database system is shut down"),
        ("files", "Received signal 15; terminating"),
        ("web", "GET /mine"),
    ] {
        lab.ok(&format!("restart shop {machine}"));
        lab.ok(&format!("logs shop {machine}")).prints(last_words);
    }
    holds_its_data();

    lab.ok("apply s.yaml --yes --all --var ram=384MiB")
        .prints("db RAM inside verified guest 384 MiB");
    holds_its_data();
    lab.ok("destroy shop --yes");
    lab.assert_clean();
}

#[test]
fn vim_edits_in_tmux_which_outlasts_a_hang_up() {
    let lab = Lab::new();
    lab.ok(&format!("image add debian-servers {}", debian().display()));
    lab.write("s.yaml", "name: desk\nnodes:\n  pc: {type: compute, source: debian-servers}\n");
    lab.ok("apply s.yaml");
    let shell = lab.command("shell desk pc --user keeper");
    let mut tty = Tty::shell(&shell);
    tty.answers("tmux new vim.tiny -N note", "[New]");
    tty.press("iné");
    tty.shows("é");
    tty.press("\r~.");
    assert_eq!(tty.ends(), Some(1));

    let mut tty = Tty::start(&lab.command("exec desk pc --user keeper --tty -- tmux attach"));
    tty.shows("é");
    // Ctrl-O takes one command, and unlike Escape it starts no key's sequence.
    tty.press("\x0f:wq\r");
    assert_eq!(tty.ends(), Some(0));
    assert_eq!(lab.sh("desk pc", "cat /home/keeper/note"), "né");
}

#[test]
fn an_inventory_is_realized_verified_and_repaired_in_a_container() {
    const SCENARIO: &str = include_str!("inventory.sdl.yaml");
    let lab = Lab::new();
    lab.ok(&format!("image add debian-servers {}", debian().display()));
    lab.write("s.yaml", SCENARIO);
    lab.run("plan s.yaml").exits(1).tells("`runtime.database_services`");
    let apply = "apply s.yaml --describe-only runtime";
    lab.ok(&format!("{apply} --all"))
        .tells("Realized: node web: `runtime.environment`")
        .tells("Verified: node web: `runtime.applications`")
        .tells("Only described: node web: `runtime.database_services`")
        .prints("web GET :80/gone verified guest status 404")
        .prints("web socket 80/tcp verified guest on 0.0.0.0");
    let facts = "stat -c '%a %U:%G' /var/www/html/page /srv/uploads; id editor; hostname; stat -fc %T /cache";
    let as_stated = "640 editor:www-data\n2770 editor:web-team\n\
        uid=2001(editor) gid=3001(web-team) groups=3001(web-team),33(www-data)\nfront\ntmpfs";
    assert_eq!(lab.sh("site web", facts), as_stated);
    assert_eq!(lab.sh("site visitor", "wget -qO- http://web/page http://front/page"), "hihi");
    let variables = lab.sh("site web", "cat /cache/variables");
    let token = lab.sh("site web", "cat /root/token");
    assert_eq!(variables, format!("test a-fixture-word {token}"));
    let snapshot = lab.ok("snapshot site").stdout;
    assert!(!snapshot.contains("a-fixture-word") && !snapshot.contains(&token), "{snapshot}");

    let harm = "chmod 777 /srv/uploads; usermod -s /bin/bash -G '' editor; groupmod -g 3002 web-team; \
        touch /var/www/html/gone; chmod 600 /var/www/html/page";
    lab.sh("site web", harm);
    let drift = lab.run("verify site").exits(1);
    ["path /srv/uploads", "user editor", "group web-team", "GET :80/gone", "GET :80/page"]
        .iter()
        .fold(drift, |drift, subject| drift.prints(&format!("{subject} DIVERGED")));
    lab.sh("site web", "rm /var/www/html/gone; kill $(cat /var/lib/nginx/nginx.pid)");
    eventually("nginx has ended", || lab.run("verify site").stdout.contains("socket 80/tcp"));
    lab.run(apply).exits(1).tells("path /srv/uploads on web");
    lab.ok(&format!("{apply} --yes"));
    assert_eq!(lab.sh("site web", facts), as_stated);

    let started = lab.started("site web");
    lab.write("s.yaml", SCENARIO.replace("\"2770\"", "\"2750\""));
    lab.ok(apply).tells("In place: web");
    assert_eq!(lab.sh("site web", "stat -c %a /srv/uploads"), "2750");
    lab.write("s.yaml", SCENARIO.replace("a-fixture-word", "another-word"));
    let changed = lab.ok(apply).tells("Restart the workload, keeping the disk: web");
    assert!(!changed.stderr.contains("another-word") && !changed.stdout.contains("another-word"));
    assert_eq!(lab.sh("site web", "cat /cache/variables"), format!("test another-word {token}"));
    assert_eq!(lab.started("site web"), started);

    // The image has dpkg's records, but no apt.
    lab.write("s.yaml", SCENARIO.replace("nginx-light", "cowsay"));
    lab.run(&format!("{apply} --yes")).exits(1).tells("cowsay: the guest has no apt-get");
    lab.ok("destroy site --yes");
    lab.assert_clean();
}

#[test]
fn a_compose_stack_runs_as_containers() {
    let lab = Lab::new();
    run_the_shop(&lab);
    lab.assert_clean();
}

#[test]
fn a_compose_stack_runs_as_virtual_machines() {
    run_the_shop(&User::on_libvirt());
}

fn run_the_shop(user: &User) {
    let layer = debian();
    // The package mirror was all that it needed from outside.
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET).unwrap();
    Ran::from(Command::new("ip").args(["link", "set", "lo", "up"]).output().unwrap()).exits(0);
    let mut copy = Command::new("cp");
    Ran::from(copy.arg("-rT").arg(fixture("shop")).arg(user.path("shop")).output().unwrap())
        .exits(0);
    user.ok(&format!("image add debian-servers {}", layer.display()));

    user.ok("plan shop").prints("To do first: build ./shop");
    user.ok("apply shop");
    let port = &user.ok("status shop --json").json()["ports"][0]["published"];
    let items = |more: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args(["-fsS", "--noproxy", "*", &format!("http://127.0.0.1:{port}/items")]).args(more);
        Ran::from(curl.output().unwrap()).exits(0).stdout
    };
    assert_eq!(items(&[]), "lamp");
    user.shell("shop web", "getent hosts db").exits(2);
    user.shell("shop app", "getent hosts db").exits(0);
    let snapshot = user.ok("snapshot shop").stdout;
    assert!(snapshot.contains("PGPASSWORD") && !snapshot.contains("a lamp and a chair"));

    user.ok("checkpoint shop");
    assert_eq!(items(&["--data", "desk"]), "lamp desk");
    let again = user.ok("apply shop").tells("0 to create, 0 to update, 0 to delete");
    assert!(!again.stderr.contains("building"), "{}", again.stderr);
    user.ok("restart shop db");
    assert_eq!(items(&[]), "lamp desk");
    user.ok("reset shop");
    assert_eq!(items(&[]), "lamp");

    // A changed migration runs again.
    user.write("shop/migrations/001.sql", "insert into items (name) values ('chair');");
    user.ok("apply shop --yes").tells("Restart the workload, keeping the disk: migrate");
    assert_eq!(items(&[]), "lamp chair");

    // The application still runs, but its health check now fails.
    user.shell("shop app", r#"python3 -c 'import psycopg2; d = psycopg2.connect(""); d.cursor().execute("drop table items"); d.commit()'"#).exits(0);
    user.run("verify shop").exits(1).prints("health");
    user.ok("destroy shop --yes");
}
