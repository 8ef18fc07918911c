//! A range's copies of its source files.

use std::fs;

use plumbline_contracts::Digest;
use plumbline_projection::Impact;
use plumbline_runtime::causes;
use serde_json::{Value, json};

use crate::lab::{Lab, scenario};

fn with_a_page() -> Value {
    scenario(json!({"source": "page"}))
}

fn copies(lab: &Lab) -> Vec<String> {
    let entries = fs::read_dir(lab.path("state/inputs/lab/blobs")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn only_the_accepted_copy_is_kept_and_it_needs_no_scenario_folder() {
    let lab = Lab::new().await;
    for text in ["first", "second"] {
        lab.write("sources/page", text);
        lab.apply("lab", &with_a_page()).await.unwrap();
        assert_eq!(copies(&lab), [Digest::of(text).hex()]);
    }
    fs::remove_dir_all(lab.path("sources")).unwrap();
    let mut range = lab.open("lab").await;
    range.renew(&lab.binding, &"web".parse().unwrap(), Impact::Replace).await.unwrap();
}

#[tokio::test]
async fn a_file_that_changes_after_it_was_planned_is_not_applied() {
    let lab = Lab::new().await;
    lab.write("sources/page", "accepted");
    lab.apply("lab", &with_a_page()).await.unwrap();
    lab.write("sources/page", "planned");
    let mut range = lab.open("lab").await;
    let admitted = lab.admit(&range, &with_a_page()).await.unwrap();
    lab.write("sources/page", "swapped");
    let failure = causes(&range.apply(admitted).await.err().unwrap());
    assert!(failure.contains("changed after it was planned"), "{failure}");
    assert_eq!(copies(&lab), [Digest::of("accepted").hex()]);
    assert!(range.verify(&lab.binding).await.unwrap().passed());
}

#[tokio::test]
async fn a_link_out_of_the_sources_folder_is_refused() {
    let lab = Lab::new().await;
    lab.write("private", "not for a guest");
    fs::create_dir(lab.path("sources")).unwrap();
    std::os::unix::fs::symlink("../private", lab.path("sources/page")).unwrap();
    let failure = causes(&lab.apply("lab", &with_a_page()).await.unwrap_err());
    assert!(failure.contains("leaves the sources folder"), "{failure}");
}
