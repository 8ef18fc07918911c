//! Warm copies of a scenario, each an ordinary range, which are leased one at a time and reset in between.
//!
//! A [`Pool`] is one record in the store. Every change to it is a rule in `state` or `leases`, and is written only if
//! nobody else has changed the record meanwhile. Nothing here runs by itself: whoever keeps a pool asks for
//! its [`Pools::copies_due`], and has [`Pools::maintain`] do each.

mod crash;
mod error;
mod fill;
mod holder;
mod leases;
mod maintain;
mod phase;
mod recipe;
mod state;

use std::time::Duration;

use jiff::Timestamp;
use plumbline_contracts::{OperationId, RangeName, ResourceSet};

pub use self::error::PoolError;
pub use self::holder::Held;
use self::maintain::has_values_for_one_run;
use self::phase::is_pristine;
pub use self::phase::{Lease, Passed, Phase};
use self::recipe::Recipe;
use self::state::stamp;
pub use self::state::{Pool, pool_of};
use crate::task::forks_of;
use crate::{
    Binding, Error, IdempotencyKey, Materials, Monitor, Options, Record, Runtime, SourceRoots,
    StoreError, Variables, random,
};

/// The most copies that a pool may have.
pub const MOST_COPIES: u32 = 256;
/// The longest lease: a week.
pub const LONGEST_LEASE: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// The most forks that one lease may have at a time, with their own forks.
pub const MOST_LEASED_FORKS: u32 = 32;
/// The most checkpoints that the holder of a lease may keep of its copy.
pub const MOST_CHECKPOINTS: usize = 16;
/// How long a temporary pool waits for its first use, unless its maker says.
pub const FIRST_HEARTBEAT: Duration = Duration::from_secs(60);
/// How long a request that has got no copy keeps a temporary pool, to ask again.
const WAITER_HEARTBEAT: Duration = Duration::from_secs(10);
/// A copy's name is its pool's with nine characters more, and must be a range's name too.
const LONGEST_NAME: usize = 55;

/// How a pool is to be. In what is left out, one that exists stays as it is.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct PoolOptions {
    /// How many copies it has. A new pool has one.
    pub size: Option<u32>,
    /// Whether one copy is built, and the others are forked from it. They then share its keys and values.
    pub fork: Option<bool>,
    /// Whether it is removed once no heartbeat and no lease runs.
    pub temporary: Option<bool>,
    /// A heartbeat that is written with it. A temporary pool gets [`FIRST_HEARTBEAT`] otherwise.
    pub heartbeat: Option<Duration>,
}

/// What the store says of a leased copy.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LeasedCopy {
    /// Its range's record.
    pub record: Record,
    /// The last verification that it passed.
    pub passed: Option<Passed>,
}

/// The pools of one runtime. Cloning it is cheap.
#[derive(Clone)]
pub struct Pools(Runtime);

impl Runtime {
    /// Its pools. This runtime's actor holds the leases that are taken through them.
    pub fn pools(&self) -> Pools {
        Pools(self.clone())
    }

    /// The pool that `range` is a copy of.
    pub(crate) async fn pool_with(&self, range: &RangeName) -> Result<Option<Pool>, StoreError> {
        let Some(name) = pool_of(range) else { return Ok(None) };
        let pool = self.store().pools(Some(&name)).await?.pop();
        Ok(pool.filter(|pool| pool.copies.contains_key(range)))
    }

    /// The lease that runs on `range`.
    pub(crate) async fn lease_on(
        &self,
        range: &RangeName,
    ) -> Result<Option<OperationId>, StoreError> {
        let Some(pool) = self.pool_with(range).await? else { return Ok(None) };
        let mut leases = pool.running_leases(Timestamp::now());
        Ok(leases.find(|lease| lease.range == *range).map(|lease| lease.lease.clone()))
    }
}

