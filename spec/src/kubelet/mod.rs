//! What Drover knows about the kubelet: its flags and fields, and which of them wins.

pub(crate) mod catalog;
pub(crate) mod effective;
pub(crate) mod flags;
mod in_force;
mod restart;
pub(crate) mod types;

pub use effective::{effective, hidden_fields, lookup, stale_state_files};
pub use flags::parse_argv;
pub use in_force::in_force;
pub use restart::{KERNEL_DEFAULTS, admits_sysctl, rules_between, unforeseeable};
pub use types::parse_cpu_list;

pub use crate::value::ValueError;

/// The field that a flag sets, such as `authentication.anonymous.enabled` for `anonymous-auth`.
pub fn field_of_flag(flag: &str) -> Option<&'static str> {
    catalog::FLAGS.get(flag)?.field.as_deref()
}

/// The first minor version that no longer has this flag.
pub fn removed_in(flag: &str) -> Option<u32> {
    catalog::FLAGS.get(flag)?.removed_in
}

/// The first minor version that reads this top-level field, if that is after 1.29. An older kubelet ignores
/// it in a drop-in without a word.
pub fn field_added_in(field: &str) -> Option<u32> {
    catalog::ADDED.iter().find(|(_, fields)| fields.contains(&field)).map(|(minor, _)| *minor)
}

/// Whether the catalog has it, removed or not.
pub fn is_flag(flag: &str) -> bool {
    catalog::FLAGS.contains_key(flag)
}
