//! Each limit refuses by name, and just inside it nothing is refused.

use plumbline_sdl::Reader;

use crate::{errors, errors_of, only, read};

fn lines(count: usize, line: impl Fn(usize) -> String) -> String {
    (0..count).map(|index| line(index) + "\n").collect()
}

#[test]
fn an_endless_file_is_refused_for_its_size() {
    only(errors_of(Reader::new().read_file("/dev/zero")), "16 MiB");
}

#[test]
fn depth_is_limited_to_64_with_or_without_aliases() {
    let nest =
        |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    read(&format!("name: a\nexecution_policy: {}\n", nest(63, "")));
    for depth in [64, 100_000] {
        only(errors(&format!("name: a\nexecution_policy: {}\n", nest(depth, ""))), "64 levels");
    }
    let text = format!("name: a\nx-a: &a {}\nx-b: {}\n", nest(40, ""), nest(40, "*a"));
    assert_eq!(only(errors(&text), "64 levels").line, 3);
}

#[test]
fn aliases_are_counted_before_they_are_copied() {
    let levels =
        lines(30, |n| format!("x-{}: &a{} [{}]", n + 1, n + 1, format!("*a{n}, ").repeat(9)));
    only(errors(&format!("name: a\nx-0: &a0 a\n{levels}")), "1,000,000 YAML nodes");
}

#[test]
fn text_cannot_be_multiplied_by_aliases_or_variables() {
    let large = "x".repeat(100_000);
    only(errors(&format!("name: a\nx-a: &a {large}\nx-b: [{}]\n", "*a, ".repeat(700))), "64 MiB");
    let variables = format!("variables: {{v: {{type: string, default: {large}}}}}");
    only(errors(&format!("name: a\n{variables}\ndescription: {}\n", "${v}".repeat(700))), "64 MiB");
}

#[test]
fn operations_are_counted_before_they_are_made() {
    let names: Vec<String> = (0..100).map(|n| format!("f{n}")).collect();
    let text = format!(
        "name: a\nx-n: &n {{type: compute, features: [{}]}}\nfeatures:\n{}nodes:\n{}",
        names.join(", "),
        lines(100, |n| format!("  f{n}: {{type: service}}")),
        lines(991, |n| format!("  n{n}: *n")),
    );
    only(errors(&text), "100,000 operations");
}

#[test]
fn instances_are_limited_to_20000_over_all_nodes() {
    let text = |count: u64| {
        format!(
            "name: a\nnodes: {{a: {{type: compute}}, b: {{type: compute}}}}\ninfrastructure: {{b: {count}}}\n"
        )
    };
    read(&text(19_999));
    for count in [20_000, (1 << 53) - 1] {
        only(errors(&text(count)), "20,000 instances");
    }
}

#[test]
fn a_long_chain_of_dependencies_needs_no_deep_stack() {
    let features = lines(10_000, |n| {
        format!("  f{n}: {{type: service, dependencies: [f{}]}}", (n + 1) % 10_000)
    });
    only(errors(&format!("name: a\nfeatures:\n{features}")), "`f7` -> 9992 more -> `f0`");
}

#[test]
fn the_list_of_errors_says_when_it_is_cut() {
    let found = errors(&format!("name: a\nnodes:\n{}", lines(3_000, |n| format!("  n{n}: {{}}"))));
    assert_eq!(found.len(), 1_001);
    assert!(found[1_000].message.contains("more errors"));
}

#[test]
fn a_large_feature_cannot_be_repeated_without_end() {
    let text = format!(
        "name: a\nfeatures: {{f: {{type: service, dependencies: [{}]}}, g: {{type: service}}}}\nnodes:\n{}",
        "g, ".repeat(5_000),
        lines(500, |n| format!("  n{n}: {{type: compute, features: [f, g]}}")),
    );
    only(errors(&text), "128 MiB");
}

#[test]
fn one_declaration_has_at_most_100000_parts() {
    let rules = "{},".repeat(100_000);
    let text = format!(
        "name: a\nnodes: {{n: {{type: switch}}}}\ninfrastructure: {{n: {{acls: [{rules}]}}}}\n"
    );
    only(errors(&text), "100,000 rules");
}

#[test]
fn scopes_are_limited_to_2000() {
    let scopes = lines(2_000, |n| format!("    - {{field_pointer: /nodes/n{n}, posture: open}}"));
    only(
        errors(&format!("name: a\nrealization:\n  scopes:\n{scopes}")),
        "2,000 `realization` scopes",
    );
}
