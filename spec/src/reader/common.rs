//! Kinds of value that keys in many places take.

use super::{Reader, Record};
use crate::names::{self, KEYRING};
use crate::shape::Section;
use crate::text::quote;
use crate::tree::{Node, Span};
use crate::value::{ValueError, has_host_and_port, invalid, parse_bool};

impl Reader<'_> {
    /// A list, whose entries may each hold several with `separator` between them.
    pub fn words(
        &mut self,
        node: &Node,
        key: &str,
        separator: char,
        parse: fn(&str) -> Result<String, ValueError>,
    ) -> Vec<String> {
        let (what, mut words) = (format!("`{key}`"), Vec::new());
        for entry in self.list(Some(node), &what) {
            let written = self.text(entry, &what).unwrap_or_default().split(separator);
            for word in written.map(str::trim).filter(|word| !word.is_empty()) {
                words.extend(self.check(entry.span, &what, parse(word)));
            }
        }
        words
    }

    /// Unlike other values, it may have several lines.
    pub fn lines(&mut self, node: &Node, what: &str) -> Option<String> {
        match node.as_str() {
            Some(text) if !text.contains('\0') => Some(text.to_owned()),
            _ => self.fail(node.span, format!("{what} must be text"), "start it with `|`"),
        }
    }

    pub fn secret(&mut self, record: &Record, key: &str) -> Option<String> {
        let node = record.get(key)?;
        // The error must not quote it: it may be the password itself.
        let name = node.get("secret").unwrap_or(node).as_str();
        match name.filter(|name| names::check_secret_name(name).is_ok() && *name != KEYRING) {
            Some(name) => Some(name.to_owned()),
            None => self.fail_unquoted(
                node.span,
                &format!("`{key}` must be the name of a secret"),
                "store the value with `drover secret set NAME`, and write only NAME here",
            ),
        }
    }

    /// An entry that is either just the value of the section's first key, or a map.
    pub fn short_or_long<'n>(
        &mut self,
        node: &'n Node,
        what: &'static str,
        section: &Section,
    ) -> Option<(&'n Node, Option<Record<'n>>)> {
        if node.as_map().is_none() {
            return Some((node, None));
        }
        let record = self.record(node, what, section)?;
        Some((self.require(&record, section.names().next()?)?, Some(record)))
    }

    pub fn url(&mut self, node: &Node, what: &str) -> Option<String> {
        if node.as_str().is_some_and(has_login) {
            let help = "put `user:password` into a secret, and name that in `credentials`";
            return self.fail_unquoted(
                node.span,
                &format!("{what} holds a user or a password"),
                help,
            );
        }
        self.parse(node, what, url)
    }

    pub fn certificate(&mut self, node: &Node) -> Option<String> {
        let pem = self.lines(node, "`ca`")?;
        if pem.contains("-----BEGIN CERTIFICATE-----") && !pem.contains("PRIVATE KEY") {
            return Some(pem);
        }
        self.fail_unquoted(node.span, "`ca` is not a certificate", "paste the CA's PEM, and no key")
    }

    pub fn switch(&mut self, record: &Record, key: &str) -> bool {
        let on = self.optional(record, key, parse_bool);
        on.unwrap_or(false)
    }

    pub fn is_removal(&mut self, record: &Record) -> bool {
        self.switch(record, "remove")
    }

    pub fn guard(&mut self, refusal: Option<Refusal>, what: &str, name: &str, span: Span) {
        if let Some((why, help)) = refusal {
            self.forbid(span, format!("{what} {} is refused: {why}", quote(name)), help);
        }
    }
}

/// Why, and what to do instead.
pub type Refusal = (&'static str, &'static str);

fn has_login(text: &str) -> bool {
    let rest = text.split_once("://").map_or(text, |(_, rest)| rest);
    let authority = rest.split('/').next().unwrap_or_default();
    // A slash in the password leaves `user:pass` where the host and the port belong.
    authority.contains('@')
        || (rest.contains('@') && !authority.parse().is_ok_and(|it| has_host_and_port(&it)))
}

fn url(text: &str) -> Result<String, ValueError> {
    let uri = text.parse::<http::Uri>().ok();
    let uri = uri.filter(|uri| uri.authority().is_some_and(has_host_and_port));
    let is_web = uri.is_some_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    if is_web && text.is_ascii() && !text.contains(['"', '\\', '\'']) {
        return Ok(text.to_owned());
    }
    Err(invalid(text, "a URL", "start it with http:// or https://"))
}
