//! Logs go to the journal under systemd, and to standard error elsewhere.

use std::io::Write;

use log::LevelFilter;
use systemd_journal_logger::{JournalLog, connected_to_journal};

pub fn init() {
    if connected_to_journal() && JournalLog::new().is_ok_and(|journal| journal.install().is_ok()) {
        return log::set_max_level(LevelFilter::Info);
    }
    env_logger::Builder::from_env(
        env_logger::Env::new().filter_or("DROVER_LOG", "error,kube=off,drover=info"),
    )
    .format(|out, record| {
        writeln!(out, "{:.3} {:5} {}", jiff::Timestamp::now(), record.level(), record.args())
    })
    .init();
}
