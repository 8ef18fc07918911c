//! Files as people save them give the same resources as the clean file.

use plumbline_sdl::{Reader, Scenario, decode_text};

use crate::{errors, errors_of, only, payload, read};

const CLEAN: &str = "\
name: lab
nodes:
  web:
    type: compute
    os: linux
    os_distribution: debian
    os_version: \"12\"
    resources: {ram: 2 GiB, cpu: 1}
content:
  motd:
    type: file
    target: web
    path: /etc/motd
    text: |
      Grüße
      ✓
";

#[track_caller]
fn assert_same(scenario: &Scenario, clean: &str, warnings: &[&str]) {
    let clean = read(clean);
    assert_eq!(clean.warnings(), []);
    let (ours, theirs) = (scenario.resources(), clean.resources());
    assert_eq!(ours.resources, theirs.resources);
    assert!(ours.authority == theirs.authority, "the authority rows differ");
    assert_eq!(ours.constraints, theirs.constraints);
    let codes: Vec<&str> = scenario.warnings().iter().map(|warning| &*warning.code).collect();
    assert_eq!(codes, warnings);
}

#[test]
fn marks_line_endings_and_document_markers_need_no_warning() {
    for text in [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        format!("---\n{CLEAN}...\n"),
    ] {
        assert_same(&read(&text), CLEAN, &[]);
    }
}

#[test]
fn utf16_is_read_in_either_order() {
    for order in [u16::to_le_bytes, u16::to_be_bytes] {
        let text = format!("\u{feff}{}", CLEAN.replace('\n', "\r\n"));
        let bytes: Vec<u8> = text.encode_utf16().flat_map(order).collect();
        assert_same(&Reader::new().read_bytes("lab", &bytes).unwrap(), CLEAN, &["sdl.encoding"]);
    }
}

#[test]
fn utf32_and_unmarked_utf16_are_refused_by_name() {
    let utf16 = |order| CLEAN.encode_utf16().flat_map::<[u8; 2], fn(u16) -> _>(order).collect();
    let utf32 =
        format!("\u{feff}{CLEAN}").chars().flat_map(|it| u32::from(it).to_le_bytes()).collect();
    let files: [Vec<u8>; 3] = [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), utf32];
    for bytes in files {
        only(
            errors_of(Reader::new().read_bytes("lab", &bytes)),
            "UTF-32, or UTF-16 with no byte-order mark",
        );
    }
}

#[test]
fn any_file_is_decoded_without_its_mark_and_an_error_quotes_none_of_it() {
    assert_eq!(decode_text(b"\xef\xbb\xbfhunter2\r\n").unwrap(), "hunter2\r\n");
    assert_eq!(decode_text(b"\xff\xfeh\0i\0").unwrap(), "hi");
    let error = decode_text(b"one\nhunter2\xfc").unwrap_err();
    assert_eq!(error.to_string(), "the file is not valid UTF-8 (line 2); save the file as UTF-8");
    assert!(!format!("{error:?}").contains("hunter2"));
}

#[test]
fn another_encoding_is_refused_at_its_first_bad_byte() {
    let latin1 = Reader::new().read_bytes("lab", b"name: lab\ndescription: Gr\xfc\xdfe\n");
    let problem = only(errors_of(latin1), "save the file as UTF-8");
    assert_eq!((problem.line, problem.column), (2, 16));
}

#[test]
fn a_zero_byte_does_not_end_the_file_in_silence() {
    assert_eq!(only(errors("name: lab\n\0nodes: {}\n"), "U+0000").line, 2);
}

