//! The variables that a range remembers, encrypted under its vault's key.

use plumbline_contracts::RangeName;

use crate::vault::Vault;
use crate::{Error, Origin, Range, Runtime, Setup, Variables};

impl Range {
    /// Gives `setup` the variables of `origin`, if that has any to replace the range's.
    pub(crate) fn seal_variables(
        &mut self,
        origin: &Origin,
        setup: &mut Setup,
    ) -> Result<(), Error> {
        if let Some(variables) = &origin.variables {
            setup.sealed_variables = hex::encode(self.vault.seal_map(variables)?);
        }
        Ok(())
    }
}

impl Runtime {
    /// The variables of a range's last apply. There are none if it does not exist.
    pub async fn variables(&self, name: &RangeName) -> Result<Variables, Error> {
        let Some(record) = self.store().record(name).await? else { return Ok(Variables::new()) };
        let vault = Vault::at(self.folder_of(name).join("vault.key"))?;
        let sealed = hex::decode(&record.setup.sealed_variables).ok();
        sealed.and_then(|sealed| vault.open_map(&sealed)).ok_or(Error::VariablesLost)
    }
}
