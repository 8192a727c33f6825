//! Takes a listed server: switches it on to boot from the network, where the coordinator hands it its installer.

mod ipmi;
mod redfish;

use std::thread::sleep;
use std::time::{Duration, Instant};

use drover_spec::machines::BmcAddress;
use serde_json::json;

use self::ipmi::Ipmi;
use self::redfish::Redfish;
use crate::channel;
use crate::error::Error;
use crate::protocol::{Action, Power, Reply, Request};

const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(500);

trait Controller {
    /// `None` while it is on its way from one to the other.
    fn power(&self) -> Result<Option<Power>, Error>;
    fn switch(&self, to: Power) -> Result<(), Error>;
    fn boot_from_network_once(&self) -> Result<(), Error>;
}

pub fn run(action: Action, request: &Request) -> Result<Reply, Error> {
    let is_taken = !request.state.is_null();
    match action {
        Action::Check | Action::List => Err(Error::Unsupported),
        // It was left as it was found.
        Action::Delete if !is_taken => Ok(Reply::default()),
        Action::Delete => bring(&*connect(request)?, Power::Off),
        Action::Power => bring(&*connect(request)?, request.power.ok_or(Error::Unsupported)?),
        Action::Create => {
            let controller = connect(request)?;
            if controller.power()? == Some(Power::Off) {
                channel::store(json!({"taken": true}))?;
                controller.boot_from_network_once()?;
            } else if !is_taken {
                let why = "the server is on, so someone may be using it; switch it off if it may be erased";
                return Err(Error::Refused(why.into()));
            }
            let provider_id = Some(format!("metal://{}", request.name));
            Ok(Reply { provider_id, ..bring(&*controller, Power::On)? })
        }
    }
}

fn connect(request: &Request) -> Result<Box<dyn Controller>, Error> {
    let no_bmc = || Error::Refused(format!("the spec gives {} no `power`", request.name));
    let bmc = request.bmc.as_ref().ok_or_else(no_bmc)?;
    let login = request.credentials.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    let (user, password) = login.split_once(':').ok_or_else(|| {
        Error::Refused(format!("the secret {} must hold `user:password`", bmc.credentials))
    })?;
    Ok(match bmc.address.clone() {
        BmcAddress::Redfish(url) => Box::new(Redfish::connect(&url, bmc, login)?),
        BmcAddress::Ipmi { host, port } => Box::new(Ipmi {
            host,
            port,
            user: user.into(),
            password: password.into(),
            legacy_boot: bmc.legacy_boot,
        }),
    })
}

/// Many controllers refuse to switch to the state that they are in, and some act long after they have agreed.
fn bring(controller: &dyn Controller, to: Power) -> Result<Reply, Error> {
    let (began, mut has_asked) = (Instant::now(), false);
    while began.elapsed() < PATIENCE {
        // One that is busy switching may not answer.
        match controller.power().or_else(|it| if has_asked { Ok(None) } else { Err(it) })? {
            Some(now) if now == to => return Ok(Reply { power: Some(to), ..Reply::default() }),
            Some(_) if !std::mem::replace(&mut has_asked, true) => controller.switch(to)?,
            _ => sleep(POLL),
        }
    }
    Err(Error::Refused(format!("the BMC has not switched the server in {}s", PATIENCE.as_secs())))
}
