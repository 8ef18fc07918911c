//! What a guest's program prints, on its way into the log: cut short, and with no secret of the range.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use plumbline_admission::{scrub, scrub_variables};
use plumbline_contracts::{Secret, SecretId, Secrets};
use plumbline_exercise::log::{Answer, Exit, MOST_OUTPUT};
use plumbline_exercise::model::{Generated, Predicate};
use tokio::io::AsyncWrite;

/// A shorter line of a secret may be any common word.
const SHORTEST_LINE: usize = 8;
const LONGEST_LINE: usize = 1 << 17;

/// Keeps the start of a stream, and drops the rest.
pub(super) struct Capture {
    kept: Vec<u8>,
    room: usize,
    has_overflowed: bool,
}

impl AsyncWrite for Capture {
    fn poll_write(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let fitting = bytes.len().min(self.room - self.kept.len());
        self.kept.extend_from_slice(&bytes[..fitting]);
        self.has_overflowed |= fitting < bytes.len();
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

/// How a program ended, and what it printed, as it came.
pub(super) struct Printed {
    pub(super) status: u8,
    pub(super) output: Capture,
    pub(super) errors: Capture,
}

impl Printed {
    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(&self.output.kept).into_owned()
    }
}

/// Keeps a range's secrets out of its log.
pub(super) struct Censor {
    /// Each secret, and each line of one that has several.
    secrets: Secrets,
    /// How much is kept beyond [`MOST_OUTPUT`], so that a secret which the cut would halve is still found.
    margin: usize,
}

impl Censor {
    pub(super) fn new(own: &Secrets) -> Self {
        let mut secrets = own.clone();
        let lines = own.iter().flat_map(|(id, it)| it.expose().lines().map(move |line| (id, line)));
        for (index, (id, line)) in lines.enumerate() {
            if line.trim().len() >= SHORTEST_LINE {
                secrets
                    .insert(SecretId::of(&id.address(), &format!("#{index}")), Secret::new(line));
            }
        }
        let longest = secrets.values().map(|secret| secret.expose().len()).max().unwrap_or(0);
        Self { secrets, margin: longest.min(LONGEST_LINE) }
    }

    pub(super) fn capture(&self) -> Capture {
        Capture { kept: Vec::new(), room: MOST_OUTPUT + self.margin, has_overflowed: false }
    }

    fn blank(&self, text: &str) -> String {
        if text.is_empty() {
            return String::new();
        }
        scrub_variables(&scrub(text, &self.secrets), &self.secrets)
    }

    /// A reason for a failure, as it may be logged.
    pub(super) fn reason(&self, text: &str) -> String {
        let mut text = self.blank(text);
        text.truncate(text.floor_char_boundary(MOST_OUTPUT));
        text
    }

    /// A stream's start as it may be logged, and whether there was more.
    fn start_of(&self, capture: &Capture) -> (String, bool) {
        let mut text = self.blank(&String::from_utf8_lossy(&capture.kept));
        let is_cut = capture.has_overflowed || text.len() > MOST_OUTPUT;
        // What was kept may end in the first part of a secret.
        let doubtful = if capture.has_overflowed { self.margin } else { 0 };
        let end = text.len().saturating_sub(doubtful).min(MOST_OUTPUT);
        text.truncate(text.floor_char_boundary(end));
        (text, is_cut)
    }

    pub(super) fn exit(&self, printed: &Printed) -> Exit {
        let (output, truncated) = self.start_of(&printed.output);
        Exit { status: printed.status, output, truncated, errors: self.start_of(&printed.errors).0 }
    }

    /// What is logged of a probe that is held to `predicate`. Leaving a secret out never changes its meaning.
    pub(super) fn answer(&self, printed: &Printed, predicate: Option<&Predicate>) -> Answer {
        let mut exit = self.exit(printed);
        let output = printed.text();
        let is_whole = !printed.output.has_overflowed;
        let Some(predicate) = predicate.filter(|predicate| predicate.reads_output()) else {
            if is_whole && matches!(output.trim(), "0" | "false") {
                exit.output = output.trim().to_owned();
                exit.truncated = false;
            }
            return Answer::Exited(exit);
        };
        let expected = predicate.expected_from();
        if exit.status != 0 {
            // A near miss would give most of the secret away.
            if expected.is_some() {
                exit.output.clear();
            }
            return Answer::Exited(exit);
        }
        if expected.is_none() && self.blank(&output) == output {
            return Answer::Exited(exit);
        }
        let secret = expected.and_then(|expected| self.generated(expected));
        let holds = if is_whole { predicate.holds_of_output(&output, secret) } else { None };
        Answer::Withheld { holds }
    }

    fn generated(&self, Generated { generated_artifact, output }: &Generated) -> Option<&str> {
        let name = generated_artifact.strip_prefix("generated_artifacts.");
        let name = name.unwrap_or(generated_artifact);
        let id = SecretId::new(format!("provision.generated-artifact.{name}#{output}")).ok()?;
        self.secrets.get(&id).map(Secret::expose)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::io::AsyncWriteExt;

    use super::*;

    const FLAG: &str = "FLAG{0123456789abcdef}";

    fn censor() -> Censor {
        let secrets =
            [("flag", FLAG), ("zero", "0"), ("key", "first-line-of-a-key\nits-second-line")];
        let secrets = secrets.map(|(slot, text)| {
            let id = SecretId::new(format!("provision.generated-artifact.loot#{slot}"));
            (id.expect("an id"), Secret::new(text))
        });
        Censor::new(&secrets.into())
    }

    async fn answer(output: &str, predicate: serde_json::Value) -> Answer {
        let censor = censor();
        let mut printed = Printed { status: 0, output: censor.capture(), errors: censor.capture() };
        printed.output.write_all(output.as_bytes()).await.expect("a write");
        assert!(printed.output.kept.len() <= MOST_OUTPUT + censor.margin);
        censor.answer(&printed, Some(&serde_json::from_value(predicate).expect("a predicate")))
    }

    async fn logged(output: &str) -> Exit {
        match answer(output, json!({"kind": "presence"})).await {
            Answer::Exited(exit) => exit,
            other => panic!("{other:?}"),
        }
    }

    #[tokio::test]
    async fn no_part_of_a_secret_is_logged_wherever_the_output_is_cut() {
        for lead in MOST_OUTPUT - 60..MOST_OUTPUT + 60 {
            let exit = logged(&format!("{FLAG}{}{FLAG}{}", " ".repeat(lead), " ".repeat(99))).await;
            assert!(exit.truncated && exit.output.len() <= MOST_OUTPUT, "{lead}");
            assert!(!exit.output.contains('F'), "{lead}");
        }
        assert_eq!(logged("got its-second-line").await.output, "got [secret]");
    }

    #[tokio::test]
    async fn leaving_a_secret_out_does_not_change_a_reading() {
        assert_eq!(logged("0\n").await.output, "0");
        let is = |text: &str| json!({"kind": "string", "operator": "equals", "expected": text});
        assert_eq!(answer(FLAG, is(FLAG)).await, Answer::Withheld { holds: Some(true) });
        assert_eq!(answer(FLAG, is("[secret]")).await, Answer::Withheld { holds: Some(false) });

        let from = json!({"generated_artifact": "loot", "output": "flag"});
        let is_the_flag = json!({"kind": "string", "operator": "equals", "expected_from": from});
        let cases = [(FLAG, Some(true)), (&FLAG[1..], Some(false)), (&FLAG.repeat(999), None)];
        for (output, holds) in cases {
            assert_eq!(answer(output, is_the_flag.clone()).await, Answer::Withheld { holds });
        }
    }
}
