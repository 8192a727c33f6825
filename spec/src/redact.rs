//! A spec's text for people who may see the spec, and not the Secrets in its add-ons.

use std::collections::BTreeMap;

use crate::tree::{self, Kind, Node};
use crate::{Digest, Source};

/// Each manifest that may hold a Secret gives way to a line with its digest.
pub fn without_secrets(source: &Source) -> String {
    let Ok(parsed) = tree::parse(source) else { return "(unreadable)\n".into() };
    let mut found = BTreeMap::new();
    parsed.documents.iter().for_each(|it| find(it, &mut found));
    let (mut shown, mut at) = (String::new(), 0);
    for (start, (end, digest)) in found {
        shown += source.text.get(at..start).unwrap_or_default();
        let ending =
            if source.text.get(..end).is_some_and(|it| it.ends_with('\n')) { "\n" } else { "" };
        shown += &format!("(hidden, since it may hold a Secret; {}){ending}", digest.short());
        at = end;
    }
    shown + source.text.get(at..).unwrap_or_default()
}

fn find(node: &Node, found: &mut BTreeMap<usize, (usize, Digest)>) {
    match &node.kind {
        Kind::Scalar { text, .. } if text.contains("kind") && text.contains("Secret") => {
            found
                .entry(node.span.start)
                .or_insert_with(|| (node.span.end, Digest::of(text.as_bytes())));
        }
        Kind::List(items) => items.iter().for_each(|it| find(it, found)),
        Kind::Map(pairs) => pairs.iter().for_each(|it| find(&it.value, found)),
        Kind::Null | Kind::Scalar { .. } => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_however_it_is_written() {
        let text = "# café\nx-a: &a |\n  kind: Secret\n  data: hush\nb: [*a, \"{kind: Secret, data: hush}\"]\nc: >-\n  kind: Secret\n  hush\nd: stays\n";
        let shown = without_secrets(&Source { name: String::new(), text: text.into() });
        assert!(!shown.contains("hush") && shown.matches("(hidden").count() == 3, "{shown}");
        assert!(shown.starts_with("# café\nx-a:") && shown.ends_with("\nd: stays\n"), "{shown}");
    }
}
