//! The seats of classes.

use std::collections::HashMap;

use jiff::Timestamp;
use plumbline_contracts::RangeName;
use plumbline_runtime::{Seat, TokenError, async_trait, causes};

use super::state::Local;
use crate::request::LinkRequest;
use crate::view::{SeatLink, SeatView};
use crate::{Error, ErrorKind, Reads, Result, Seats};

/// The most bytes of a seat's name, and of its id.
const LONGEST_NAME: usize = 1024;

#[async_trait]
impl Seats for Local {
    async fn seats(&self) -> Result<Vec<SeatView>> {
        let mut seats = self.runtime.store().seats(None).await?;
        seats.retain(|seat| self.reaches(&seat.range));
        let ranges = self.ranges().await?.into_iter();
        let mut ranges: HashMap<_, _> = ranges.map(|view| (view.range.clone(), view)).collect();
        let view = |seat: Seat| SeatView { range: ranges.remove(&seat.range), seat };
        Ok(seats.into_iter().map(view).collect())
    }

    async fn add_seat(&self, seat: &Seat) -> Result<()> {
        // By this clock, which is the one that runs are timed by.
        let mut seat = seat.clone();
        seat.created_at = Timestamp::now();
        let seat = &seat;
        let range = &seat.range;
        if [Some(&seat.name), seat.id.as_ref()].iter().flatten().any(|it| it.len() > LONGEST_NAME) {
            return Err(Error::invalid(format!("a name or an id is over {LONGEST_NAME} bytes")));
        }
        let store = self.runtime.store();
        let is_kept = match store.seats(Some(range)).await?.pop() {
            Some(known) if known.has_had_a_link => false,
            Some(known) if (&known.class, &known.name) != (&seat.class, &seat.name) => false,
            Some(_) => store.update_seat(seat).await.map(|()| true)?,
            // Its class would destroy it one day.
            None if store.record(range).await?.is_some() => false,
            None => store.add_seat(seat).await?,
        };
        if is_kept {
            return Ok(());
        }
        Err(Error::conflict(format!("`{range}` is another's range or seat; try again")))
    }

    async fn create_link(&self, range: &RangeName, request: LinkRequest) -> Result<SeatLink> {
        let seat = self.runtime.store().seats(Some(range)).await?.pop();
        let missing = || Error::new(ErrorKind::NotFound, format!("`{range}` is no seat"));
        let seat = seat.ok_or_else(missing)?;
        self.require_all_of(range, &seat.participation).await?;
        let expires_at = request.expires_at.or(seat.expires_at);
        if expires_at.is_some_and(|end| end <= Timestamp::now()) {
            return Err(Error::invalid(
                "the link would have expired already; say how long it is to work",
            ));
        }
        match self.runtime().create_link(seat, expires_at).await {
            Ok(text) => Ok(SeatLink { token: text.expose().to_owned() }),
            Err(TokenError::Store(error)) => Err(error.into()),
            Err(error) => Err(Error::invalid(causes(&error))),
        }
    }

    async fn remove_seat(&self, range: &RangeName) -> Result<()> {
        let Some(seat) = self.runtime.store().seats(Some(range)).await?.pop() else {
            return Ok(());
        };
        Ok(self.runtime().remove_seat(&seat).await?)
    }
}
