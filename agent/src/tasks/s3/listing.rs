//! Which objects of a folder are this cluster's snapshots.

use std::collections::HashSet;

use drover_proto::v1::Snapshot;
use rusty_s3::actions::list_objects_v2::ListObjectsContent;

pub const SNAPSHOT: &str = ".db.age";
pub const KIT: &str = ".keys.age";
const PLAIN: &str = ".db";
const LISTING: &str = "<ListBucketResult";
const AWS_LISTING: &str = r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/">"#;

pub struct Object {
    pub snapshot: Snapshot,
    pub key: String,
    /// The key of the object beside it that holds the cluster's keys.
    pub kit: Option<String>,
}

impl Object {
    /// An earlier release uploaded it, in the clear and with no word of which cluster it is from.
    pub fn is_plain(&self) -> bool {
        self.key.ends_with(PLAIN)
    }
}

/// With no `ids`, those of any cluster. If there are several then, each name ends in its cluster's id.
pub fn snapshots(listed: &[ListObjectsContent], folder: &str, ids: &[String]) -> Vec<Object> {
    let start = format!("{folder}/");
    let files = || {
        let named = listed.iter().filter_map(|it| Some((it.key.strip_prefix(&start)?, it)));
        named.filter(|(file, _)| !file.contains('/'))
    };
    let keys: HashSet<_> = listed.iter().map(|it| &it.key).collect();
    let clusters: HashSet<_> = files().filter_map(|(file, _)| Some(name_and_id(file)?.1)).collect();
    let object = |(file, entry): (&str, &ListObjectsContent)| {
        let name = match name_and_id(file) {
            None => file.strip_suffix(PLAIN)?,
            Some(_) if ids.is_empty() && clusters.len() > 1 => file.strip_suffix(SNAPSHOT)?,
            Some((name, id)) => {
                (ids.is_empty() || ids.iter().any(|it| it == id)).then_some(name)?
            }
        };
        let snapshot = Snapshot {
            name: name.into(),
            size_bytes: entry.size.unwrap_or(0),
            time: entry.last_modified.clone().unwrap_or_default(),
            places: vec!["s3".into()],
        };
        let kit = entry.key.strip_suffix(SNAPSHOT).map(|stem| format!("{stem}{KIT}"));
        Some(Object { snapshot, key: entry.key.clone(), kit: kit.filter(|it| keys.contains(it)) })
    };
    files().filter_map(object).collect()
}

fn name_and_id(file: &str) -> Option<(&str, &str)> {
    file.strip_suffix(SNAPSHOT)?.rsplit_once('.')
}

/// The library reads only AWS's namespace. Google has its own, and some servers give none.
pub fn in_aws_namespace(listing: &str) -> String {
    match listing.split_once(LISTING).and_then(|(_, rest)| rest.split_once('>')) {
        Some((_, body)) => format!("{AWS_LISTING}{body}"),
        None => listing.into(),
    }
}

#[cfg(test)]
mod tests {
    use rusty_s3::actions::ListObjectsV2;

    use super::*;

    fn found(files: &[&str], ids: &[&str]) -> Vec<(String, bool)> {
        let entries = files.iter().map(|it| format!("<Contents><Key>f/{it}</Key></Contents>"));
        let text = format!("{AWS_LISTING}{}</ListBucketResult>", entries.collect::<String>());
        let listed = ListObjectsV2::parse_response(&text).unwrap().contents;
        let all = snapshots(&listed, "f", &Vec::from_iter(ids.iter().map(|it| (*it).to_owned())));
        all.into_iter().map(|it| (it.snapshot.name, it.kit.is_some())).collect()
    }

    #[test]
    fn a_blank_machine_sees_every_clusters_and_can_tell_them_apart() {
        let files = ["a.1.db.age", "a.1.keys.age", "old.db", "below/b.1.db.age", "a.2.db.age"];
        let entry = |name: &str, has_kit| (name.to_owned(), has_kit);
        assert_eq!(found(&files, &["1"]), [entry("a", true), entry("old", false)]);
        assert_eq!(found(&files[..2], &[]), [entry("a", true)]);
        assert_eq!(
            found(&files, &[]),
            [entry("a.1", true), entry("old", false), entry("a.2", false)]
        );
    }

    #[test]
    fn a_listing_is_read_in_any_namespace() {
        for namespace in ["", " xmlns='http://doc.s3.amazonaws.com/2006-03-01'"] {
            let listing = format!(
                "<?xml version='1.0'?><ListBucketResult{namespace}><Name>b</Name>\
                 <Contents><Key>a.db</Key><Generation>1</Generation><Size>3</Size></Contents></ListBucketResult>"
            );
            let page = ListObjectsV2::parse_response(&in_aws_namespace(&listing)).unwrap();
            assert_eq!(page.contents[0].key, "a.db");
        }
    }
}
