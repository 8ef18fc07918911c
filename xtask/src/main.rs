//! Set-up, checks, schemas, evidence, policy and benchmarks.

mod setup;
mod shell;

use setup::Need;

fn main() -> anyhow::Result<()> {
    setup::ensure(&[Need::Build, Need::Guests, Need::Checks, Need::Python, Need::Images])
}
