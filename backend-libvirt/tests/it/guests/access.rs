//! Copies, the console and its log.

use std::fs;

use plumbline_runtime::Streams;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::lab::{Lab, eventually, says, scenario};

#[test]
fn files_go_both_ways_and_the_console_is_live_and_logged() {
    let lab = Lab::new();
    lab.apply(&scenario(&["box"]));
    let folder = tempfile::tempdir().unwrap();
    let sent = folder.path().join("sent");
    let back = folder.path().join("back");
    fs::write(&sent, "there").unwrap();
    lab.access("box", async |it, context, name| it.copy_in(context, name, &sent, "/f").await)
        .unwrap();
    lab.sh("box", "echo ' and back' >>/f");
    lab.access("box", async |it, context, name| it.copy_out(context, name, "/f", &back).await)
        .unwrap();
    assert_eq!(fs::read_to_string(back).unwrap(), "there and back\n");

    lab.access("box", async |it, context, name| {
        let ((mut keys, mut stdin), (mut stdout, screen)) =
            (tokio::io::duplex(64), tokio::io::duplex(64));
        let streams = Streams { stdin: &mut stdin, stdout: &mut stdout, stderr: &mut Vec::new() };
        let person = async move {
            keys.write_all(b"\necho typed-$((6*7))\n").await.unwrap();
            let mut lines = BufReader::new(screen).lines();
            while !lines.next_line().await.unwrap().unwrap().contains("typed-42") {}
            let stdin = &mut &[][..];
            let stdout = &mut Vec::new();
            let stderr = &mut Vec::new();
            let second = it.console(context, name, Streams { stdin, stdout, stderr }).await;
            says(&second.unwrap_err().message, "somebody else is on the console");
            drop(keys);
            while let Ok(Some(_)) = lines.next_line().await {}
        };
        let console = it.console(context, name, streams);
        tokio::select! {
            ended = console => ended.unwrap(),
            () = person => unreachable!("the screen stays open"),
        }
    });

    lab.sh("box", "echo unattended >/dev/ttyS0");
    let logs =
        || lab.access("box", async |it, context, name| it.logs(context, name).await).unwrap();
    eventually("the log has it", || String::from_utf8_lossy(&logs()).contains("unattended"));
}
