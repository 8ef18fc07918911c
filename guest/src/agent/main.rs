//! The agent inside each node. It places, observes, executes and copies for the host, which reaches
//! it over serial ports or a unix socket. It never takes a request from the range's network.

mod accounts;
mod appliance;
mod bind_copy;
mod binds;
mod container;
mod container_init;
mod converge;
mod disk;
mod dns_relay;
mod entry_point;
mod episode;
mod exec;
mod failure;
mod first_contents;
mod forwarding;
mod health;
mod holders;
mod hosts;
mod identity;
mod ids;
mod image_machine;
mod init;
mod install;
mod inventory;
mod launch;
mod limits;
mod line;
mod machine_id;
mod managers;
mod memory;
mod modules;
mod names;
mod netlink;
mod network;
mod observe;
mod packages;
mod paths;
mod privileges;
mod probe;
mod process;
mod publish;
mod routes;
mod selinux;
mod serve;
mod stand_in;
mod state;
mod status;
mod subreaper;
mod supervisor;
mod sys;
mod terminal;
mod thread_pool;
mod tmpfs;
mod users;
mod volumes;
#[path = "../wire/mod.rs"]
mod wire;
mod workload;

use std::process::ExitCode;

use failure::Failure;
use serve::Prepare;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    // It is started as /proc/self/exe, which `ps` would show as "exe".
    let _ = nix::sys::prctl::set_name(c"plumbline-agent");
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
    let result = match arguments[..] {
        [_, "init", socket] => init::run_container(socket),
        // The kernel passes on every word of its command line that it does not know.
        ["/init", .., wire::BOOT_AN_IMAGE] => image_machine::run(),
        [_, image_machine::COMMAND, ref words @ ..] => image_machine::enter(words),
        [modules::MODPROBE, "-q", "--", name] => modules::load(name),
        ["/init", ..] => init::run_machine(),
        [_, "serve"] => serve::on_ports(),
        [_, "fill", ref pairs @ ..] => first_contents::fill_all(pairs),
        [_, "serve", socket] => {
            serve::bind(socket).and_then(|it| serve::on_socket(&it, Prepare::Now))
        }
        [_, serve::AT_ONCE] => serve::on_stdin(Prepare::Now),
        [_, serve::WHEN_CALLED] => serve::on_stdin(Prepare::WhenCalled),
        [_, "container", ref words @ ..] => container_init::start(words),
        [_, container_init::COMMAND] => container_init::run(),
        [_, "install", metadata] => install::as_service(metadata),
        [_, "generalize", ref words @ ..] => install::generalize::run(words),
        [_, subreaper::COMMAND] => subreaper::run(),
        [_, "publish", protocol, target, uid] => publish::run(protocol, target, uid),
        [_, "restore"] => converge::restore_machine(),
        [_, stand_in::COMMAND, transport, _port, name] => stand_in::run(transport, name),
        _ => Err(Failure("plumbline starts this program inside a guest".into())),
    };
    failure::log(result).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
