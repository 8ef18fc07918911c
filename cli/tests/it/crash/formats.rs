//! A state folder of each format that a release has written still works. `tests/formats/record.sh` records one.

use std::path::Path;

use plumbline_store::SqlStore;
use serde_json::Value;

use super::site::{DESTROY, Site, copy, says};

#[test]
fn a_store_of_every_format_opens_whole() {
    for format in 1..=SqlStore::FORMAT {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/{format}"));
        let database = std::fs::read(fixture.join("state").join(SqlStore::FILE));
        let database =
            database.unwrap_or_else(|_| panic!("format {format} has no store in {fixture:?}"));
        // Where SQLite's header keeps `user_version`.
        assert_eq!(database[60..64], u32::try_from(format).unwrap().to_be_bytes());
        let site = Site::empty(Vec::new());
        copy(&fixture, site.home.path());
        if format >= 2 {
            says(&site.ok("class list").out, "Ada");
            site.ok("class destroy net --yes");
        }
        assert_whole(&site);
    }
}

fn assert_whole(site: &Site) {
    let then = std::fs::read(site.home.path().join("snapshot.json")).unwrap();
    assert_eq!(site.json("snapshot lab"), serde_json::from_slice::<Value>(&then).unwrap());
    let stored = site.accepted().stored;
    assert_eq!((stored.inputs.images.len(), stored.inputs.sources.len()), (1, 1));
    let journal = site.json("operations lab");
    let states: Vec<_> =
        journal.as_array().unwrap().iter().map(|it| &it["status"]["state"]).collect();
    assert_eq!(states, ["failed", "succeeded", "succeeded"]);
    says(&site.ok("destroy gone --yes").out, "already gone");
    says(&site.ok("token list").out, "keeper");

    // This holds the vault's secrets against the host, and the next needs them and the source file.
    site.ok("verify lab");
    assert_eq!(site.json("reset lab")["checkpoint"], "default");
    site.ok("replace lab web --yes");
    // It was built from a file in another folder.
    site.ok("apply lab.sdl.yaml --rebind --yes");
    let now = site.accepted().stored;
    assert_eq!((now.inputs, now.allocations), (stored.inputs, stored.allocations));
    assert_eq!(
        site.json("operations lab")[0]["status"]["changed_addresses"],
        Value::Array(Vec::new())
    );
    says(&site.ok("pool lease warm").out, "warm");
    site.ok("pool destroy warm --force --yes");
    site.ok(DESTROY);
    assert_eq!(site.holdings(), [].into());
}
