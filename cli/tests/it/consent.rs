//! What can only be described, the operator's consent to that, and what kits put into content.

use plumbline_contracts::Digest;

use crate::user::User;

const DESCRIBED: &str = "name: s
nodes:
  dc: {type: compute, runtime: {scheduled_jobs: [{job_id: backup}]}}
  mail: {type: compute, runtime: {mail_services: [{mail_service_id: inbox}]}}
accounts:
  admin: {username: Administrator, node: dc, groups: [Domain Admins], domain_ref: corp}
  clerk: {username: clerk, node: mail, mail: clerk@corp.example}
identity_domains:
  corp: {profile: active_directory, dns_name: corp.example, netbios_name: CORP, authority_account_ref: admin}
relationships:
  dc: {type: domain_controller_for, source: dc, target: corp, domain_controller: {}}
";

#[test]
fn one_hint_gives_all_the_consent_that_a_plan_needs() {
    let user = User::on_libvirt();
    user.write("s.yaml", DESCRIBED);
    user.ok("validate s.yaml");
    let hint = "hint: pass `--describe-only service,runtime,identity-domain`";
    user.run("plan s.yaml --describe-only service").exits(1).tells(hint);
    user.run("plan s.yaml --describe-only service,identity-domain")
        .exits(1)
        .tells("s.yaml:3:")
        .tells(hint);
    user.ok("plan s.yaml --describe-only service,runtime,identity-domain")
        .prints("Only described: account admin: the account, whose name or groups")
        .prints("Only described: node dc:");
}

#[test]
fn the_hint_covers_what_is_met_only_after_consent() {
    let user = User::on_libvirt();
    let api_key = "auth_method: key, credential_bindings: [{credential_id: api, auth_method: key, \
        purpose: primary_authentication, material: {classification: secret_fixture, value: abc123}}]";
    user.write("s.yaml", DESCRIBED.replace("mail: clerk@corp.example", api_key));
    let flag = "--describe-only account-placement,runtime,identity-domain";
    user.run("plan s.yaml").exits(1).tells("is not an SSH public key").tells(flag);
    user.ok(&format!("plan s.yaml {flag}"));
}

#[test]
fn the_hint_for_a_range_that_exists_rebinds_it() {
    let user = User::simulating();
    user.write("s.yaml", "name: s\nnodes: {web: {type: compute}}");
    user.ok("apply s.yaml");
    user.write(
        "s.yaml",
        "name: s\nnodes: {web: {type: compute, services: [{port: 1, protocol: sctp}]}}",
    );
    let flags =
        "--describe-only operating-system,feature-binding,service,runtime,identity-domain --rebind";
    user.run("apply s.yaml").exits(1).tells(flags);
    user.ok(&format!("apply s.yaml --yes {flags}"));
}

fn with_content(content: &str) -> User {
    let user = User::simulating();
    user.write(
        "s.yaml",
        format!("name: s\nnodes: {{web: {{type: compute}}}}\ncontent:\n{content}"),
    );
    user
}

#[test]
fn the_text_of_a_dataset_is_placed() {
    let dataset = "type: dataset, target: web, text: '{}', items: [{name: row}]";
    let user = with_content(&format!(
        "  a: {{{dataset}, format: application/json}}\n  b: {{{dataset}, destination: /data/}}\n  \
         c: {{{dataset}, path: /data/rows}}"
    ));
    user.ok("apply s.yaml --all")
        .prints("file /srv/a/a.json verified")
        .prints("file /data/b.txt verified")
        .prints("file /data/rows verified")
        .prints("its `items` unverified");
}

#[test]
fn a_pinned_file_must_have_its_digest_and_a_folder_s_pin_is_described() {
    let digest = Digest::of("right");
    let user = with_content(&format!(
        "  site:\n    {{type: directory, target: web, destination: /srv, source: {{name: site, artifact_requirement: {{\
         requirement_id: r, explicitness: exact, \
         exact_artifact: {{artifact_id: site, version: '1', digest: '{digest}', media_type: text/plain}}, \
         permitted_routes: [{{acquisition: copy, timing: realization, \
         mechanism: {{mechanism: exact-artifact, profile: copy, version: '1', digest: '{digest}'}}}}]}}}}}}"
    ));
    user.write("sources/site", "wrong");
    user.run("apply s.yaml").exits(1).tells(&format!("{digest} is required"));
    user.write("sources/site", "right");
    user.ok("apply s.yaml --all").prints("file /srv/site verified");
    std::fs::remove_file(user.path("sources/site")).unwrap();
    user.write("sources/site/page", "any");
    user.ok("plan s.yaml")
        .prints(&format!("Only described: content site: its source's pin to {digest}"));
}
