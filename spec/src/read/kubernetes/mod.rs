//! The `kubernetes` section: what the cluster is, and how it is kept.

mod addons;
mod api_services;
mod chart;
mod components;
mod policies;
mod vip;

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ipnet::IpNet;

use super::pools::parse_cidr;
use crate::kubernetes::{Bucket, Component, Kubernetes, Release, Schedule, Vip};
use crate::reader::{Reader, Record};
use crate::shape::Section;
use crate::tree::Node;
use crate::value::{ValueError, invalid, parse_bool, parse_choice, parse_int, parse_timeout};
use crate::{keys, names};

const API_PORT: u16 = 6443;
const SCHEDULE: Schedule = Schedule { interval: Duration::from_secs(12 * 3600), keep: 6 };

impl Reader<'_> {
    pub(super) fn kubernetes(
        &mut self,
        node: &Node,
        cluster: &str,
        attachments: Option<&Node>,
    ) -> Option<Kubernetes> {
        let record = self.record(node, "`kubernetes`", &keys::KUBERNETES)?;
        let mut section = Kubernetes {
            version: self.optional(&record, "version", parse_version),
            admins: self.each(&record, "admins", parse_user),
            prevents_deletion: self
                .optional(&record, "deletionPolicy", |it| parse_choice(it, &["allow", "prevent"]))
                .is_some_and(|it| it == "prevent"),
            encryption_key: self
                .feature(&record, "secretsEncryption", &keys::ENCRYPTION)
                .map(|it| it.and_then(|it| self.count(&it, "key", 1)).unwrap_or(1)),
            addons: self.addons(&record, attachments),
            ..Kubernetes::default()
        };
        let plane = &mut section.control_plane;
        plane.vip = record.get("vip").and_then(|it| self.vip(it));
        plane.endpoint = self.endpoint(&record, plane.vip.as_ref());
        plane.pod_cidrs = self.ranges(&record, "podCIDRs");
        plane.service_cidrs = self.ranges(&record, "serviceCIDRs");
        let overlaps =
            |a: &IpNet| plane.service_cidrs.iter().any(|b| a.contains(b) || b.contains(a));
        if let Some(node) = record.get("podCIDRs").filter(|_| plane.pod_cidrs.iter().any(overlaps))
        {
            self.error(
                node.span,
                "`podCIDRs` and `serviceCIDRs` overlap",
                "give each its own range",
            );
        }
        plane.dns_domain =
            self.optional(&record, "dnsDomain", |it| parse_host(it.trim_end_matches('.')));
        plane.cert_sans = self.each(&record, "certSANs", |it| match it.strip_prefix("*.") {
            Some(domain) => parse_host(domain).map(|it| format!("*.{it}")),
            None => parse_host(it),
        });
        plane.image_repository =
            self.optional(&record, "imageRepository", |it| parse_path(it, "._-/:"));
        plane.without_core_dns = self.optional(&record, "coreDNS", parse_bool) == Some(false);
        plane.api_server = self.component(&record, "apiServer", Component::ApiServer);
        plane.controller_manager =
            self.component(&record, "controllerManager", Component::ControllerManager);
        plane.scheduler = self.component(&record, "scheduler", Component::Scheduler);
        plane.etcd = self.component(&record, "etcd", Component::Etcd);
        self.policies(&record, plane);
        self.check_overlap(&record, &section);
        self.kube_proxy(&record, &mut section);
        self.snapshots(&record, cluster, &mut section);
        Some(section)
    }

    fn count(&mut self, record: &Record, key: &str, least: i64) -> Option<u32> {
        self.optional(record, key, |it| parse_int(it, least, 1_000_000))?.try_into().ok()
    }

    fn each<T, All: FromIterator<T>>(
        &mut self,
        record: &Record,
        key: &str,
        parse: fn(&str) -> Result<T, ValueError>,
    ) -> All {
        let what = format!("`{key}`");
        let written = record.get(key).filter(|it| self.check_size(it, &what).is_some());
        self.list(written, &what).iter().filter_map(|it| self.parse(it, &what, parse)).collect()
    }

    /// A key that is `false`, `true`, or a map of details. `None` if it is off.
    fn feature<'n>(
        &mut self,
        record: &Record<'n>,
        key: &'static str,
        keys: &Section,
    ) -> Option<Option<Record<'n>>> {
        let node = record.get(key)?;
        self.check_size(node, key)?;
        match node.as_map() {
            Some(_) => Some(self.record(node, key, keys)),
            None => self.optional(record, key, parse_bool)?.then_some(None),
        }
    }

    fn endpoint(&mut self, record: &Record, vip: Option<&Vip>) -> Option<String> {
        let of_vip = vip.map(|it| SocketAddr::new(it.address, API_PORT).to_string());
        let Some(written) = self.optional(record, "endpoint", parse_endpoint) else {
            return of_vip;
        };
        // A name that resolves to the virtual address is fine.
        let is_other =
            written.parse::<SocketAddr>().is_ok() || !written.ends_with(&format!(":{API_PORT}"));
        if of_vip.is_some_and(|it| it != written && is_other) {
            let help = "remove `endpoint`, or make it a name for the `vip` with port 6443";
            return self.fail(record.get("endpoint")?.span, "`endpoint` is not the `vip`", help);
        }
        Some(written)
    }

    fn ranges(&mut self, record: &Record, key: &str) -> Vec<IpNet> {
        let written: Vec<Vec<_>> =
            self.each(record, key, |it| it.split(',').map(|it| parse_cidr(it.trim())).collect());
        let ranges = written.concat();
        let of_ipv4 = ranges.iter().filter(|it| it.addr().is_ipv4()).count();
        if let Some(node) = record.get(key).filter(|_| of_ipv4 > 1 || ranges.len() - of_ipv4 > 1) {
            let help = "keep one range, or one for IPv4 and one for IPv6";
            self.error(node.span, format!("`{key}` has two ranges of one family"), help);
        }
        ranges
    }

    fn snapshots(&mut self, section: &Record, cluster: &str, into: &mut Kubernetes) -> Option<()> {
        let etcd = self.record(section.get("etcd")?, "`etcd`", &keys::ETCD)?;
        let details = self.feature(&etcd, "snapshots", &keys::SNAPSHOTS)?;
        let schedule = into.snapshots.insert(SCHEDULE);
        let record = details?;
        schedule.interval =
            self.optional(&record, "interval", parse_timeout).unwrap_or(SCHEDULE.interval);
        schedule.keep = self.count(&record, "keep", 1).unwrap_or(SCHEDULE.keep);

        let s3 = self.record(record.get("s3")?, "`s3`", &keys::S3)?;
        let region =
            self.optional(&s3, "region", |it| parse_path(it, "_-")).unwrap_or("us-east-1".into());
        let endpoint = s3.get("endpoint").and_then(|it| self.url(it, "`endpoint`"));
        let endpoint = endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let folder =
            self.optional(&s3, "folder", |it| parse_path(it.trim_start_matches('/'), "._-/"));
        let bucket = self.required(&s3, "bucket", |it| parse_path(it, "._-"));
        let instance_role = self.optional(&s3, "instanceRole", parse_bool).unwrap_or(false);
        let credentials = match s3.get("credentials") {
            Some(node) if instance_role => {
                self.fail(node.span, "`credentials` has no meaning with `instanceRole`", "keep one")
            }
            None if instance_role => Some(String::new()),
            _ => self.require(&s3, "credentials").and_then(|_| self.secret(&s3, "credentials")),
        };
        into.snapshot_key = self.secret(&s3, "key");
        into.control_plane.s3 = Some(Bucket {
            endpoint: endpoint.trim_end_matches('/').into(),
            folder: folder.unwrap_or(cluster.into()),
            ca: s3.get("ca").and_then(|it| self.certificate(it)),
            bucket: bucket?,
            credentials: credentials?,
            instance_role,
            region,
        });
        Some(())
    }
}

