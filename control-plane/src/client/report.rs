//! A range's report.

use plumbline_contracts::RangeName;
use plumbline_report::Report;
use reqwest::Method;

use super::{Client, Error, read};

impl Client {
    /// Observes a range again, and returns all that its picture, its page and its attestation say.
    pub async fn report(&self, range: &RangeName) -> Result<Report, Error> {
        read(self.request(Method::POST, Some(range), "report")).await
    }
}