impl Pools {
    /// Records a pool of copies of `scenario`, once admission has taken it. No copy is built yet.
    ///
    /// If the pool exists and is of the same scenario, files, images and secrets, it only takes the new size.
    pub async fn create(
        &self,
        name: &RangeName,
        options: PoolOptions,
        binding: &Binding,
        scenario: ResourceSet,
        materials: &Materials,
    ) -> Result<Pool, PoolError> {
        if name.as_str().len() > LONGEST_NAME
            || options.size.is_some_and(|size| !(1..=MOST_COPIES).contains(&size))
        {
            return Err(PoolError::Invalid(format!(
                "a pool has 1 to {MOST_COPIES} copies, and a name of at most {LONGEST_NAME} characters"
            )));
        }
        if binding.backend().resets().is_none() {
            return Err(PoolError::Conflict(
                "this backend cannot reset a range, so it can keep no pool".to_owned(),
            ));
        }
        let forks = options.fork == Some(true);
        if forks && forks_of(binding.backend()).is_err() {
            let reason = "this backend cannot fork a range; have the pool build each copy";
            return Err(PoolError::Conflict(reason.to_owned()));
        }
        let state_key = self.0.state_key()?;
        let (materials, secrets) = recipe::recording(materials);
        // A name that no range has stands for every copy to come.
        let model = self.0.open(&state::copy_name(name), &Monitor::default()).await?;
        let roots = SourceRoots::of(&scenario, materials.folder.as_deref());
        let draft = model.draft(binding, scenario, &materials).await?;
        let fingerprint = state_key.whole(&draft)?;
        let plan = draft.plan().clone();
        let admitted = model.admit(binding, draft, Options::default()).await?;
        if let Some(volume) = admitted.plan().blueprint().retained_volume() {
            return Err(PoolError::Invalid(format!(
                "{} is retained, so it would carry one lease's data into the next; make it `ephemeral`",
                volume.address
            )));
        }
        for publication in admitted.plan().blueprint().publications() {
            if let Some(port) = publication.port.published {
                return Err(PoolError::Invalid(format!(
                    "{} publishes the host's port {port}, which a pool's copies cannot share; leave the host's \
                     port out, and each copy gets a free one",
                    publication.instance.name
                )));
            }
        }
        if forks && has_values_for_one_run(plan.resources(), admitted.plan().envelope()) {
            let reason = "the scenario has a value that is to be new for each run, and forks would \
                share it; have the pool build each copy";
            return Err(PoolError::Invalid(reason.to_owned()));
        }
        let recipe = Recipe::gather(&plan, &admitted, &roots, &secrets)?;
        let settings = binding.settings.clone();
        let mut pool = Pool::new(name.clone(), settings, fingerprint);
        pool.machines = admitted.plan().blueprint().instances.keys().cloned().collect();
        pool.fork = forks;
        pool.temporary = options.temporary == Some(true);
        if pool.temporary {
            pool.private_to = self.0.private_name().map(str::to_owned);
        }
        if let Some(variables) = materials.origin.variables.as_ref().filter(|it| !it.is_empty()) {
            let clear = serde_json::to_vec(variables).expect("a map of strings is JSON");
            pool.sealed_variables = hex::encode(state_key.seal(&clear));
        }
        let sealed = state_key.seal(&recipe.into_bytes());
        let take_options = |pool: &mut Pool| {
            pool.resize(options.size.unwrap_or(pool.size))?;
            let usual = if pool.temporary { Some(FIRST_HEARTBEAT) } else { None };
            if let Some(time) = options.heartbeat.or(usual) {
                pool.use_until(end_of(time)?)?;
            }
            pool.review(Timestamp::now());
            Ok(pool.clone())
        };
        take_options(&mut pool)?;
        if self.0.store().add_pool(&pool, &sealed).await? {
            return Ok(pool);
        }
        let update = |known: &mut Pool| {
            known.update(&pool, &options)?;
            known.share_with(&self.0.actor);
            take_options(known)
        };
        self.change(name, update).await
    }

    /// Has a pool keep at least `size` copies. It never gets smaller.
    pub async fn grow(&self, name: &RangeName, size: u32) -> Result<Pool, PoolError> {
        let grow = |pool: &mut Pool| {
            pool.resize(size.max(pool.size))?;
            pool.review(Timestamp::now());
            Ok(pool.clone())
        };
        self.change(name, grow).await
    }

    /// Has a temporary pool stay until it is destroyed.
    pub async fn keep(&self, name: &RangeName) -> Result<Pool, PoolError> {
        self.change(name, |pool| pool.keep().map(|()| pool.clone())).await
    }

