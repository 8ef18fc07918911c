//! Applies a scenario to the example backend, alters a file, repairs it, and destroys the range.

use std::error::Error;
use std::fs;
use std::sync::Arc;

use plumbline_runtime::{Binding, Materials, Monitor, Options, Range, Runtime};
use plumbline_store::SqlStore;
use third_party_backend::Folders;

const SCENARIO: &str = "
name: lab
nodes:
  web: {type: compute}
content:
  page: {type: file, target: web, path: /srv/index.html, text: hello}
";

async fn apply(range: &mut Range, binding: &Binding, text: &str) -> Result<(), Box<dyn Error>> {
    let scenario = plumbline_sdl::Reader::new().read_str("lab.sdl.yaml", text)?;
    let draft = range.draft(binding, scenario.into(), &Materials::default()).await?;
    let admitted = range.admit(binding, draft, Options::default()).await?;
    range.apply(admitted).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let home = tempfile::tempdir()?;
    let (state, ranges) = (home.path().join("state"), home.path().join("ranges"));
    let store = Arc::new(SqlStore::open(&state).await?);
    let runtime = Runtime::new(store, state.join("inputs"), "example");
    let binding = Binding::new(Arc::new(Folders::new(&ranges)?), Default::default())?;
    let mut range = runtime.open(&"lab".parse()?, &Monitor::default()).await?;

    apply(&mut range, &binding, SCENARIO).await?;
    let page = ranges.join("lab/web/srv/index.html");
    println!("applied: the page says {}", fs::read_to_string(&page)?);

    fs::write(&page, "defaced")?;
    let report = range.verify(&binding).await?;
    assert!(!report.passed());
    for check in report.failures() {
        println!("drift: {}: expected {}, saw {}", check.subject, check.expected, check.observed);
    }
    apply(&mut range, &binding, SCENARIO).await?;
    assert_eq!(fs::read_to_string(&page)?, "hello");
    println!("repaired");

    let larger = SCENARIO.replace("compute", "compute, resources: {ram: 1 GiB, cpu: 2}");
    let refusal = apply(&mut range, &binding, &larger).await.expect_err("a folder has no RAM");
    assert!(refusal.to_string().contains("E7"), "{refusal}");
    println!("refused: {refusal}");

    range.destroy(&binding).await?;
    assert!(!ranges.join("lab").exists());
    println!("destroyed");
    Ok(())
}

#[test]
fn runs_to_its_end() -> Result<(), Box<dyn Error>> {
    main()
}
