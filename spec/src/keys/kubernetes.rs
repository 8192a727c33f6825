//! `kubernetes` and `apiServices`.

use crate::shape::{DURATION, Key, NUMBER, PATH, SECRET, Section, TEXT, TEXTS, section};
use crate::shape::Shape::{Choice, Either, Foreign, List, Map, Of, Switch, self};

pub const LEVELS: &[&str] = &["privileged", "baseline", "restricted"];
pub const LIMITS: &[&str] = &["Server", "Namespace", "User", "SourceAndObject"];
const FLAGS: Shape = Either(&Map(&TEXTS), &TEXTS);
const ARGS: Key = ("args", FLAGS, "They come after kubeadm's.");
const ENV: Key = ("env", Map(&TEXT), "Variables for its container.");
const BINDS: Key = ("binds", TEXTS, "Such as `/host:/container:ro`.");

pub const KUBERNETES: Section = section("Kubernetes", &[], &[
    ("version", TEXT, "Such as 1.33.4. Creating and upgrading need 1.31 or later; without this key, Drover does neither."),
    ("endpoint", TEXT, "The site's load balancer for the API. Several control planes need this or `vip`."),
    ("vip", Either(&TEXT, &Of(&VIP)), "An address that leads to a control plane whose API server is ready."),
    ("podCIDRs", TEXTS, "One range, or one of each family."),
    ("serviceCIDRs", TEXTS, "One range, or one of each family."),
    ("dnsDomain", TEXT, "As in kubeadm."),
    ("certSANs", TEXTS, "More names for the API server's certificate. A name that leaves the list stays in it."),
    ("imageRepository", TEXT, "As in kubeadm."),
    ("admins", TEXTS, "Users who are bound to `cluster-admin`."),
    ("deletionPolicy", Choice(&["allow", "prevent"]), "`prevent` refuses every reset."),
    ("apiServer", Of(&COMPONENT), "For kube-apiserver."),
    ("controllerManager", Of(&COMPONENT), "For kube-controller-manager."),
    ("scheduler", Of(&COMPONENT), "For kube-scheduler."),
    ("etcd", Of(&ETCD), "For the etcd on the control planes."),
    ("kubeProxy", Either(&Switch, &Of(&KUBE_PROXY)), "With `false`, a new cluster does not get kubeadm's."),
    ("coreDNS", Switch, "With `false`, a new cluster does not get kubeadm's."),
    ("audit", Either(&Switch, &Of(&AUDIT)), "`true` logs every request's metadata."),
    ("secretsEncryption", Either(&Switch, &Of(&ENCRYPTION)), "Encrypts Secrets in etcd."),
    ("eventRateLimit", Either(&Switch, &Of(&EVENT_RATE)), "`true` allows 5,000 events a second, in bursts of 20,000."),
    ("podSecurity", Either(&Choice(LEVELS), &Of(&POD_SECURITY)), "For namespaces that set no level of their own."),
    ("authenticationWebhook", Of(&WEBHOOK), "A service that checks bearer tokens."),
    ("addons", List(&Of(&ADDON)), "Manifests that are applied in order."),
]);

pub const VIP: Section = section("Virtual address", &["address"], &[
    ("address", TEXT, "An unused one. Without `bgp` it is in the control planes' network, which must carry VRRP multicast."),
    ("interface", TEXT, "Default: the one in that network."),
    ("routerId", NUMBER, "Unique in that network. Default: the address's last byte."),
    ("bgp", Of(&BGP), "Announces it to routers instead."),
]);

pub const BGP: Section = section("BGP", &["asn", "peers"], &[
    ("asn", NUMBER, "The control planes' autonomous system."),
    ("peers", List(&Of(&PEER)), "The routers."),
    ("holdTime", DURATION, "How long a router keeps the route of a node that has gone silent. Default: 6s."),
]);

pub const PEER: Section = section("BGP peer", &["address", "asn"], &[
    ("address", TEXT, "Of the same family as the `vip`."),
    ("asn", NUMBER, "The router's autonomous system."),
    ("password", SECRET, "It holds the session's MD5 password."),
    ("nodes", TEXTS, "Addresses or ranges of the control planes that talk to this router. Default: all do."),
]);

pub const COMPONENT: Section = section("Component", &[], &[ARGS, ENV, BINDS]);

pub const ETCD: Section = section("Etcd", &[], &[
    ARGS, ENV, BINDS,
    ("snapshots", Either(&Switch, &Of(&SNAPSHOTS)), "Taken on a schedule, on each control plane."),
]);

pub const SNAPSHOTS: Section = section("Snapshots", &[], &[
    ("interval", DURATION, "Default: 12h."),
    ("keep", NUMBER, "How many scheduled ones stay. Default: 6."),
    ("s3", Of(&S3), "A bucket that gets a copy."),
]);

