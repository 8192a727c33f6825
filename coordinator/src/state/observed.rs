//! Reads and changes what this coordinator has seen of the whole fleet.

use drover_engine::Time;
use drover_proto::v1;
use drover_spec::Digest;

use super::Fleet;
use crate::boot::lobby::Lobby;
use crate::kubernetes::cache::Cache;

impl Fleet {
    pub fn awake_since(&self) -> Time {
        self.observed.awake_since
    }

    /// `None` without Kubernetes access.
    pub fn cluster(&self) -> Option<&Cache> {
        self.observed.cluster.as_ref()
    }

    /// The coordinator has Kubernetes credentials of its own from now on.
    pub fn gain_credentials(&mut self) {
        self.observed.cluster.get_or_insert_with(Cache::default);
        self.observed.has_credentials = true;
        self.refresh_all();
    }

    /// Returns whether it is news.
    pub fn set_credentials_failure(&mut self, failure: Option<String>) -> bool {
        let failure = failure.map(|it| (self.rollout().revision, it));
        let is_news = self.observed.credentials_failure != failure;
        self.observed.credentials_failure = failure;
        is_news
    }

    /// Returns whether they are news.
    pub fn see_api_services(&mut self, found: Vec<v1::ApiServiceStatus>) -> bool {
        let is_news = self.observed.api_services != found;
        self.observed.api_services = found;
        is_news
    }

    pub fn lobby(&self) -> &Lobby {
        &self.observed.lobby
    }

    pub fn lobby_mut(&mut self) -> &mut Lobby {
        &mut self.observed.lobby
    }

    /// Other coordinators may use the store.
    pub fn is_shared(&self) -> bool {
        self.observed.is_shared
    }

    pub fn set_shared(&mut self, is_shared: bool) {
        self.observed.is_shared = is_shared;
    }

    pub fn set_roll_warning(&mut self, warning: Option<String>) {
        self.observed.roll_warning = warning;
    }

    /// The digest and the time of the last backup that was handed out.
    pub fn last_backup(&self) -> Option<(Digest, Time)> {
        self.observed.last_backup
    }

    pub fn set_last_backup(&mut self, backup: Option<(Digest, Time)>) {
        self.observed.last_backup = backup;
    }
}
