//! A pool's `machines`, and a node's `power`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::machines::{AutoscalerOptions, Bmc, BmcAddress, Machines, Recipe};
use crate::reader::{Reader, Record};
use crate::text::count;
use crate::tree::{Kind, Node};
use crate::value::{
    ValueError, has_host_and_port, invalid, parse_choice, parse_int, parse_timeout, word,
};
use crate::{MAX_NODES, Pool, keys, names, quantity};

const JOIN_TIMEOUT: Duration = Duration::from_mins(15);
/// A server tests its memory, and is then installed.
const JOIN_TIMEOUT_OF_SERVERS: Duration = Duration::from_hours(1);
const IPMI_PORT: u16 = 623;

impl Reader<'_> {
    /// `pool` has all else already.
    pub(super) fn machines(&mut self, node: &Node, pool: &Pool) -> Option<Machines> {
        self.check_size(node, "`machines`")?;
        let record = self.record(node, "`machines`", &keys::MACHINES)?;
        let driver = self.required(&record, "driver", |text| {
            let help = "write the name of a program in the coordinator's --drivers, with no path";
            word(text, "_-", "the name of a driver", help)
        });
        let options = record.get("options").filter(|it| self.map(it, "`options`").is_some());
        let mut options = options.map_or(json!({}), as_json);
        options.sort_all_objects();
        let [min, max] = ["min", "max"].map(|key| {
            self.optional(&record, key, |it| {
                parse_int(it, 0, MAX_NODES as i64).map(|it| it as usize)
            })
        });
        let order =
            self.optional(&record, "replace", |it| parse_choice(it, &["newFirst", "oldFirst"]));
        let recipe = Recipe { driver: driver?, options };
        let usual_timeout =
            if recipe.takes_servers() { JOIN_TIMEOUT_OF_SERVERS } else { JOIN_TIMEOUT };
        let machines = Machines {
            recipe,
            credentials: self.secret(&record, "credentials"),
            min: min.unwrap_or(0),
            max,
            join_timeout: self
                .optional(&record, "joinTimeout", parse_timeout)
                .unwrap_or(usual_timeout),
            old_first: order == Some("oldFirst"),
            capacity: record.get("capacity").and_then(|it| self.capacity(it)).unwrap_or_default(),
            autoscaler: record
                .get("autoscaler")
                .and_then(|it| self.autoscaler(it))
                .unwrap_or_default(),
        };
        if let Some((what, help)) = contradiction(&machines, pool) {
            self.error(node.span, what, help);
        }
        Some(machines)
    }

    fn capacity(&mut self, node: &Node) -> Option<BTreeMap<String, String>> {
        let mut capacity = BTreeMap::new();
        for pair in self.map(node, "`capacity`")? {
            self.check(pair.key_span, "`capacity`", names::check_label_key(&pair.key));
            let amount =
                self.checked(&pair.value, "`capacity`", |it| quantity::parse_milli(it).map(drop));
            capacity.insert(pair.key.to_string(), amount?);
        }
        if ["cpu", "memory"].iter().any(|it| !capacity.contains_key(*it)) {
            return self.fail(node.span, "`capacity` lacks `cpu` or `memory`", "give both");
        }
        Some(capacity)
    }

    fn autoscaler(&mut self, node: &Node) -> Option<AutoscalerOptions> {
        let record = self.record(node, "`autoscaler`", &keys::AUTOSCALER)?;
        let share = |text: &str| {
            let share = text.parse().ok().filter(|it| (0.0..=1.0).contains(it));
            share.ok_or_else(|| invalid(text, "a share", "write a number from 0 to 1"))
        };
        Some(AutoscalerOptions {
            unneeded_time: self.optional(&record, "unneededTime", parse_timeout),
            unready_time: self.optional(&record, "unreadyTime", parse_timeout),
            utilization_threshold: self.optional(&record, "utilizationThreshold", share),
        })
    }

    pub(super) fn bmc(&mut self, entry: &Record) -> Option<Bmc> {
        let node = entry.get("power")?;
        let record = self.record(node, "`power`", &keys::POWER)?;
        if entry.get("name").is_none() && !entry.is_excused("name") {
            return self.fail(node.span, "a node with `power` has no `name`", "add its name");
        }
        let address = match (record.get("redfish"), record.get("ipmi")) {
            (Some(url), None) => BmcAddress::Redfish(self.url(url, "`redfish`")?),
            (None, Some(host)) if host.as_str().is_some_and(|it| it.contains('@')) => {
                let help = "put `user:password` into a secret, and name that in `credentials`";
                return self.fail_unquoted(host.span, "`ipmi` holds a user or a password", help);
            }
            (None, Some(host)) => self.parse(host, "`ipmi`", ipmi)?,
            _ => {
                return self.fail(
                    node.span,
                    "`power` needs `redfish` or `ipmi`",
                    "give exactly one",
                );
            }
        };
        self.require(&record, "credentials")?;
        Some(Bmc {
            address,
            credentials: self.secret(&record, "credentials")?,
            ca: record.get("ca").and_then(|it| self.certificate(it)),
            skip_verify: self.switch(&record, "skipVerify"),
            legacy_boot: self.switch(&record, "legacyBoot"),
        })
    }
}

/// What is wrong, and what to do.
fn contradiction(machines: &Machines, pool: &Pool) -> Option<(String, &'static str)> {
    let Machines { min, max, recipe, .. } = machines;
    let most = max.or(pool.size).unwrap_or(0);
    let servers = pool.servers().count();
    Some(match (pool.size, max) {
        _ if pool.is_control_plane() => (
            "Drover makes no machines for a control-plane or etcd pool".into(),
            "remove `machines`",
        ),
        (None, None) => ("a pool with `machines` has no `size` or `max`".into(), "add one of them"),
        (_, Some(max)) if max < min => {
            (format!("`min` is {min}, and `max` only {max}"), "correct one")
        }
        (Some(size), _) if !machines.admits(size) => {
            (format!("the `size` of {size} is outside `min` and `max`"), "correct one of them")
        }
        _ if recipe.takes_servers() && servers < most => (
            format!(
                "the pool may have {most} nodes, and lists {} with `mac` and `power`",
                count(servers, "server")
            ),
            "list more under `nodes`",
        ),
        _ => return None,
    })
}

/// Values stay text, so that quoting one replaces no machine.
fn as_json(node: &Node) -> Value {
    match &node.kind {
        Kind::Null => Value::Null,
        Kind::Scalar { text, .. } => json!(**text),
        Kind::List(items) => items.iter().map(as_json).collect(),
        Kind::Map(pairs) => {
            let set = pairs.iter().filter(|it| !it.value.is_null());
            set.map(|it| (&*it.key, as_json(&it.value))).collect()
        }
    }
}

fn ipmi(text: &str) -> Result<BmcAddress, ValueError> {
    if let Ok(bare) = text.parse::<std::net::IpAddr>() {
        return Ok(BmcAddress::Ipmi { host: bare.to_string(), port: IPMI_PORT });
    }
    let authority = text.parse().ok().filter(has_host_and_port).filter(|_| !text.starts_with('-'));
    let authority = authority
        .ok_or_else(|| invalid(text, "a host", "write HOST or HOST:PORT, with no scheme"))?;
    Ok(BmcAddress::Ipmi {
        host: authority.host().trim_matches(['[', ']']).into(),
        port: authority.port_u16().unwrap_or(IPMI_PORT),
    })
}