pub const S3: Section = section("S3", &["bucket"], &[
    ("bucket", TEXT, "It must exist."),
    ("credentials", SECRET, "It holds `ACCESS_KEY:SECRET_KEY`. This or `instanceRole` is needed."),
    ("instanceRole", Switch, "Each control plane uses the role of its EC2 instance."),
    ("key", SECRET, "It holds the age key that snapshots are encrypted to, from `age-keygen`. A new `s3` needs it."),
    ("endpoint", TEXT, "A URL. Default: Amazon's for the region."),
    ("folder", TEXT, "Default: the cluster's name."),
    ("region", TEXT, "Default: `us-east-1`."),
    ("ca", TEXT, "The endpoint's CA, in PEM."),
]);

pub const KUBE_PROXY: Section = section("Kube-proxy", &[], &[
    ("args", FLAGS, "Drover sets the fields of the same meaning in its config, tries them on one node, and then restarts it everywhere."),
]);

pub const AUDIT: Section = section("Audit", &[], &[
    ("policy", Foreign, "A Policy of `audit.k8s.io/v1`."),
    ("log", Of(&AUDIT_LOG), "Where it is written."),
]);

pub const AUDIT_LOG: Section = section("Audit log", &[], &[
    ("path", PATH, "Or `-` for standard output. Default: `/var/log/kubernetes/audit/audit.log`."),
    ("maxAge", NUMBER, "In days. Default: 30."),
    ("maxBackups", NUMBER, "Default: 10."),
    ("maxSize", NUMBER, "In megabytes. Default: 100."),
]);

pub const ENCRYPTION: Section = section("Encryption", &[], &[("key", NUMBER, "Raise it to rotate. Default: 1.")]);

pub const EVENT_RATE: Section = section("Event rate", &[], &[("limits", List(&Of(&LIMIT)), "An event must pass all of them.")]);

pub const LIMIT: Section = section("Event limit", &["type", "qps", "burst"], &[
    ("type", Choice(LIMITS), "What events are counted by."),
    ("qps", NUMBER, "Events a second."),
    ("burst", NUMBER, "Events at once."),
    ("cacheSize", NUMBER, "How many namespaces, users or objects are tracked."),
]);

pub const POD_SECURITY: Section = section("Pod security", &["enforce"], &[
    ("enforce", Choice(LEVELS), "Pods that break this level are refused."),
    ("audit", Choice(LEVELS), "Pods that break this level are marked in the audit log."),
    ("warn", Choice(LEVELS), "Pods that break this level get a warning."),
    ("exemptions", Of(&EXEMPTIONS), "What is not checked."),
]);

pub const EXEMPTIONS: Section = section("Exemptions", &[], &[
    ("namespaces", TEXTS, "`kube-system` always is."),
    ("usernames", TEXTS, "Users who create pods."),
    ("runtimeClasses", TEXTS, "Names of RuntimeClasses."),
]);

pub const WEBHOOK: Section = section("Authentication webhook", &["secret"], &[
    ("secret", SECRET, "It holds the webhook's kubeconfig."),
    ("cacheTTL", DURATION, "How long an answer is kept."),
]);

pub const ADDON: Section = section("Add-on", &["name"], &[
    ("name", TEXT, "For plans and events, and the name of a chart's release. Exactly one of `manifest`, `file`, `url` and `chart` has its objects."),
    ("manifest", TEXT, "YAML, as text."),
    ("file", PATH, "Relative to the spec."),
    ("url", TEXT, "The coordinator downloads it."),
    ("sha256", TEXT, "With `url`."),
    ("chart", TEXT, "A Helm chart: its name in `repo`, an `oci://` URL, or a path that starts with `./`."),
    ("repo", TEXT, "The URL of the chart's repository."),
    ("version", TEXT, "The chart's exact version."),
    ("values", Foreign, "As in a chart's values file."),
    ("apiVersions", TEXTS, "Custom APIs that the chart may count on, such as `monitoring.coreos.com/v1`."),
    ("namespace", TEXT, "For objects that name none. It is made if it is missing. Default: `default`."),
    ("timeout", DURATION, "How long its objects have to become ready. Default: 5m."),
]);

pub const API_SERVICE: Section = section("APIService", &["group", "version", "groupPriorityMinimum", "versionPriority"], &[
    ("group", TEXT, "Not one that Kubernetes serves itself."),
    ("version", TEXT, "Such as `v1beta1`."),
    ("groupPriorityMinimum", NUMBER, "1 to 20,000."),
    ("versionPriority", NUMBER, "1 to 1,000."),
    ("service", Of(&SERVICE), "Without it, the API server serves the group itself."),
    ("caBundle", TEXT, "The service's CA, in PEM, plain or in base64."),
    ("insecureSkipTLSVerify", Switch, "Instead of `caBundle`."),
    ("name", TEXT, "If given, it must be `VERSION.GROUP`."),
]);

pub const SERVICE: Section = section("Service", &["namespace", "name"], &[
    ("namespace", TEXT, "The Service's."),
    ("name", TEXT, "The Service's."),
    ("port", NUMBER, "Default: 443."),
]);
