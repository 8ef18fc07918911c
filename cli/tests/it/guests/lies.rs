//! O1 and O2 told to the libvirt backend: real guests give the lie to a result that is true to its plan.

use std::sync::Arc;

use plumbline_admission::{AdmittedPlan, AdmittedSnapshot, Proposal, Rule};
use plumbline_backend_libvirt::{Config, Libvirt};
use plumbline_contracts::Envelope;
use plumbline_contracts::observed::Observations;
use plumbline_projection::Blueprint;
use plumbline_runtime::{
    Backend, BackendError, Binding, Command, Context, Ending, Error, Materials, Monitor, Options,
    Runtime, Streams, Survey, async_trait,
};
use plumbline_store::SqlStore;

use super::{SOLO, traces};
use crate::user::{User, cache};

#[derive(Clone, Copy)]
enum Lie {
    /// It does nothing, and claims all.
    Idle,
    /// It does the work, and then runs this script in the guest.
    Spoils(&'static str),
}

struct Liar(plumbline_node::Host<Libvirt>, Lie);

#[async_trait]
impl Backend for Liar {
    fn envelope(&self) -> &Envelope {
        self.0.envelope()
    }

    async fn apply(
        &self,
        context: &Context,
        plan: &AdmittedPlan,
    ) -> Result<Proposal, BackendError> {
        let Lie::Spoils(script) = self.1 else { return Ok(Proposal::of(plan)) };
        let proposal = self.0.apply(context, plan).await?;
        let streams = Streams {
            stdin: &mut tokio::io::empty(),
            stdout: &mut tokio::io::sink(),
            stderr: &mut tokio::io::sink(),
        };
        let (web, command) = ("web".parse().unwrap(), Command::new(["sh", "-c", script]));
        assert_eq!(self.0.access().unwrap().exec(context, &web, &command, streams).await?, 0);
        Ok(proposal)
    }

    async fn observe(
        &self,
        context: &Context,
        survey: &Survey,
    ) -> Result<Observations, BackendError> {
        self.0.observe(context, survey).await
    }

    async fn settle(
        &self,
        context: &Context,
        accepted: &Arc<Blueprint>,
        ending: Ending,
    ) -> Result<(), BackendError> {
        self.0.settle(context, accepted, ending).await
    }
}

async fn apply(user: &User, scenario: &str, lie: Lie) -> Result<AdmittedSnapshot, Error> {
    let mut config = Config::default();
    config.cache = Some(cache());
    (config.kernel, config.busybox) = ["PLUMBLINE_KERNEL", "PLUMBLINE_BUSYBOX"]
        .map(|name| std::env::var_os(name).map(Into::into))
        .into();
    let liar = Liar(Libvirt::new(&user.state(), config).unwrap(), lie);
    let binding = Binding::new(Arc::new(liar), serde_json::json!({"backend": "libvirt"}))?;
    let runtime = Runtime::new(
        Arc::new(SqlStore::open(&user.state()).await?),
        user.state().join("inputs"),
        "test",
    );
    let mut range = runtime.open(&"solo".parse().unwrap(), &Monitor::default()).await?;
    let resources = plumbline_sdl::Reader::new().read_str("s.yaml", scenario).unwrap().into();
    let draft = range.draft(&binding, resources, &Materials::default()).await?;
    let admitted = range.admit(&binding, draft, Options::default()).await?;
    range.apply(admitted).await
}

#[tokio::test(flavor = "multi_thread")]
async fn real_guests_expose_a_backend_that_lies() {
    let user = User::on_libvirt();
    let refused = async |scenario: &str, lie: Lie, rule: Rule, address: &str| {
        let Err(Error::Refused(refusal)) = apply(&user, scenario, lie).await else {
            panic!("it was not refused")
        };
        let diagnostic = &refusal.first().diagnostic;
        assert_eq!(
            (refusal.first().rule, &*diagnostic.code, &*diagnostic.address),
            (rule, "runtime.realization-diverged", address)
        );
    };
    refused(SOLO, Lie::Idle, Rule::O1, "provision.network.lan").await;
    assert_eq!(traces(&user), Vec::<String>::new());

    user.write("s.yaml", SOLO);
    user.ok("apply s.yaml");
    let accepted = user.ok("snapshot solo").stdout;
    let edited = SOLO.replace("text: first", "text: second");
    refused(&SOLO.replace("128 MiB", "160 MiB"), Lie::Idle, Rule::O2, "provision.node.web").await;
    refused(&edited, Lie::Idle, Rule::O2, "provision.content.page").await;
    refused(&edited, Lie::Spoils("rm /srv/www/index.html"), Rule::O1, "provision.content.page")
        .await;
    refused(
        &edited,
        Lie::Spoils("ip address add 10.0.0.9/24 dev eth0"),
        Rule::O2,
        "provision.node.web",
    )
    .await;
    assert_eq!(user.ok("snapshot solo").stdout, accepted);
    user.ok("apply s.yaml");
}
