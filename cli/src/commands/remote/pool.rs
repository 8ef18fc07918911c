//! `pool` through a server, which does the pool's chores.

use plumbline_contracts::RangeName;
use plumbline_control_plane::api::{LeaseRequest, PoolRequest, Term};

use super::{Remote, located, parcel};
use crate::commands::pool::{Answer, LOOK_AGAIN, Verb, is_built, scenario};
use crate::failure::Result;
use crate::settings::Settings;

pub(in crate::commands) async fn pool(
    settings: &Settings,
    url: &str,
    verb: Verb,
) -> Result<Answer> {
    let client = Remote::new(settings, url)?.client;
    Ok(match verb {
        Verb::Create { pool, source, size } => {
            let earlier = async |name: &RangeName| Ok(client.pool_variables(name).await?);
            let (scenario, variables) = scenario(&source, &pool, earlier).await?;
            let (resources, map) = scenario.into_parts();
            let mut request = PoolRequest::default();
            request.scenario = parcel::scenario(&source.file, &map, &mut request.files)?;
            parcel::sources(&source.file, &resources.resources, Some(&map), &mut request.files)?;
            (request.size, request.variables) = (size, variables);
            let created = client.create_pool(&pool, &request).await;
            let mut view = created.map_err(|error| located(error, Some(&map)))?;
            while !is_built(&view)? {
                tokio::time::sleep(LOOK_AGAIN).await;
                view = client.pool(&pool).await?;
            }
            Answer::Pool(view)
        }
        Verb::List => Answer::Pools(client.pools().await?),
        Verb::Status { pool } => Answer::Pool(client.pool(&pool).await?),
        Verb::Lease { pool, seconds, wait_seconds } => {
            let mut request = LeaseRequest::default();
            (request.seconds, request.wait_seconds) = (seconds, wait_seconds);
            Answer::Leased(client.lease(&pool, &request).await?)
        }
        Verb::Renew { pool, lease, seconds } => {
            Answer::Leased(client.renew(&pool, &lease, Term { seconds }).await?)
        }
        Verb::Return { pool, lease } => {
            client.give_back(&pool, &lease).await?;
            Answer::Returned(lease)
        }
        Verb::Destroy { pool, force, .. } => {
            client.destroy_pool(&pool, force).await?;
            Answer::Destroyed(pool)
        }
    })
}
