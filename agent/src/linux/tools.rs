//! Commands that reach the network through the config's proxy.

use std::path::Path;

use drover_proto::text::error_chain;
use drover_spec::NodeConfig;
use tokio::process::Command;

use super::settings::{secrets, wanted};
use super::{HostError, program};

pub struct Tools(Vec<(String, String)>);

impl Tools {
    pub fn of(config: &NodeConfig) -> Result<Tools, HostError> {
        wanted::proxy_variables(config, &secrets::unproxied(), secrets::read).map(Tools)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(self.0.iter().cloned()).env("DEBIAN_FRONTEND", "noninteractive");
        command
    }

    /// A script or a package manager may print its environment.
    pub fn without_login(&self, words: String) -> String {
        let logins = self.0.iter().filter_map(|(_, url)| url.split_once("://")?.1.split_once('@'));
        logins.fold(words, |words, (login, _)| words.replace(login, "(the login)"))
    }

    pub fn masked(&self, error: HostError) -> HostError {
        HostError::Refused(self.without_login(error_chain(&error)))
    }

    pub async fn download(&self, url: &str, file: &Path) -> Result<(), HostError> {
        let mut curl = self.command("curl");
        curl.args([
            "--fail",
            "--silent",
            "--show-error",
            "--location",
            "--globoff",
            "--retry",
            "3",
        ]);
        // A download that stalls for a minute has failed.
        curl.args(["--connect-timeout", "20", "--speed-limit", "1", "--speed-time", "60"]);
        program::work(curl.arg("--output").arg(file).args(["--url", url])).await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_proxys_login_stays_out_of_errors() {
        let tools = super::Tools(vec![("http_proxy".into(), "http://me:p%40ss@proxy:3128".into())]);
        assert_eq!(
            tools.without_login("+ curl -x http://me:p%40ss@proxy:3128".into()),
            "+ curl -x http://(the login)@proxy:3128"
        );
    }
}