fn parse_version(text: &str) -> Result<Release, ValueError> {
    Release::parse(text).filter(|it| it.to_string() == text.trim_start_matches('v')).ok_or_else(
        || invalid(text, "a release of Kubernetes", "write all three numbers, such as 1.33.4"),
    )
}

fn parse_user(text: &str) -> Result<String, ValueError> {
    match text.trim() {
        "" | "system:anonymous" => {
            Err(invalid(text, "a user", "write the name that the API server sees"))
        }
        name => Ok(name.into()),
    }
}

fn parse_host(text: &str) -> Result<String, ValueError> {
    match text.parse::<IpAddr>() {
        Ok(address) => Ok(address.to_string()),
        Err(_) if names::is_host_name(text) => Ok(text.to_ascii_lowercase()),
        Err(_) => {
            Err(invalid(text, "a host name or an address", "write one such as api.example.com"))
        }
    }
}

fn parse_endpoint(text: &str) -> Result<String, ValueError> {
    let bare = text.strip_prefix("https://").unwrap_or(text).trim_end_matches('/');
    if let Ok(address) =
        bare.parse().or_else(|_| bare.parse().map(|it| SocketAddr::new(it, API_PORT)))
    {
        return Ok(address.to_string());
    }
    let (host, port) = bare.rsplit_once(':').unwrap_or((bare, "6443"));
    Ok(format!("{}:{}", parse_host(host)?, parse_int(port, 1, 65535)?))
}

/// Letters, digits and `others`, so that it is the same in a URL, a command and a config file.
fn parse_path(text: &str, others: &str) -> Result<String, ValueError> {
    let fits = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        && !text.contains("..")
        && !text.contains("//");
    let help = format!("use letters, digits and any of `{others}`");
    if fits {
        Ok(text.trim_end_matches('/').into())
    } else {
        Err(invalid(text, "a plain name", help))
    }
}
