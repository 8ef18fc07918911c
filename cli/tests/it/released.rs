//! What the last release's binary has stored and left running is whole for today's.
//! `cargo xtask verify --lane release` runs these.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::fleet::postgres::Postgres;
use crate::user::{Ran, User};

/// `web` boots `IMAGE`, has a secret of each kind and a source file, and two volumes.
const SCENARIO: &str = "\
name: old
nodes:
  lan: {type: switch}
  web: {type: compute, resources: {ram: 128 MiB, cpu: 1}, services: [{name: http, port: 80}]}
  box: {type: compute, IMAGE resources: {ram: 128 MiB, cpu: 1}}
infrastructure:
  lan: {properties: {cidr: 10.0.0.0/24, gateway: 10.0.0.1, internal: true}}
  web: {links: [lan]}
  box: {links: [lan]}
content:
  page: {type: file, target: web, path: /srv/www/index.html, source: page}
  prize: {type: file, target: box, path: /flag, sensitive: true, text_from: {generated_artifact: flag, output: value}}
generated_artifacts:
  flag:
    generator: random_value
    lifecycle: reuse_valid
    regeneration_scope: once
    provenance: the flag
    random_value: {alphabet: hex_lower, length: 32}
    outputs: [{name: value, path: flag.txt, sensitivity: secret}]
persistent_volumes:
  kept:
    lifecycle: retain
    access_mode: read_write_once
    consumers: [{node: box, mount_destination: /kept, access_mode: read_write}]
";

const SOLO: &str = "\
name: solo
nodes:
  pc: {type: compute, resources: {ram: 128 MiB, cpu: 1}}
content:
  page: {type: file, target: pc, path: /page, source: page}
  pin: {type: file, target: pc, path: /pin, sensitive: true, text: not-a-real-secret}
";

/// One state folder and its store, for the release and for today's binary in turn.
struct Upgrade {
    user: User,
    database: Option<String>,
}

