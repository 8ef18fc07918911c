//! A typed name is safe to use in a path, and text is safe to print.

use plumbline_contracts::net::Mac;
use plumbline_contracts::{Diagnostic, GuestPath, InstanceName, RangeName, Username, printable};

#[test]
fn no_name_can_leave_a_folder_or_pass_for_a_flag() {
    for text in ["", ".", "..", "../a", "a/b", "-a", "a b", "a\n", "a\0", &"a".repeat(65)] {
        assert!(RangeName::new(text).is_err(), "{text:?}");
        assert!(InstanceName::new(text).is_err(), "{text:?}");
        assert!(Username::new(text).is_err(), "{text:?}");
        assert!(serde_json::from_value::<RangeName>(text.into()).is_err(), "{text:?}");
    }
    assert!(RangeName::new("a".repeat(64)).is_ok());
}

#[test]
fn a_guest_path_has_one_spelling() {
    for text in ["", "/", "a", "/a/", "//a", "/a/./b", "/a/../b", "/a\nb"] {
        assert!(GuestPath::new(text).is_err(), "{text:?}");
    }
    let path = |text| GuestPath::new(text).unwrap();
    assert!(path("/a/b c").is_below(&path("/a")));
    assert!(!path("/ab").is_below(&path("/a")) && !path("/a").is_below(&path("/a")));
}

#[test]
fn a_mac_is_six_pairs() {
    assert_eq!("52:54:00:AB:0c:01".parse::<Mac>().unwrap().to_string(), "52:54:00:ab:0c:01");
    for text in ["52:54:00:ab:0c", "525:4:00:ab:0c:01", "52:54:00:ab:0c:0g"] {
        assert!(text.parse::<Mac>().is_err(), "{text}");
    }
}

#[test]
fn nothing_printed_steers_a_terminal() {
    assert_eq!(printable("é\u{1b}[2J\u{202e}\r"), r"é\u{1b}[2J\u{202e}\r");
    assert!(!RangeName::new("\u{1b}[2J").unwrap_err().to_string().contains('\u{1b}'));
}

#[test]
fn a_long_diagnostic_is_cut_to_a_portable_one() {
    let long = Diagnostic::error("runtime.test", "a/b~", "é".repeat(600));
    let portable = long.portable();
    assert!(!long.is_portable() && portable.is_portable());
    assert_eq!((portable.address.as_str(), portable.message.chars().count()), ("/a~1b~0", 512));
}
