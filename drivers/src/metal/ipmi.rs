//! IPMI 2.0, through `ipmitool`.

use std::process::Command;

use super::Controller;
use crate::error::Error;
use crate::protocol::Power;

pub struct Ipmi {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    pub legacy_boot: bool,
}

impl Ipmi {
    fn chassis(&self, words: &[&str]) -> Result<String, Error> {
        let mut ipmitool = Command::new("ipmitool");
        // With -E the password is in the environment, which other users cannot read.
        ipmitool.args(["-I", "lanplus", "-E", "-H", &self.host, "-U", &self.user]);
        ipmitool.args(["-p", &self.port.to_string(), "chassis"]).args(words);
        ipmitool.env_remove("IPMITOOL_PASSWORD").env("IPMI_PASSWORD", &self.password);
        let ran = ipmitool.output().map_err(|it| Error::Program("ipmitool", it))?;
        if !ran.status.success() {
            return Err(Error::Refused(format!(
                "ipmitool: {}",
                String::from_utf8_lossy(&ran.stderr)
            )));
        }
        Ok(String::from_utf8_lossy(&ran.stdout).into_owned())
    }
}

impl Controller for Ipmi {
    fn power(&self) -> Result<Option<Power>, Error> {
        Ok(match self.chassis(&["power", "status"])?.trim() {
            "Chassis Power is on" => Some(Power::On),
            "Chassis Power is off" => Some(Power::Off),
            _ => None,
        })
    }

    fn switch(&self, to: Power) -> Result<(), Error> {
        self.chassis(&["power", if to == Power::On { "on" } else { "off" }]).map(drop)
    }

    fn boot_from_network_once(&self) -> Result<(), Error> {
        let words = ["bootdev", "pxe", "options=efiboot"];
        self.chassis(&words[..if self.legacy_boot { 2 } else { 3 }]).map(drop)
    }
}