impl Upgrade {
    fn run(&self, program: Option<PathBuf>, words: &str, script: Option<&str>) -> Ran {
        let today = self.user.command(words);
        let mut command = Command::new(program.unwrap_or_else(|| today.get_program().into()));
        command.args(today.get_args()).args(script).current_dir(self.user.path(""));
        command.envs(today.get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.envs(self.database.iter().map(|url| ("PLUMBLINE_DATABASE", url)));
        command.stdin(std::process::Stdio::null()).output().unwrap().into()
    }

    fn released() -> PathBuf {
        std::env::var_os("PLUMBLINE_RELEASED_BINARY")
            .expect("xtask names the release's binary")
            .into()
    }

    #[track_caller]
    fn old(&self, words: &str) -> Ran {
        self.run(Some(Self::released()), words, None).exits(0)
    }

    #[track_caller]
    fn today(&self, words: &str) -> Ran {
        self.run(None, words, None).exits(0)
    }

    #[track_caller]
    fn sh(&self, program: Option<PathBuf>, script: &str) -> String {
        self.run(program, "exec old box -- sh -c", Some(script)).exits(0).stdout
    }

    /// Has the release make one of everything. Returns what the box held, and the pool's lease.
    fn fill(&self, image: &str) -> (String, String) {
        self.run(Some(Self::released()), "pool renew --help", None).exits(2);
        self.user.write("old.yaml", SCENARIO.replace("IMAGE", image));
        self.user.write("solo.yaml", SOLO);
        self.user.write("sources/page", "a page");
        self.old("apply old.yaml");
        self.old("attest old --out old.json");
        self.old("attest --public-key --out key.pem");
        self.old("pool create warm solo.yaml");
        let lease = self.old("pool lease warm").stdout;
        self.user.write("token", self.old("token create ann --role operator").stdout);
        let script = format!("echo work >/work; echo data >/kept/data; {HELD}");
        (self.sh(Some(Self::released()), &script), lease)
    }

    fn opens_whole(&self, (held, lease): (String, String)) {
        // The release cannot read the store once today's binary has opened it.
        let reads = [
            "snapshot old",
            "token list --json",
            "image list --json",
            "checkpoint old --list --json",
        ];
        for (words, then) in reads.map(|words| (words, self.old(words).json())) {
            assert_eq!(self.today(words).json(), then, "{words}");
        }
        self.run(None, "shell old box", None).exits(1).tells("run `plumbline restart old box`");
        self.today("verify old");
        assert_eq!(
            self.today("apply old.yaml --json").json()["changed_addresses"],
            Value::Array(Vec::new())
        );
        assert_eq!(self.sh(None, HELD), held);

        self.today("attest --check old.json --key key.pem --scenario old.yaml");
        self.user.write("other/old.yaml", std::fs::read(self.user.path("old.yaml")).unwrap());
        self.user.write("other/sources/page", "another page");
        let other = "attest --check old.json --key key.pem --scenario other/old.yaml";
        self.run(None, other, None).exits(1).tells("other files");
        self.today("attest old --out new.json");
        self.today("attest --check new.json --key key.pem --allow entered");

        let (copy, lease) = lease.trim().split_once(' ').unwrap();
        self.today(&format!("exec {copy} pc --lease {lease} -- touch /used"));
        self.today(&format!("pool return warm {lease}"));
        // The second copy is built from what the release sealed.
        self.today("pool create warm solo.yaml --size 2");
        for _ in 0..2 {
            let leased = self.today("pool lease warm").stdout;
            let (copy, lease) = leased.trim().split_once(' ').unwrap();
            let words = format!("exec {copy} pc --lease {lease} -- sh -c");
            self.run(None, &words, Some("test ! -e /used && cat /page /pin"))
                .exits(0)
                .prints("a pagenot-a-real-secret");
        }
        self.today("pool destroy warm --force --yes");
        self.token_still_works();
    }

    fn token_still_works(&self) {
        let mut serve = self.user.command("serve --listen 127.0.0.1:7586");
        serve.envs(self.database.iter().map(|url| ("PLUMBLINE_DATABASE", url)));
        let mut server = serve.stdout(std::process::Stdio::piped()).spawn().unwrap();
        std::io::Read::read_exact(server.stdout.as_mut().unwrap(), &mut [0]).unwrap();
        let mut list = self.user.command("list --server http://127.0.0.1:7586");
        for name in ["BACKEND", "CACHE", "KERNEL", "BUSYBOX"] {
            list.env_remove(format!("PLUMBLINE_{name}"));
        }
        let listed = list
            .env("PLUMBLINE_TOKEN", std::fs::read_to_string(self.user.path("token")).unwrap())
            .output();
        server.kill().and_then(|()| server.wait()).unwrap();
        Ran::from(listed.unwrap()).exits(0).prints("old");
    }

    /// The retained volume outlives the range, and so does the mark of having been entered.
    fn leaves_its_volume(&self) {
        self.today("destroy old --yes");
        assert_eq!(self.today("apply old.yaml --json").json()["entered"], true);
        assert_eq!(self.sh(None, "echo more >>/kept/data; cat /kept/data"), "data\nmore\n");
        self.today("destroy old --yes");
    }
}

/// A failed test leaves nothing running, in either store.
impl Drop for Upgrade {
    fn drop(&mut self) {
        for words in ["pool destroy warm --force --yes", "destroy old --yes", "destroy new --yes"] {
            self.run(None, words, None);
        }
    }
}

/// The files, the vault's flag, the neighbour's page, and when the first process started.
const HELD: &str = "cat /work /kept/data /flag; wget -qO- http://web/; cut -d' ' -f22 /proc/1/stat";

#[test]
fn virtual_machines_on_sqlite() {
    // The release starts no virtual machine where huge pages are mounted.
    crate::user::own_mounts();
    nix::mount::umount("/dev/hugepages").unwrap();
    let it = Upgrade { user: User::on_libvirt(), database: None };
    let mut disk = vec![0; 1 << 20];
    (disk[0], disk[450], disk[510], disk[511]) = (0xeb, 0x83, 0x55, 0xaa);
    it.user.write("disk.raw", disk);
    it.old("image add base disk.raw --disk-gib 3");
    let (held, lease) = it.fill("");
    it.old("checkpoint old");
    it.opens_whole((held.clone(), lease));

    let forks_whole = |flags: &str| {
        it.today(&format!("fork old new{flags}"));
        assert_eq!(it.run(None, "exec new box -- sh -c", Some(HELD)).exits(0).stdout, held);
        it.today("destroy new --yes");
        it.today("prune --yes --volume new:kept");
    };
    forks_whole("");
    it.sh(None, "rm /work");
    it.run(None, "fork old new --checkpoint default", None).exits(1).tells("take it again");
    it.today("reset old");
    assert_eq!(it.sh(None, HELD), held);
    it.today("checkpoint old");
    forks_whole(" --checkpoint default");
    it.today("restart old box");
    it.run(None, "exec old box --tty -- sh -c", Some("test -t 0")).exits(0);
    assert_eq!(it.sh(None, "cat /work"), "work\n");
    it.leaves_its_volume();
}

#[test]
fn containers_on_postgresql() {
    let database = Postgres::start(None).database();
    let it = Upgrade { user: User::on_containers(), database: Some(database.url()) };
    crate::containers::archives::rootfs(&it.user, "base.tar");
    it.old("image add base base.tar");
    it.opens_whole(it.fill("source: base,"));

    let root =
        || it.sh(None, "cat /proc/self/uid_map").split_whitespace().nth(1).unwrap().to_owned();
    let files = || it.sh(None, "echo >>/kept/new; cat /work /kept/data");
    it.today("restart old box");
    it.run(None, "exec old box --tty -- sh -c", Some("test -t 0")).exits(0);
    assert_eq!((root(), files()), ("0".to_owned(), "work\ndata\n".to_owned()));
    it.today("checkpoint old");
    it.today("reset old");
    assert_ne!(root(), "0");
    assert_eq!(files(), "work\ndata\n");
    it.leaves_its_volume();
}
