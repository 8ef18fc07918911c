//! The seats of classes on a server.

use plumbline_contracts::RangeName;
use plumbline_runtime::{Seat, async_trait};
use plumbline_service::request::LinkRequest;
use plumbline_service::view::{SeatLink, SeatView};
use plumbline_service::{Result, Seats};
use reqwest::Method;

use super::Client;
use super::http::{read, send};

#[async_trait]
impl Seats for Client {
    async fn seats(&self) -> Result<Vec<SeatView>> {
        self.get(None, "seats").await
    }

    async fn add_seat(&self, seat: &Seat) -> Result<()> {
        send(self.request(Method::PUT, Some(&seat.range), "seat").json(seat)).await.map(drop)
    }

    async fn create_link(&self, range: &RangeName, request: LinkRequest) -> Result<SeatLink> {
        read(self.request(Method::POST, Some(range), "seat/link").json(&request)).await
    }

    async fn remove_seat(&self, range: &RangeName) -> Result<()> {
        send(self.request(Method::DELETE, Some(range), "seat")).await.map(drop)
    }
}