    /// Every pool, by name.
    pub async fn list(&self) -> Result<Vec<Pool>, PoolError> {
        Ok(self.0.store().pools(None).await?)
    }

    /// One pool.
    pub async fn get(&self, name: &RangeName) -> Result<Pool, PoolError> {
        let pool = self.0.store().pools(Some(name)).await?.pop();
        pool.ok_or_else(|| PoolError::NoSuchPool(name.clone()))
    }

    /// The variables that a pool was made with. There are none if it does not exist.
    pub async fn variables(&self, name: &RangeName) -> Result<Variables, Error> {
        let pool = self.0.store().pools(Some(name)).await?.pop();
        let sealed = pool.map(|pool| pool.sealed_variables).unwrap_or_default();
        if sealed.is_empty() {
            return Ok(Variables::new());
        }
        let state_key = self.0.state_key()?;
        let clear = hex::decode(sealed).ok().and_then(|sealed| state_key.unseal(&sealed));
        clear.and_then(|clear| serde_json::from_slice(&clear).ok()).ok_or(Error::VariablesLost)
    }

    /// Says that somebody needs the pool for `time` from now, between leases too. Only force removes it until then.
    pub async fn heartbeat(&self, name: &RangeName, time: Duration) -> Result<Pool, PoolError> {
        let until = end_of(time)?;
        let beat = |pool: &mut Pool| {
            pool.use_until(until)?;
            pool.share_with(&self.0.actor);
            Ok(pool.clone())
        };
        self.change(name, beat).await
    }

    /// Has a lease that still runs end `time` from now, and its forks' too.
    pub async fn renew(
        &self,
        name: &RangeName,
        id: &OperationId,
        time: Duration,
    ) -> Result<Lease, PoolError> {
        let until = end_of(time)?;
        self.change(name, |pool| pool.renew(id, until, Timestamp::now())).await
    }

    /// Leases a copy for `time`, and marks its range as entered. `None` means that no copy is ready now.
    ///
    /// A request that repeats its idempotency key gets its first lease again, for as long as that runs.
    pub async fn lease(
        &self,
        name: &RangeName,
        time: Duration,
    ) -> Result<Option<Lease>, PoolError> {
        let until = end_of(time)?;
        let store = self.0.store();
        let claim = self.0.ticket.as_ref().and_then(|ticket| ticket.claim.as_ref());
        let id = claim.map_or_else(|| random::bytes().into(), IdempotencyKey::lease_id);
        let pool = self.get(name).await?;
        if let Ok(earlier) = pool.running_lease(&id, Timestamp::now()) {
            return Ok(Some(earlier.clone()));
        }
        for copy in pool.offers(Timestamp::now())? {
            // Whoever has the lock may be changing the copy, or finding fault with it.
            let Some(_lock) = store.try_lock(&copy).await? else { continue };
            let record = store.record(&copy).await?;
            // The lease is written last, so that a request which fails holds no copy.
            if record.as_ref().is_some_and(|it| is_pristine(Some(it), it.revision)) {
                store.enter(&copy).await?;
            }
            let lease = Lease {
                lease: id.clone(),
                range: copy,
                holder: self.0.actor.clone(),
                expires_at: until,
            };
            let take = |pool: &mut Pool| Ok(pool.lease(&lease, record.as_ref(), Timestamp::now()));
            let granted = match self.change(name, take).await {
                Ok(granted) => granted,
                // A write that reports a failure may yet have been made.
                Err(error) => Some(self.leased(name, &id).await.map_err(|_| error)?),
            };
            if granted.is_some() {
                return Ok(granted);
            }
        }
        if pool.temporary && !pool.is_in_use_at(end_of(WAITER_HEARTBEAT / 2)?) {
            self.heartbeat(name, WAITER_HEARTBEAT).await?;
        }
        Ok(None)
    }

    /// The lease with this id, while it lasts.
    pub async fn leased(&self, name: &RangeName, id: &OperationId) -> Result<Lease, PoolError> {
        self.get(name).await?.running_lease(id, Timestamp::now()).cloned()
    }

