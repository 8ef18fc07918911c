//! Which services are restarted for a changed file. A script stands in for `systemctl`; the `images` lane has the real one.

use std::time::Duration;

use crate::lab::{Lab, node_with};

/// Each unit: its names, type, state and file, and the files that it names.
const UNITS: [(&str, &str, &str, &str); 8] = [
    ("nginx.service", "forking running", "nginx.service", ""),
    ("ssh.service sshd.service", "notify running", "ssh.service", "/etc/default/secure"),
    ("postgresql.service", "oneshot exited", "postgresql.service", ""),
    ("postgresql@15-main.service", "forking running", "postgresql@.service", ""),
    ("named.service", "notify running", "named.service", ""),
    ("frr.service", "forking dead", "frr.service", ""),
    ("systemd-logind.service", "dbus running", "systemd-logind.service", ""),
    ("shop.service", "simple running", "shop.service", "/opt/shop.py"),
];

/// Each package: its source, its unit, and its folders and files below /etc.
const PACKAGES: [(&str, &str, &str, &str); 8] = [
    ("nginx-common", "nginx", "nginx.service", "nginx/ logrotate.d/ default/ default/nginx"),
    ("openssh-server", "openssh", "ssh.service", "ssh/ default/"),
    ("postgresql-common", "postgresql-common", "postgresql@.service", "postgresql/ logrotate.d/"),
    ("bind9", "bind9", "named.service", "default/"),
    ("bind9-host", "bind9", "", "zones/"),
    ("frr", "frr", "frr.service", "frr/"),
    ("systemd", "systemd", "systemd-logind.service", "systemd/ tmpfiles.d/"),
    ("base-files", "base-files", "", "default/ motd"),
];

const CASES: [(&str, &str); 9] = [
    ("/etc/nginx/sites-available/default", "nginx.service"),
    ("/etc/default/nginx", "nginx.service"),
    ("/etc/postgresql/15/main/conf.d/a.conf", "postgresql@15-main.service"),
    ("/etc/zones/db.corp", "named.service"),
    ("/etc/default/secure", "ssh.service"),
    ("/etc/systemd/system/ssh.service.d/a.conf", "ssh.service"),
    ("/opt/shop.py /etc/ssh/sshd_config", "shop.service ssh.service"),
    ("/etc/shop/shop.ini", "shop.service"),
    (
        "/etc/motd /etc/mine /root/a /etc/logrotate.d/a /etc/default/a /etc/tmpfiles.d/a /etc/frr/frr.conf \
         /var/www/html/index.html",
        "",
    ),
];

/// A script that gives a machine the units, and the records of `manager`.
fn system(manager: &str) -> String {
    let mut shown = String::new();
    for (names, state, file, named) in UNITS {
        let id = names.split(' ').next().unwrap();
        let (kind, state) = state.split_once(' ').unwrap();
        shown += &format!(
            "Id={id}\nNames={names}\nType={kind}\nSubState={state}\nJob=\nFragmentPath=/usr/lib/systemd/system/{file}\n\
             ExecStart={{ path=/bin/x ; argv[]=/bin/x --file={named} ; ignore_errors=no }}\n\n"
        );
    }
    let mut script = format!(
        "mkdir -p /run/systemd/system; printf '{shown}' >/units
        printf '#!/bin/sh\\ncase $1$2 in show--all) cat /units;; restart--) shift 2; echo -n $* >>/restarted;; esac' \
            >/bin/systemctl
        chmod +x /bin/systemctl\n"
    );
    for (name, source, unit, own) in PACKAGES {
        let own = own.split(' ').map(|path| format!("/etc/{path}"));
        let paths = own.chain(["/etc/".to_owned(), format!("/lib/systemd/system/{unit}")]);
        script += &match manager {
            "dpkg" => format!(
                "mkdir -p /var/lib/dpkg/info; cd /var/lib/dpkg
                printf 'Package: {name}\\nArchitecture: amd64\\nSource: {source} (1)\\n\\n' >>status
                printf '%s\\n' {} >info/{name}:amd64.list\n",
                Vec::from_iter(paths).join(" ").replace("/ ", " ")
            ),
            "apk" => {
                let lines = paths.map(|path| {
                    let (folder, file) = path[1..].rsplit_once('/').unwrap();
                    if file.is_empty() {
                        format!("F:{folder}")
                    } else {
                        format!("F:{folder} R:{file}")
                    }
                });
                let lines = Vec::from_iter(lines).join(" ");
                format!(
                    "mkdir -p /lib/apk/db; printf '%s\\n' P:{name} o:{source} {lines} '' >>/lib/apk/db/installed\n"
                )
            }
            _ => format!(
                "printf '#!/bin/sh\\ncat /rpms' >/bin/rpmquery; chmod +x /bin/rpmquery
                printf '{source}-1.2-3.el9.src.rpm %s\\n' {} >>/rpms\n",
                Vec::from_iter(paths).join(" ").replace("/ ", " ")
            ),
        };
    }
    script
}

async fn only_the_readers_are_restarted(manager: &str) {
    let lab = Lab::one_node().await;
    lab.sh(&system(manager)).await;
    let mut files = Vec::new();
    for (paths, expected) in CASES {
        for path in paths.split_whitespace() {
            files.push(format!(
                "f{}: {{type: file, target: a, path: {path}, text: a}}",
                files.len()
            ));
        }
        let node = node_with(&format!("content: {{{}}}", files.join(", ")));
        lab.sh(": >/restarted").await;
        lab.converge(&node).await;
        // As after a kill between placing and restarting.
        assert_eq!(lab.converge(&node).await, Vec::<String>::new());
        lab.agent().refresh(&node.node, Duration::ZERO).await.unwrap();
        assert_eq!(lab.sh("cat /restarted").await, expected, "{paths}");
    }
    let bare = node_with("");
    lab.converge(&bare).await;
    let after_the_withdrawal = lab.agent().refresh(&bare.node, Duration::ZERO).await.unwrap();
    assert_eq!(after_the_withdrawal.len(), 5, "{after_the_withdrawal:?}");
}

#[tokio::test]
async fn a_file_restarts_only_the_services_that_read_it_by_the_records_of_each_package_manager() {
    tokio::join!(
        only_the_readers_are_restarted("dpkg"),
        only_the_readers_are_restarted("apk"),
        only_the_readers_are_restarted("rpm"),
    );
}
