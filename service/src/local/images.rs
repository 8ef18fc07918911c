//! Container images, which the embedding program's store finds, pulls and builds.

use std::io::Read;

use plumbline_contracts::{InstanceName, RangeName};
use plumbline_runtime::{self as runtime, Monitor, NewImage, SavedImage, async_trait};
use tokio::task::spawn_blocking;

use super::state::Local;
use crate::request::ImageRequest;
use crate::view::{Failure, FoundImages};
use crate::{Error, ErrorKind, Images, Result};

const MOST_NAMES: usize = 1000;

#[async_trait]
impl Images for Local {
    async fn find_images(&self, range: &RangeName, names: &[String]) -> Result<FoundImages> {
        if names.len() > MOST_NAMES {
            return Err(Error::invalid(format_args!("there are over {MOST_NAMES} names")));
        }
        let record = match self.runtime.record(range).await {
            Err(runtime::Error::NoSuchRange(_)) => None,
            found => Some(found?),
        };
        let binding = self.backends.bind_for_plan(record.as_ref().map(|it| &it.setup.settings))?;
        let simulated = binding.backend().access().is_none();
        let mut found = FoundImages { simulated, ..FoundImages::default() };
        let Some(store) = self.backends.image_store() else { return Ok(found) };
        for name in names {
            found.images.extend(store.find(name)?.map(|state| (name.clone(), state)));
        }
        Ok(found)
    }

    async fn save_image(
        &self,
        range: &RangeName,
        instance: &InstanceName,
        image: &NewImage,
        monitor: &Monitor,
    ) -> Result<SavedImage> {
        let (mut range, binding) = self.lock_existing(range, monitor).await?;
        Ok(range.save_image(&binding, instance, image).await?)
    }

    async fn obtain_image(
        &self,
        request: ImageRequest,
        mut context: Box<dyn Read + Send>,
        monitor: &Monitor,
    ) -> Result<()> {
        let none = || Failure::failed("this host has no store for container images");
        let store = self.backends.image_store();
        let store = store.ok_or_else(|| Error::of(ErrorKind::Refused, none()))?;
        let monitor = monitor.clone();
        let done = spawn_blocking(move || store.obtain(&request, &mut context, &monitor)).await;
        Ok(done.map_err(|error| Error::unavailable(format!("the work ended abruptly: {error}")))??)
    }
}
