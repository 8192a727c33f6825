//! The agent's own unit, for a machine that got the program without a package.

use std::path::Path;

use drover_proto::durable::{self, FileError};

use super::Linux;
use crate::sys::error::HostError;
use crate::sys::systemd::Action;

const PACKAGED_UNIT: &str = include_str!("../../../systemd/drover-agent.service");
const UNIT: &str = "/usr/local/lib/systemd/system/drover-agent.service";
/// A copy, since root must not run at every boot what lies in a user's `~/.cargo/bin`.
const PROGRAM: &str = "/usr/local/bin/drover-agent";
const OWN_UNIT: &str = "drover-agent.service";

impl Linux {
    /// Returns false if the unit is not installed.
    pub async fn start_own_service(&self) -> Result<bool, HostError> {
        if self.systemd.unit(OWN_UNIT).await?.is_none() {
            return Ok(false);
        }
        self.systemd.enable(OWN_UNIT).await?;
        self.systemd.run(Action::Restart, OWN_UNIT).await?;
        Ok(true)
    }

    /// Returns false, with nothing written, if the unit comes from somewhere else.
    pub async fn install_own_service(&self) -> Result<bool, HostError> {
        let present = self.systemd.unit(OWN_UNIT).await?;
        if present.is_some_and(|unit| !unit.files.starts_with(&[UNIT.into()])) {
            return Ok(false);
        }
        let own = Path::new("/proc/self/exe");
        let program = std::fs::read(own).map_err(FileError::on("read", own))?;
        durable::write(Path::new(PROGRAM), &program, 0o755)?;
        let unit = PACKAGED_UNIT.replace("/usr/bin/drover-agent", PROGRAM);
        durable::write(Path::new(UNIT), unit.as_bytes(), 0o644)?;
        self.systemd.reload().await?;
        Ok(true)
    }
}