#[test]
fn forms_that_raes_refuses_are_read_with_a_warning() {
    for (from, to, code) in [
        ("type: compute", "Type: compute", "sdl.spelling"),
        ("os_distribution", "os-distribution", "sdl.spelling"),
        ("\"12\"", "12", "sdl.spelling"),
        ("2 GiB", "2G", "sdl.spelling"),
        ("2 GiB", "2048Mi", "sdl.spelling"),
        ("    os: linux", "    os: linux\n    services:", "sdl.spelling"),
        ("    os: linux", "    <<: {os: linux, os_version: old}", "sdl.merge"),
        ("    os: linux", "    <<: [{os: linux}, {os: windows}]", "sdl.merge"),
        ("name: lab", "%YAML 1.2\n---\nname: lab", "sdl.syntax"),
        ("      ✓\n", "      ✓\n---\n", "sdl.syntax"),
    ] {
        assert_same(&read(&CLEAN.replace(from, to)), CLEAN, &[code]);
    }
}

#[test]
fn an_extra_section_can_hold_anchors() {
    let text = CLEAN
        .replace("{ram: 2 GiB, cpu: 1}", "*small")
        .replace("nodes:", "x-sizes: [&small {ram: 2 GiB, cpu: 1}]\nnodes:");
    assert_same(&read(&text), CLEAN, &["sdl.spelling"]);
}

#[test]
fn type_vm_is_a_compute_node_that_must_be_a_virtual_machine() {
    let migrated = format!(
        "{CLEAN}realization:\n  constraints:\n    - {{field_pointer: /nodes/web, concern: compute-substrate, \
         posture: exact, domain: {{kind: exact, value: virtual-machine}}}}\n"
    );
    assert_same(&read(&CLEAN.replace("type: compute", "type: VM")), &migrated, &["sdl.legacy"]);
    only(errors(&migrated.replace("type: compute", "type: vm")), "which is a constraint too");
}

#[test]
fn vulnerabilities_are_left_out_and_listed() {
    let text = CLEAN.replace("    os: linux", "    os: linux\n    vulnerabilities: [sqli]");
    let scenario = read(&format!("{text}vulnerabilities:\n  sqli: {{class: CWE-89}}\n"));
    assert_same(&scenario, CLEAN, &["sdl.legacy"]);
    assert!(scenario.warnings()[0].message.ends_with("(here and in 1 more)"));
    assert_eq!(scenario.resources().not_executed, ["vulnerabilities"]);
}

#[test]
fn text_that_looks_like_a_number_is_kept_as_typed() {
    let scenario = read(
        "name: lab\nnodes:\n  007:\n    type: compute\n    source: {name: base, version: 1.10}\n    \
         runtime: {file_services: [{version: 1.10, mode: 0755, size: 12}]}\n",
    );
    let node = &payload(&scenario, "node.007")["spec"]["node"];
    assert_eq!(node["source"]["version"], "1.10");
    assert_eq!(
        node["runtime"]["file_services"][0],
        serde_json::json!({"version": "1.10", "mode": "0755", "size": 12})
    );
    assert!(!scenario.warnings().is_empty());
}

#[test]
fn a_name_that_looks_like_a_number_is_read_with_a_warning() {
    let clean = CLEAN.replace("motd:", "'010':");
    assert_same(&read(&CLEAN.replace("motd:", "010:")), &clean, &["sdl.spelling"]);
}

#[test]
fn a_repeated_key_names_the_first_in_any_spelling() {
    for repeat in ["os", "OS"] {
        let text = CLEAN.replace("    os: linux", &format!("    os: linux\n    {repeat}: windows"));
        assert_eq!(only(errors(&text), "also on line 5").line, 6);
    }
    only(errors("name: a\nnodes:\n  n: {type: switch}\n  n: {type: compute}\n"), "`n` is repeated");
    only(errors("name: a\nclocks: {o: {a: 1, a: 2}}\n"), "`a` is repeated");
}

#[test]
fn a_blank_never_widens_a_rule() {
    for field in ["ports", "from_net", "action"] {
        let text = format!(
            "name: a\nnodes: {{n: {{type: switch}}}}\ninfrastructure:\n  n:\n    acls:\n      - {field}:\n"
        );
        assert_eq!(only(errors(&text), field).line, 6);
    }
}
