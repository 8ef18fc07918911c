//! A range's secrets at rest.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::lab::{Lab, scenario};

const SECRET: &str = "correct horse battery staple";
const KEY: &str = "state/inputs/lab/vault.key";

fn holding(secret: &str) -> Value {
    scenario(json!({"sensitive": true, "text": secret}))
}

#[tokio::test]
async fn the_database_holds_neither_the_secret_nor_its_key() {
    let lab = Lab::new().await;
    lab.apply("lab", &holding(SECRET)).await.unwrap();
    let read = |file| fs::read(lab.path(file)).unwrap();
    let database = [read("state/plumbline.db"), read("state/plumbline.db-wal")].concat();
    let holds = |bytes: &[u8]| database.windows(bytes.len()).any(|window| window == bytes);
    assert!(holds(b"provision.node.web"));
    assert!(!holds(SECRET.as_bytes()) && !holds(&read(KEY)));
    assert_eq!(lab.path(KEY).metadata().unwrap().permissions().mode() & 0o777, 0o600);

    assert!(lab.is_verified("lab").await);
    lab.open("lab").await.destroy(&lab.binding).await.unwrap();
    assert!(!lab.path("state/inputs/lab").exists());
}

#[tokio::test]
async fn a_changed_secret_is_an_update_and_the_same_one_is_not() {
    let lab = Lab::new().await;
    lab.apply("lab", &holding(SECRET)).await.unwrap();
    assert_eq!(lab.apply("lab", &holding(SECRET)).await.unwrap(), 0);
    assert_eq!(lab.apply("lab", &holding("another")).await.unwrap(), 1);
}

#[tokio::test]
async fn fingerprints_do_not_show_that_two_ranges_share_a_secret() {
    let (lab, mut fingerprints) = (Lab::new().await, Vec::new());
    for name in ["lab", "twin"] {
        lab.apply(name, &holding(SECRET)).await.unwrap();
        let accepted = lab.runtime.accepted(&name.parse().unwrap()).await.unwrap();
        fingerprints.extend(accepted.stored().inputs.secrets.values().cloned());
    }
    assert!(matches!(&fingerprints[..], [one, other] if one != other));
}

#[tokio::test]
async fn a_lost_or_damaged_key_strands_nothing() {
    for damage in [None, Some("short"), Some("as long as a key, but not ours!!")] {
        let lab = Lab::new().await;
        lab.apply("lab", &holding(SECRET)).await.unwrap();
        let spoil = || match damage {
            Some(text) => lab.write(KEY, text),
            None => fs::remove_file(lab.path(KEY)).unwrap(),
        };
        spoil();
        assert_eq!(lab.apply("lab", &holding(SECRET)).await.unwrap(), 1);
        assert!(lab.was_told("the key of the range's vault is lost"));
        assert!(lab.is_verified("lab").await);
        spoil();
        lab.open("lab").await.destroy(&lab.binding).await.unwrap();
    }
}