    /// The copy that the lease with this id is on, while it lasts.
    pub async fn leased_copy(
        &self,
        name: &RangeName,
        id: &OperationId,
    ) -> Result<LeasedCopy, PoolError> {
        let pool = self.get(name).await?;
        let copy = &pool.running_lease(id, Timestamp::now())?.range;
        let record = self.0.record(copy).await?;
        let earlier = match &pool.copies[copy] {
            Phase::Leased { passed, .. } => passed.as_ref(),
            _ => None,
        };
        Ok(LeasedCopy { passed: Passed::latest(&record, earlier), record })
    }

    /// Ends a lease and its forks', and returns its copy, which now waits for its reset or its removal.
    pub async fn give_back(
        &self,
        name: &RangeName,
        id: &OperationId,
    ) -> Result<RangeName, PoolError> {
        self.change(name, |pool| pool.give_back(id, Timestamp::now())).await
    }

    /// Gives up every copy. The pool goes once its tasks are done. Only `force` ends a lease that still runs, or a pool in use.
    pub async fn close(&self, name: &RangeName, force: bool) -> Result<(), PoolError> {
        self.change(name, |pool| pool.close(force, Timestamp::now())).await
    }

    /// Closes the temporary pools that have lapsed, and those that this runtime has made if it is private.
    ///
    /// Returns every temporary pool that is being removed.
    pub async fn close_temporary(&self) -> Result<Vec<RangeName>, PoolError> {
        let close = |pool: &mut Pool| {
            let is_ours =
                pool.private_to.is_some() && pool.private_to.as_deref() == self.0.private_name();
            let is_over = is_ours || pool.has_lapsed(Timestamp::now());
            if is_over {
                pool.give_all_up();
            }
            Ok(is_over)
        };
        let mut closed = Vec::new();
        for pool in self.list().await?.into_iter().filter(|pool| pool.temporary) {
            match self.change(&pool.name, close).await {
                Ok(true) => closed.push(pool.name),
                Ok(false) | Err(PoolError::NoSuchPool(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(closed)
    }

    /// Whether a server of this runtime looks after `pool`. A private one needs to be `asked` for it, and keeps
    /// its own to itself: work that another server did for it would be cut short when that one ends.
    pub fn looks_after(&self, pool: &Pool, asked: bool) -> bool {
        let is_wanted = if self.0.is_private() { asked } else { pool.private_to.is_none() };
        is_wanted || pool.has_lapsed(Timestamp::now())
    }

    /// Forgets when each ready copy was verified, so that none is leased before it is verified again.
    pub async fn expire_verifications(&self, name: &RangeName) -> Result<(), PoolError> {
        let expire = |pool: &mut Pool| {
            pool.expire_verifications();
            Ok(())
        };
        self.change(name, expire).await
    }

    /// Ends the leases that have expired, makes up the pool's number, and returns the copies that need work
    /// and that nobody is working on.
    pub async fn copies_due(&self, name: &RangeName) -> Result<Vec<(RangeName, Phase)>, PoolError> {
        let review = |pool: &mut Pool| {
            let now = Timestamp::now();
            pool.review(now);
            Ok(pool.due(now))
        };
        let mut free = Vec::new();
        for (copy, phase) in self.change(name, review).await? {
            if self.0.store().try_lock(&copy).await?.is_some() {
                free.push((copy, phase));
            }
        }
        Ok(free)
    }

    /// Applies `rule` to the stored pool, again if somebody else got in between.
    async fn change<T>(
        &self,
        name: &RangeName,
        rule: impl Fn(&mut Pool) -> Result<T, PoolError>,
    ) -> Result<T, PoolError> {
        loop {
            let old = self.get(name).await?;
            let mut new = old.clone();
            let answer = rule(&mut new)?;
            if new == old {
                return Ok(answer);
            }
            new.stamp = stamp();
            let new = Some(&new).filter(|new| !new.is_closed());
            if self.0.store().replace_pool(&old, new).await? {
                return Ok(answer);
            }
        }
    }
}

/// When a lease ends that lasts for `time` from now.
fn end_of(time: Duration) -> Result<Timestamp, PoolError> {
    if time.is_zero() || time > LONGEST_LEASE {
        let longest = LONGEST_LEASE.as_secs();
        return Err(PoolError::Invalid(format!("a lease lasts 1 to {longest} seconds")));
    }
    let end = Timestamp::now().saturating_add(time).unwrap_or(Timestamp::MAX);
    Ok(end.round(jiff::Unit::Millisecond).unwrap_or(end))
}
