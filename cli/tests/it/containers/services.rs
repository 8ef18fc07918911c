//! Debian's own servers, each under its own user and with a volume.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use plumbline_contracts::Digest;
use serde_json::json;

use super::{Lab, archives, eventually};
use crate::user::Ran;

const RECIPE: &str = include_str!("services.sh");
const PACKAGES: &str = "nginx-light,postgresql-15,openssh-server,openssh-client,curl";

/// A root file system with all three. It is built once for each recipe.
fn debian(lab: &Lab) -> PathBuf {
    let recipe = Digest::of(format!("{PACKAGES}{RECIPE}"));
    let built = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{}.tar", recipe.hex()));
    if !built.exists() {
        lab.write("recipe.sh", RECIPE);
        let draft = built.with_extension("draft.tar");
        let mut build = Command::new("unshare");
        build.args(["--mount", "mmdebstrap", "--variant=essential", "--dpkgopt=force-unsafe-io"]);
        // PostgreSQL's compiler for queries is half of the system, and nothing here uses it.
        for unused in
            ["/usr/share/doc/*", "/usr/share/locale/*", "*/libLLVM*", "*/libz3*", "*/bitcode/*"]
        {
            build.arg(format!("--dpkgopt=path-exclude={unused}"));
        }
        build.arg("--skip=cleanup/run").arg(format!("--include={PACKAGES}"));
        build.arg(r#"--customize-hook=chroot "$1" sh -eu <recipe.sh"#).arg("bookworm").arg(&draft);
        Ran::from(build.current_dir(lab.path("")).output().unwrap()).exits(0);
        fs::rename(draft, &built).unwrap();
    }
    built
}

#[test]
fn nginx_postgresql_and_sshd_serve_stop_cleanly_and_keep_their_data() {
    let lab = Lab::new();
    let layer = debian(&lab);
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
