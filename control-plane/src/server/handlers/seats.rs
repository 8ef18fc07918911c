//! The routes of a class's seats, and those that a participant has beside programs.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use plumbline_runtime::Seat;
use plumbline_service::view::Availability;
use plumbline_service::{Error, Seats};

use crate::server::call::{Answer, Call, json};

pub(crate) async fn list(call: Call) -> Answer {
    let mut seats = call.service.seats().await?;
    let ranges = seats.iter_mut().filter_map(|seat| seat.range.as_mut());
    ranges.for_each(|range| call.shared.pending.mark_if_busy(range));
    json(seats)
}

pub(crate) async fn add(call: Call) -> Answer {
    let seat: Seat = call.json().await?;
    if seat.range != call.range {
        return Err(Error::invalid("the seat's `range` must be the one in the path"));
    }
    call.service.add_seat(&seat).await?;
    json(seat)
}

pub(crate) async fn link(call: Call) -> Answer {
    json(call.service.create_link(&call.range, call.json().await?).await?)
}

pub(crate) async fn remove(call: Call) -> Answer {
    call.require_nothing().await?;
    call.service.remove_seat(&call.range).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub(crate) async fn participation(call: Call) -> Answer {
    let mut view = call.service.participant_view().await?;
    if call.shared.pending.occupying(&view.range) > 0 {
        view.state = Availability::Busy;
    }
    json(view)
}

pub(crate) async fn reset(call: Call) -> Answer {
    call.require_nothing().await?;
    // Resets that queued up would keep the range from its teacher.
    if call.shared.pending.occupying(&call.range) > 1 {
        return Err(Error::conflict("the range is busy; try again when it is ready"));
    }
    call.run(async |call| call.service.reset_own_range(&call.range, &call.monitor).await).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
